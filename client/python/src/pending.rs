//! A Rust future, for Python to wait for or to poll.

use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use latchq_client::Error;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tokio_util::task::AbortOnDropHandle;

use crate::bell::Bell;
use crate::convert::{LatchqError, exception};
use crate::process::{Owned, Process};

/// A parked thread does not hear signals, so it looks this often.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// A result that becomes a Python object once there is a thread with the GIL.
type Finished = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

#[pyclass(frozen, generic, module = "latchq._native")]
pub struct Pending {
    future: Owned<Mutex<Option<BoxFuture<'static, Finished>>>>,
    result: OnceLock<PyResult<Py<PyAny>>>,
}

impl Pending {
    /// It moves only while Python polls it.
    pub fn polled<T>(process: &'static Process, future: impl Future<Output = Result<T, Error>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let finish = |result: Result<T, Error>| -> Finished {
            Box::new(|py| result.map_err(|error| exception(py, error))?.into_py_any(py))
        };
        Pending {
            future: process.own(Mutex::new(Some(future.map(finish).boxed()))),
            result: OnceLock::new(),
        }
    }

    /// It runs on the runtime, whatever Python does.
    pub fn spawn<T>(process: &'static Process, future: impl Future<Output = Result<T, Error>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let task = AbortOnDropHandle::new(process.runtime.spawn(future));
        Pending::polled(
            process,
            task.map(|ended| ended.unwrap_or_else(|panic| Err(Error::Handler(panic.to_string())))),
        )
    }

    /// Returns whether it has ended.
    pub fn advance(&self, py: Python<'_>, waker: &Waker) -> PyResult<bool> {
        if self.result.get().is_some() {
            return Ok(true);
        }
        let (mut future, entered) = (self.future.get()?.lock(), self.future.process.runtime.enter());
        let Some(Poll::Ready(finished)) = future.as_mut().map(|it| it.poll_unpin(&mut Context::from_waker(waker)))
        else {
            return Ok(false);
        };
        *future = None;
        // Making an object may run Python, which may switch threads.
        drop((future, entered));
        drop(self.result.set(finished(py)));
        Ok(true)
    }
}

#[pymethods]
impl Pending {
    #[pyo3(signature = (timeout = None))]
    pub fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        let longest = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        let mut began = None;
        while !with_thread_waker(|waker| self.advance(py, waker))? {
            let left = longest
                .unwrap_or(Duration::MAX)
                .saturating_sub(began.get_or_insert_with(Instant::now).elapsed());
            if left.is_zero() {
                return Ok(false);
            }
            py.detach(|| std::thread::park_timeout(left.min(SIGNAL_INTERVAL)));
            py.check_signals()?;
        }
        Ok(true)
    }

    fn poll(&self, py: Python<'_>, bell: &Bell, token: u64) -> PyResult<bool> {
        Ok(self.result.get().is_some() || self.advance(py, &bell.waker(token))?)
    }

    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.wait(py, None)?;
        let result = self.result.get().expect("it has ended").as_ref();
        result
            .map(|value| value.clone_ref(py))
            .map_err(|error| error.clone_ref(py))
    }

    fn cancel(&self) {
        if self.future.get().is_ok_and(|future| future.lock().take().is_some()) {
            drop(self.result.set(Err(LatchqError::new_err("the wait was cancelled"))));
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Lends a waker that unparks this thread.
pub fn with_thread_waker<T>(poll: impl FnOnce(&Waker) -> T) -> T {
    thread_local!(static WAKER: Waker = Arc::new(Unpark(std::thread::current())).into());
    WAKER.with(poll)
}
