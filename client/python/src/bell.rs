//! Waking a Python event loop without the GIL.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use pyo3::prelude::*;

#[pyclass(frozen, module = "latchq._native")]
pub struct Bell(Arc<Rung>);

/// The pipe holds one byte while there are tokens, and none otherwise, so neither end ever blocks.
struct Rung {
    tokens: Mutex<Vec<u64>>,
    pipe: (PipeReader, PipeWriter),
}

struct Rope(Arc<Rung>, u64);

impl Wake for Rope {
    fn wake(self: Arc<Self>) {
        let Rope(rung, token) = &*self;
        let mut tokens = rung.tokens.lock();
        if tokens.is_empty() {
            (&rung.pipe.1).write_all(&[0]).expect("the pipe is open and empty");
        }
        tokens.push(*token);
    }
}

impl Bell {
    pub fn waker(&self, token: u64) -> Waker {
        Arc::new(Rope(self.0.clone(), token)).into()
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Bell> {
        Ok(Bell(Arc::new(Rung {
            tokens: Mutex::default(),
            pipe: std::io::pipe()?,
        })))
    }

    fn fileno(&self) -> RawFd {
        self.0.pipe.0.as_raw_fd()
    }

    fn collect(&self) -> PyResult<Vec<u64>> {
        let mut tokens = self.0.tokens.lock();
        if !tokens.is_empty() {
            (&self.0.pipe.0).read_exact(&mut [0])?;
        }
        Ok(std::mem::take(&mut tokens))
    }
}
