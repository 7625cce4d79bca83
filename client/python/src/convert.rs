//! Data and errors, between Rust and Python.

use std::time::Duration;

use latchq_client::Error;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

macro_rules! exceptions {
    ($($name:ident),*) => { $(pyo3::import_exception!(latchq.errors, $name);)* };
}

exceptions!(
    LatchqError,
    InvalidError,
    NotFoundError,
    FullError,
    RefusedError,
    DeniedError,
    UnavailableError
);
exceptions!(
    OutcomeUnknownError,
    HoldLostError,
    LeaseLostError,
    DrainTimeoutError,
    HandlersLostError
);

pub fn exception(py: Python<'_>, error: Error) -> PyErr {
    let text = error.to_string();
    let data = |drain| pythonize::pythonize(py, &drain).ok().map(Bound::unbind);
    match error {
        Error::Invalid(_) => InvalidError::new_err(text),
        Error::NotFound(_) => NotFoundError::new_err(text),
        Error::Full(_) => FullError::new_err(text),
        Error::Refused(_) => RefusedError::new_err(text),
        Error::Denied(_) => DeniedError::new_err(text),
        Error::Unavailable(_) => UnavailableError::new_err(text),
        Error::OutcomeUnknown(_) => OutcomeUnknownError::new_err(text),
        Error::HoldLost(_) => HoldLostError::new_err(text),
        Error::LeaseLost => LeaseLostError::new_err(text),
        Error::DrainTimedOut(drain) => DrainTimeoutError::new_err((text, data(drain))),
        Error::HandlersLost(drain) => HandlersLostError::new_err((text, data(drain))),
        _ => LatchqError::new_err(text),
    }
}

/// Reaches Python as dicts, lists and plain values.
pub struct Data<T>(pub T);

impl<'py, T: Serialize> IntoPyObject<'py> for Data<T> {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Ok(pythonize::pythonize(py, &self.0)?)
    }
}

/// Reads a dict of arguments, in which `None` is the same as a key that is left out.
pub fn arguments<T: DeserializeOwned>(dict: &Bound<'_, PyAny>) -> PyResult<T> {
    let mut value: Value = pythonize::depythonize(dict).map_err(|error| PyTypeError::new_err(error.to_string()))?;
    drop_nulls(&mut value);
    serde_path_to_error::deserialize(value).map_err(|error| {
        // serde_json gives a wrong type and a wrong value the same category, so only the text tells them apart.
        if error.inner().to_string().starts_with("invalid type") {
            PyTypeError::new_err(error.to_string())
        } else {
            InvalidError::new_err(error.to_string())
        }
    })
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            for field in fields.values_mut() {
                drop_nulls(field);
            }
        }
        Value::Array(items) => {
            for item in items {
                drop_nulls(item);
            }
        }
        _ => {}
    }
}

#[derive(Clone, Copy, Deserialize)]
pub struct Millis(u64);

impl From<Millis> for Duration {
    fn from(Millis(ms): Millis) -> Duration {
        Duration::from_millis(ms)
    }
}

/// For builders whose settings Python may leave out.
pub trait Builder: Sized {
    /// Calls `set` if there is a value, and otherwise keeps the default.
    fn with<T: Into<U>, U>(self, value: Option<T>, set: impl FnOnce(Self, U) -> Self) -> Self {
        match value {
            Some(value) => set(self, value.into()),
            None => self,
        }
    }
}

impl<T> Builder for T {}
