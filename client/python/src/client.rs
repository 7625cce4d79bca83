use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use futures::TryFutureExt;
use latchq_client::{Access, LatchWatch};
use pyo3::prelude::*;

use crate::convert::{Data, arguments, exception};
use crate::message::{destination, outgoing};
use crate::pending::Pending;
use crate::process::{Owned, Process};
use crate::{calls, pause, worker};

#[pyclass(frozen, module = "latchq._native")]
pub struct Client(Owned<Arc<latchq_client::Client>>);

impl Client {
    fn parts(&self) -> PyResult<(&'static Process, Arc<latchq_client::Client>)> {
        Ok((self.0.process, self.0.get()?.clone()))
    }
}

#[pymethods]
impl Client {
    #[new]
    fn new(
        py: Python<'_>,
        addresses: &str,
        token: Option<String>,
        ca: Option<String>,
        timeout_ms: u64,
        owner: Option<String>,
    ) -> PyResult<Client> {
        let process = Process::current(py)?;
        let made = {
            let _entered = process.runtime.enter();
            latchq_client::Client::with_access(addresses, &Access { token, ca })
        };
        let mut client = made.map_err(|error| exception(py, error))?;
        client = client.with_timeout(Duration::from_millis(timeout_ms));
        if let Some(owner) = owner {
            client = client.with_owner(owner);
        }
        Ok(Client(process.own(Arc::new(client))))
    }

    fn send(
        &self,
        py: Python<'_>,
        to: String,
        is_topic: bool,
        body: &Bound<'_, PyAny>,
        options: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Pending> {
        let (process, client) = self.parts()?;
        let message = outgoing(body, options)?;
        let taken = Pending::polled(process, async move {
            let confirmation = client.send(destination(&to, is_topic), message).await?;
            let confirmed = confirmation.map_ok(|receipt| Receipt::new(receipt.id, receipt.duplicate));
            Ok(Pending::polled(process, confirmed))
        });
        // The first poll hands the message to the producer, unless its buffer is full.
        taken.advance(py, Waker::noop())?;
        Ok(taken)
    }

    fn flush(&self) -> PyResult<Pending> {
        let (process, client) = self.parts()?;
        Ok(Pending::polled(process, async move {
            client.flush().await;
            Ok(Data(()))
        }))
    }

    fn call(&self, name: &str, arguments: &Bound<'_, PyAny>) -> PyResult<Pending> {
        let (process, client) = self.parts()?;
        calls::start(process, client, name, arguments)
    }

    fn pause(&self, settings: &Bound<'_, PyAny>) -> PyResult<Pending> {
        let (process, client) = self.parts()?;
        let taking = pause::take(process, client, arguments(settings)?);
        Ok(Pending::spawn(process, taking))
    }

    fn watch_latch(&self, target: &Bound<'_, PyAny>) -> PyResult<Pending> {
        let (process, client) = self.parts()?;
        let target = arguments(target)?;
        Ok(Pending::spawn(process, async move {
            let (_latch, watch) = client.watch_latch(target).await?;
            let watch = Arc::new(tokio::sync::Mutex::new(watch));
            Ok(Watch(process.own(watch)))
        }))
    }

    fn start_worker(&self, settings: &Bound<'_, PyAny>) -> PyResult<Pending> {
        let (process, client) = self.parts()?;
        let starting = worker::start(process, client, arguments(settings)?);
        Ok(Pending::spawn(process, starting))
    }
}

/// A confirmed publish.
#[pyclass(frozen, eq, hash, get_all, module = "latchq")]
#[derive(PartialEq, Hash)]
pub struct Receipt {
    id: u64,
    duplicate: bool,
}

#[pymethods]
impl Receipt {
    #[new]
    #[pyo3(signature = (id, duplicate = false))]
    fn new(id: u64, duplicate: bool) -> Receipt {
        Receipt { id, duplicate }
    }

    fn __getnewargs__(&self) -> (u64, bool) {
        (self.id, self.duplicate)
    }

    fn __repr__(&self) -> String {
        let duplicate = if self.duplicate { "True" } else { "False" };
        format!("Receipt(id={}, duplicate={duplicate})", self.id)
    }
}

#[pyclass(frozen, module = "latchq._native")]
pub struct Watch(Owned<Arc<tokio::sync::Mutex<LatchWatch>>>);

#[pymethods]
impl Watch {
    /// Polled, not spawned, so that a wait that is cancelled has taken no event.
    fn next(&self) -> PyResult<Pending> {
        let watch = self.0.get()?.clone();
        Ok(Pending::polled(self.0.process, async move {
            watch.lock().await.next().await.map(Data)
        }))
    }
}
