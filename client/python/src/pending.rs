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

use crate::convert::{LatchqError, exception};
use crate::loop_waker::LoopWaker;
use crate::process::{Owned, Process};

/// A parked thread does not hear signals, so it looks this often.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// A result that becomes a Python object once there is a thread with the GIL.
type Finished = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

#[pyclass(frozen, generic, module = "latchq._native")]
pub struct Pending {
    /// `None` once it has ended or been cancelled.
    future: Owned<Mutex<Option<BoxFuture<'static, Finished>>>>,
    result: OnceLock<PyResult<Py<PyAny>>>,
}

impl Pending {
    /// A future that makes progress only while Python polls it.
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

    /// A future that runs on the runtime, whatever Python does. Dropping the `Pending` aborts it.
    pub fn spawn<T>(process: &'static Process, future: impl Future<Output = Result<T, Error>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let task = AbortOnDropHandle::new(process.runtime.spawn(future));
        let result = task.map(|joined| match joined {
            Ok(result) => result,
            Err(panic) => Err(Error::Handler(panic.to_string())),
        });
        Pending::polled(process, result)
    }

    /// Polls it once, and returns whether it has ended.
    pub fn advance(&self, py: Python<'_>, waker: &Waker) -> PyResult<bool> {
        if self.result.get().is_some() {
            return Ok(true);
        }
        let Some(finished) = self.poll_future(waker)? else {
            return Ok(false);
        };
        // The future's lock must be free by now, or this could deadlock:
        // 1. Making the result's object runs Python code, and Python switches to another thread.
        // 2. That thread polls this future, and waits for the lock while it holds the GIL.
        // 3. This thread waits for the GIL while it holds the lock.
        let _ = self.result.set(finished(py));
        Ok(true)
    }

    fn poll_future(&self, waker: &Waker) -> PyResult<Option<Finished>> {
        let mut slot = self.future.get()?.lock();
        let _entered = self.future.process.runtime.enter();
        let Some(future) = slot.as_mut() else {
            return Ok(None);
        };
        let Poll::Ready(finished) = future.poll_unpin(&mut Context::from_waker(waker)) else {
            return Ok(None);
        };
        *slot = None;
        Ok(Some(finished))
    }
}

#[pymethods]
impl Pending {
    #[pyo3(signature = (timeout = None))]
    pub fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        // A timeout that is too long for a `Duration`, such as infinity, is the same as none.
        let longest = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        // The clock is read only if there is a wait, since most calls find the result ready.
        let mut began = None;
        while !with_thread_waker(|waker| self.advance(py, waker))? {
            let waited = began.get_or_insert_with(Instant::now).elapsed();
            let nap = match longest {
                Some(longest) if waited >= longest => return Ok(false),
                Some(longest) => SIGNAL_INTERVAL.min(longest - waited),
                None => SIGNAL_INTERVAL,
            };
            py.detach(|| std::thread::park_timeout(nap));
            py.check_signals()?;
        }
        Ok(true)
    }

    fn poll(&self, py: Python<'_>, loop_waker: &LoopWaker, token: u64) -> PyResult<bool> {
        Ok(self.result.get().is_some() || self.advance(py, &loop_waker.waker_for(token))?)
    }

    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.wait(py, None)?;
        match self.result.get().expect("it has ended") {
            Ok(value) => Ok(value.clone_ref(py)),
            Err(error) => Err(error.clone_ref(py)),
        }
    }

    fn cancel(&self) {
        // After a fork the future is the parent's, and must be left alone.
        let Ok(future) = self.future.get() else { return };
        let was_running = future.lock().take().is_some();
        if was_running {
            let _ = self.result.set(Err(LatchqError::new_err("the wait was cancelled")));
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
