use std::sync::Arc;

use latchq_client::{Client, Error, Pause, Target};
use pyo3::prelude::*;

use crate::convert::{Builder, Data, Millis};
use crate::pending::Pending;
use crate::process::{Owned, Process};

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    targets: Vec<Target>,
    hold: String,
    own_hold: bool,
    reason: String,
    lasts_ms: Option<Millis>,
    timeout_ms: Option<Millis>,
    allow_lost: bool,
}

/// It must run on the runtime: a forked Python thread would draw its parent's random numbers for the hold's name.
pub async fn take(process: &'static Process, client: Arc<Client>, settings: Settings) -> Result<Held, Error> {
    let Settings {
        targets,
        hold,
        own_hold,
        reason,
        lasts_ms,
        timeout_ms,
        allow_lost,
    } = settings;
    let mut pause = client.pause(targets).hold(hold).reason(reason);
    if own_hold {
        pause = pause.own_hold();
    }
    if allow_lost {
        pause = pause.allow_lost();
    }
    let pause = pause.with(lasts_ms, Pause::lasts).with(timeout_ms, Pause::timeout);
    let held = pause.take().await?;
    Ok(Held(process.own(Arc::new(held))))
}

#[pyclass(frozen, module = "latchq._native")]
pub struct Held(Owned<Arc<latchq_client::Held>>);

#[pymethods]
impl Held {
    #[getter]
    fn name(&self) -> PyResult<&str> {
        Ok(self.0.get()?.name())
    }

    fn drain(&self) -> PyResult<Pending> {
        let held = self.0.get()?.clone();
        Ok(Pending::spawn(self.0.process, async move {
            held.drain(|_| {}).await.map(Data)
        }))
    }

    fn keep(&self) -> PyResult<Pending> {
        let held = self.0.get()?.clone();
        Ok(Pending::spawn(self.0.process, async move {
            held.during(std::future::pending::<Data<()>>()).await
        }))
    }

    fn release(&self) -> PyResult<Pending> {
        let held = self.0.get()?.clone();
        Ok(Pending::spawn(
            self.0.process,
            async move { held.release().await.map(Data) },
        ))
    }
}
