//! A worker whose instances are desks, which Python's threads and tasks serve.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::FutureExt;
use latchq_client::internals::{self, Desks};
use latchq_client::{Client, Error, Outcome, Subscription, WorkerBuilder};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Deserialize;
use tokio::sync::{Mutex, mpsc};

use crate::bell::Bell;
use crate::convert::{Builder, Data, Millis};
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

pub async fn start(process: &'static Process, client: Arc<Client>, settings: Settings) -> Result<Worker, Error> {
    let mut worker = (client.worker())
        .with(settings.name, |worker, name: String| worker.name(name))
        .with(settings.min, WorkerBuilder::min)
        .with(settings.max, WorkerBuilder::max)
        .with(settings.idle_timeout_ms, WorkerBuilder::idle_timeout)
        .with(settings.lease_ms, WorkerBuilder::lease)
        .with(settings.grace_ms, WorkerBuilder::grace);
    let (opened, desks) = mpsc::unbounded_channel();
    for (index, handler) in settings.handlers.into_iter().enumerate() {
        let subscription = (handler.latches.into_iter())
            .fold(
                Subscription::new(handler.queue)
                    .consumer(handler.consumer)
                    .min(handler.min),
                Subscription::latch,
            )
            .with(handler.max, Subscription::max)
            .with(handler.timeout_ms, Subscription::timeout);
        let opened = opened.clone();
        let open = move |desk| {
            opened
                .send((index, Desk(process.own(desk))))
                .map_err(|_| "the worker is gone".to_owned())
        };
        worker = worker.handle_with(subscription, Desks(open));
    }
    Ok(Worker(process.own(Arc::new(Running {
        worker: worker.start().await?,
        desks: desks.into(),
    }))))
}

#[pyclass(frozen, module = "latchq._native")]
pub struct Worker(Owned<Arc<Running>>);

struct Running {
    worker: latchq_client::Worker,
    /// It ends when the worker has dropped its handlers.
    desks: Mutex<mpsc::UnboundedReceiver<(usize, Desk)>>,
}

#[pymethods]
impl Worker {
    fn next_desk(&self) -> PyResult<Pending> {
        let running = self.0.get()?.clone();
        Ok(Pending::polled(self.0.process, async move {
            Ok(running.desks.lock().await.recv().await)
        }))
    }

    /// A stop begins when it is first polled, and goes on without its future.
    fn stop(&self, now: bool) -> PyResult<()> {
        let worker = &self.0.get()?.worker;
        drop(if now {
            worker.stop_now().now_or_never()
        } else {
            worker.stop().now_or_never()
        });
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
pub struct Desk(Owned<internals::Desk>);

impl Desk {
    fn poll_next(&self, waker: &Waker) -> PyResult<Poll<Option<Message>>> {
        let polled = self.0.get()?.poll_next(&mut Context::from_waker(waker));
        Ok(polled.map(|next| next.map(|(delivery, _)| Message(delivery))))
    }
}

type FollowUp<'py> = (String, bool, Bound<'py, PyAny>, Option<Bound<'py, PyAny>>);

#[pymethods]
impl Desk {
    /// It keeps the GIL if a message is waiting, so that threads do not trade it for every one.
    fn next(&self, py: Python<'_>) -> PyResult<Option<Message>> {
        loop {
            match with_thread_waker(|waker| self.poll_next(waker))? {
                Poll::Ready(next) => return Ok(next),
                Poll::Pending => py.detach(std::thread::park),
            }
        }
    }

    fn poll(&self, py: Python<'_>, bell: &Bell, token: u64) -> PyResult<Py<PyAny>> {
        match self.poll_next(&bell.waker(token))? {
            Poll::Ready(next) => next.into_py_any(py),
            Poll::Pending => false.into_py_any(py),
        }
    }

    #[pyo3(signature = (follow_ups = Vec::new()))]
    fn done(&self, follow_ups: Vec<FollowUp<'_>>) -> PyResult<()> {
        let mut outcome = Outcome::DONE;
        for (to, is_topic, body, options) in follow_ups {
            outcome = outcome.publish(destination(&to, is_topic), outgoing(&body, options.as_ref())?);
        }
        self.0.get().map(|desk| desk.finish(outcome))
    }

    fn settle(&self, outcome: &str, error: &Bound<'_, pyo3::types::PyString>, delay_ms: Option<u64>) -> PyResult<()> {
        let outcome = match outcome {
            "retry" => Outcome::retry(error.to_string_lossy()),
            "reject" => Outcome::reject(error.to_string_lossy()),
            "snooze" => Outcome::snooze(),
            "give_back" => Outcome::give_back(),
            _ => return Err(PyValueError::new_err(format!("there is no outcome {outcome}"))),
        };
        self.0
            .get()
            .map(|desk| desk.finish(outcome.with(delay_ms.map(Duration::from_millis), Outcome::after)))
    }

    fn interrupted(&self) -> PyResult<Pending> {
        Ok(Pending::polled(
            self.0.process,
            self.0.get()?.interrupted().map(|()| Ok(Data(()))),
        ))
    }

    fn close(&self) {
        self.0.get().into_iter().for_each(internals::Desk::close);
    }
}
