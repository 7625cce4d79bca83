//! A handler's stderr, which is passed on to ours, and whose end is kept as its error.

use std::io::Write;
use std::time::Duration;

use latchq_limits as limits;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr};

/// Only a process that left its group can hold the pipe open after the group is killed.
const FINISH_TIMEOUT: Duration = Duration::from_millis(100);

pub(crate) struct Stderr {
    /// `None` once it has been read to its end.
    pipe: Option<ChildStderr>,
    buffer: Vec<u8>,
    /// The last bytes that were read, as many as an error may have.
    tail: Vec<u8>,
}

impl Stderr {
    pub fn of(child: &mut Child) -> Stderr {
        Stderr {
            pipe: child.stderr.take(),
            buffer: Vec::new(),
            tail: Vec::new(),
        }
    }

    async fn read_to_end(&mut self) {
        while let Some(pipe) = &mut self.pipe {
            self.buffer.reserve(16 * 1024);
            if !matches!(pipe.read_buf(&mut self.buffer).await, Ok(1..)) {
                self.pipe = None;
                return;
            }
            let buffer = std::mem::take(&mut self.buffer);
            self.tail.extend(&buffer);
            let excess = self.tail.len().saturating_sub(limits::MAX_ERROR_BYTES);
            self.tail.drain(..excess);
            // Off the runtime, so that a slow terminal holds up this handler and not the worker's lease.
            let _ = tokio::task::spawn_blocking(move || std::io::stderr().write_all(&buffer)).await;
        }
    }

    /// Keeps the pipe from filling up. It never resolves.
    pub async fn pump<T>(&mut self) -> T {
        self.read_to_end().await;
        std::future::pending().await
    }

    /// Reads what a process that has ended left in the pipe.
    pub async fn finish(&mut self) {
        let _ = tokio::time::timeout(FINISH_TIMEOUT, self.read_to_end()).await;
    }

    /// Keeps what was written for one message out of the next one's error.
    pub fn forget(&mut self) {
        self.tail.clear();
    }

    /// `cause` and the end of stderr, whose last line is the one that names the error in most languages.
    pub fn error(&self, cause: impl std::fmt::Display) -> String {
        match String::from_utf8_lossy(&self.tail).trim() {
            "" => cause.to_string(),
            tail => format!("{cause}\n{tail}"),
        }
    }
}
