//! A worker whose handlers are Python's. Each instance that the pool starts reaches Python as an `InstanceHandle`, and
//! Python starts a thread or a task to serve it.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::FutureExt;
use latchq_client::internals::{self, ExternalHandler};
use latchq_client::{Client, Error, Outcome, Subscription, WorkerBuilder};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Deserialize;
use tokio::sync::{Mutex, mpsc};

use crate::convert::{Builder, Data, Millis};
use crate::loop_waker::LoopWaker;
use crate::message::{Message, destination, outgoing};
use crate::pending::{Pending, with_thread_waker};
use crate::process::{Owned, Process};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    name: Option<String>,
    min: Option<u32>,
    max: Option<u32>,
    idle_timeout_ms: Option<Millis>,
    lease_ms: Option<Millis>,
    grace_ms: Option<Millis>,
    handlers: Vec<HandlerSettings>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HandlerSettings {
    queue: String,
    consumer: String,
    latches: Vec<String>,
    min: u32,
    max: Option<u32>,
    timeout_ms: Option<Millis>,
}

impl HandlerSettings {
    fn into_subscription(self) -> Subscription {
        let mut subscription = Subscription::new(self.queue).consumer(self.consumer).min(self.min);
        for latch in self.latches {
            subscription = subscription.latch(latch);
        }
        subscription
            .with(self.max, Subscription::max)
            .with(self.timeout_ms, Subscription::timeout)
    }
}

pub async fn start(process: &'static Process, client: Arc<Client>, settings: Settings) -> Result<Worker, Error> {
    let mut worker = client
        .worker()
        .with(settings.name, |worker, name: String| worker.name(name))
        .with(settings.min, WorkerBuilder::min)
        .with(settings.max, WorkerBuilder::max)
        .with(settings.idle_timeout_ms, WorkerBuilder::idle_timeout)
        .with(settings.lease_ms, WorkerBuilder::lease)
        .with(settings.grace_ms, WorkerBuilder::grace);
    let (sender, new_instances) = mpsc::unbounded_channel();
    for (index, handler) in settings.handlers.into_iter().enumerate() {
        let sender = sender.clone();
        let pass_to_python = move |handle: internals::InstanceHandle| {
            let handle = InstanceHandle(process.own(handle));
            sender
                .send((index, handle))
                .map_err(|_| "the worker is gone".to_owned())
        };
        worker = worker.handle_with(handler.into_subscription(), ExternalHandler(pass_to_python));
    }
    let running = Running {
        worker: worker.start().await?,
        new_instances: Mutex::new(new_instances),
    };
    Ok(Worker(process.own(Arc::new(running))))
}

#[pyclass(frozen, module = "latchq._native")]
pub struct Worker(Owned<Arc<Running>>);

struct Running {
    worker: latchq_client::Worker,
    /// Each new instance, after its handler's index. It ends when the worker has dropped its handlers.
    new_instances: Mutex<mpsc::UnboundedReceiver<(usize, InstanceHandle)>>,
}

#[pymethods]
impl Worker {
    fn next_instance(&self) -> PyResult<Pending> {
        let running = self.0.get()?.clone();
        Ok(Pending::polled(self.0.process, async move {
            Ok(running.new_instances.lock().await.recv().await)
        }))
    }

    /// A stop begins when it is first polled, and goes on without its future.
    fn stop(&self, now: bool) -> PyResult<()> {
        let worker = &self.0.get()?.worker;
        if now {
            let _ = worker.stop_now().now_or_never();
        } else {
            let _ = worker.stop().now_or_never();
        }
        Ok(())
    }

    fn stopped(&self) -> PyResult<Pending> {
        let running = self.0.get()?.clone();
        Ok(Pending::polled(self.0.process, async move {
            running.worker.stopped().await.map(Data)
        }))
    }
}

#[pyclass(frozen, module = "latchq._native")]
pub struct InstanceHandle(Owned<internals::InstanceHandle>);

impl InstanceHandle {
    fn poll_next(&self, waker: &Waker) -> PyResult<Poll<Option<Message>>> {
        let polled = self.0.get()?.poll_next(&mut Context::from_waker(waker));
        Ok(polled.map(|next| next.map(|(delivery, _)| Message(delivery))))
    }
}

/// A message to publish when the one in hand is done.
struct FollowUp<'py> {
    /// The name of a queue or a topic.
    to: String,
    is_topic: bool,
    body: Bound<'py, PyAny>,
    options: Option<Bound<'py, PyAny>>,
}

/// Python gives it as a tuple.
impl<'a, 'py> FromPyObject<'a, 'py> for FollowUp<'py> {
    type Error = PyErr;

    fn extract(tuple: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        let (to, is_topic, body, options) =
            tuple.extract::<(String, bool, Bound<'py, PyAny>, Option<Bound<'py, PyAny>>)>()?;
        Ok(FollowUp {
            to,
            is_topic,
            body,
            options,
        })
    }
}

#[pymethods]
impl InstanceHandle {
    /// It keeps the GIL if a message is waiting, so that threads do not trade it for every one.
    fn next(&self, py: Python<'_>) -> PyResult<Option<Message>> {
        loop {
            match with_thread_waker(|waker| self.poll_next(waker))? {
                Poll::Ready(next) => return Ok(next),
                Poll::Pending => py.detach(std::thread::park),
            }
        }
    }

    fn poll(&self, py: Python<'_>, loop_waker: &LoopWaker, token: u64) -> PyResult<Py<PyAny>> {
        match self.poll_next(&loop_waker.waker_for(token))? {
            Poll::Ready(next) => next.into_py_any(py),
            Poll::Pending => false.into_py_any(py),
        }
    }

    #[pyo3(signature = (follow_ups = Vec::new()))]
    fn done(&self, follow_ups: Vec<FollowUp<'_>>) -> PyResult<()> {
        let mut outcome = Outcome::DONE;
        for follow_up in follow_ups {
            let to = destination(&follow_up.to, follow_up.is_topic);
            let message = outgoing(&follow_up.body, follow_up.options.as_ref())?;
            outcome = outcome.publish(to, message);
        }
        self.0.get()?.finish(outcome);
        Ok(())
    }

    fn settle(&self, outcome: &str, error: &Bound<'_, pyo3::types::PyString>, delay_ms: Option<u64>) -> PyResult<()> {
        let mut outcome = match outcome {
            "retry" => Outcome::retry(error.to_string_lossy()),
            "reject" => Outcome::reject(error.to_string_lossy()),
            "snooze" => Outcome::snooze(),
            "give_back" => Outcome::give_back(),
            _ => return Err(PyValueError::new_err(format!("there is no outcome {outcome}"))),
        };
        if let Some(delay_ms) = delay_ms {
            outcome = outcome.after(Duration::from_millis(delay_ms));
        }
        self.0.get()?.finish(outcome);
        Ok(())
    }

    fn interrupted(&self) -> PyResult<Pending> {
        let interrupted = self.0.get()?.interrupted();
        Ok(Pending::polled(self.0.process, interrupted.map(|()| Ok(Data(())))))
    }

    fn close(&self) {
        // After a fork the instance is the parent's, and must be left alone.
        if let Ok(handle) = self.0.get() {
            handle.close();
        }
    }
}
