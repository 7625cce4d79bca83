//! Waking a Python event loop without the GIL.
//!
//! 1. A Python task polls a Rust future, and passes a token: a number that says what the task is waiting for.
//! 2. When the future can go on, a Rust thread adds that token to a list, and makes a pipe readable.
//! 3. The event loop, which watches the pipe, collects the tokens and wakes the tasks that wait for them.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use pyo3::prelude::*;

/// The event loop's half.
#[pyclass(frozen, module = "latchq._native")]
pub struct LoopWaker {
    queue: Arc<WakeQueue>,
}

/// The Rust future's half. Waking it adds its token to the queue.
struct TokenWaker {
    queue: Arc<WakeQueue>,
    token: u64,
}

/// The pipe holds one byte while there are tokens, and none otherwise, so neither end ever blocks.
struct WakeQueue {
    tokens: Mutex<Vec<u64>>,
    reader: PipeReader,
    writer: PipeWriter,
}

impl Wake for TokenWaker {
    fn wake(self: Arc<Self>) {
        let mut tokens = self.queue.tokens.lock();
        if tokens.is_empty() {
            (&self.queue.writer)
                .write_all(&[0])
                .expect("the pipe is open and empty");
        }
        tokens.push(self.token);
    }
}

impl LoopWaker {
    pub fn waker_for(&self, token: u64) -> Waker {
        let queue = self.queue.clone();
        Waker::from(Arc::new(TokenWaker { queue, token }))
    }
}

#[pymethods]
impl LoopWaker {
    #[new]
    fn new() -> PyResult<LoopWaker> {
        let (reader, writer) = std::io::pipe()?;
        let queue = WakeQueue {
            tokens: Mutex::default(),
            reader,
            writer,
        };
        Ok(LoopWaker { queue: Arc::new(queue) })
    }

    fn fileno(&self) -> RawFd {
        self.queue.reader.as_raw_fd()
    }

    fn collect(&self) -> PyResult<Vec<u64>> {
        let mut tokens = self.queue.tokens.lock();
        if !tokens.is_empty() {
            (&self.queue.reader).read_exact(&mut [0])?;
        }
        Ok(std::mem::take(&mut tokens))
    }
}
