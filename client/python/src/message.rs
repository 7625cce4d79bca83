//! Messages, on their way out and in a handler's hands.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::FutureExt;
use latchq_client::{Delivery, Destination, Error};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyString};
use serde::Deserialize;

use crate::convert::{Builder, Millis, arguments};
use crate::pending::Pending;
use crate::process::Process;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    key: Option<String>,
    dedup_id: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    delay_ms: Option<Millis>,
    ttl_ms: Option<Millis>,
    priority: Option<u8>,
}

fn body_bytes(body: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    if let Ok(bytes) = body.cast::<PyBytes>() {
        Ok(bytes.as_bytes().to_vec())
    } else if let Ok(text) = body.cast::<PyString>() {
        Ok(text.to_str()?.into())
    } else if let Ok(array) = body.cast::<PyByteArray>() {
        Ok(array.to_vec())
    } else {
        Err(PyTypeError::new_err(format!(
            "a body is bytes or str, not {}; encode it first",
            body.get_type().name()?
        )))
    }
}

pub fn outgoing(body: &Bound<'_, PyAny>, options: Option<&Bound<'_, PyAny>>) -> PyResult<latchq_client::Message> {
    use latchq_client::Message;

    let mut message = Message::new(body_bytes(body)?);
    let Some(options) = options else { return Ok(message) };
    let Options {
        key,
        dedup_id,
        headers,
        delay_ms,
        ttl_ms,
        priority,
    } = arguments(options)?;
    for (name, value) in headers.unwrap_or_default() {
        message = message.header(name, value);
    }
    Ok(message
        .with(key, |message, key: String| message.key(key))
        .with(dedup_id, |message, id: String| message.dedup_id(id))
        .with(delay_ms, Message::delay)
        .with(ttl_ms, Message::ttl)
        .with(priority, Message::priority))
}

pub fn destination(name: &str, is_topic: bool) -> Destination<'_> {
    if is_topic {
        Destination::Topic(name)
    } else {
        Destination::Queue(name)
    }
}

/// Reads a `timedelta` or a number of seconds.
fn seconds(timeout: &Bound<'_, PyAny>) -> PyResult<f64> {
    match timeout.extract::<Duration>() {
        Ok(timedelta) => Ok(timedelta.as_secs_f64()),
        Err(_) => timeout.extract::<f64>(),
    }
}

/// One message in a handler's hands. Make one yourself to test a handler.
#[pyclass(frozen, module = "latchq")]
pub struct Message(pub Delivery);

#[pymethods]
impl Message {
    #[new]
    #[pyo3(signature = (body = None, *, queue = "", id = 1, attempt = 1, key = None, headers = None))]
    fn new(
        body: Option<&Bound<'_, PyAny>>,
        queue: &str,
        id: u64,
        attempt: u32,
        key: Option<String>,
        headers: Option<BTreeMap<String, String>>,
    ) -> PyResult<Message> {
        let mut made = Delivery::default();
        if let Some(body) = body {
            made.body = body_bytes(body)?.into();
        }
        made.queue = queue.into();
        made.id = id;
        made.attempt = attempt;
        made.key = key.unwrap_or_default();
        made.headers = headers.unwrap_or_default();
        Ok(Message(made))
    }

    #[getter]
    fn body(&self) -> &[u8] {
        &self.0.body
    }

    #[getter]
    fn text<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        PyString::from_bytes(py, &self.0.body)
    }

    #[getter]
    fn queue(&self) -> &str {
        &self.0.queue
    }

    #[getter]
    fn id(&self) -> u64 {
        self.0.id
    }

    #[getter]
    fn attempt(&self) -> u32 {
        self.0.attempt
    }

    #[getter]
    fn fence(&self) -> u64 {
        self.0.fence
    }

    #[getter]
    fn key(&self) -> Option<&str> {
        Some(self.0.key.as_str()).filter(|key| !key.is_empty())
    }

    #[getter]
    fn headers(&self) -> &BTreeMap<String, String> {
        &self.0.headers
    }

    #[getter]
    fn should_stop(&self) -> bool {
        self.0.should_stop()
    }

    #[pyo3(signature = (timeout = None))]
    fn wait_for_stop(&self, py: Python<'_>, timeout: Option<&Bound<'_, PyAny>>) -> PyResult<bool> {
        let timeout = timeout.map(seconds).transpose()?;
        let stopping = self.0.stopping().map(|()| Ok::<_, Error>(true));
        Pending::polled(Process::current(py)?, stopping).wait(py, timeout)
    }

    fn __repr__(&self) -> String {
        let Delivery {
            queue,
            id,
            attempt,
            body,
            ..
        } = &self.0;
        format!("<Message {id} of {queue}, attempt {attempt}, {} bytes>", body.len())
    }
}
