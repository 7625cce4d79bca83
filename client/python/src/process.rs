//! What a process has one of: the runtime and the log. A fork copies them without their threads.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError, mpsc};

use pyo3::prelude::*;
use tokio::runtime::Runtime;
use tracing::{Dispatch, Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

pyo3::import_exception!(latchq.errors, ForkError);

/// Past this, records are dropped, so that the runtime never waits for Python.
const MAX_UNREAD_RECORDS: usize = 1024;

/// Locked only with the GIL, and so never during a fork.
static CURRENT: Mutex<Option<&Process>> = Mutex::new(None);

struct LogRecord {
    /// A level of Python's `logging` module.
    level: u8,
    text: String,
}

/// Not part of the log. It tells Python's reader that every record before it has been read.
const MARK: LogRecord = LogRecord {
    level: 0,
    text: String::new(),
};

pub struct Process {
    pub runtime: Runtime,
    log: parking_lot::Mutex<mpsc::Receiver<LogRecord>>,
    log_sender: mpsc::SyncSender<LogRecord>,
    /// Set in a forked child, on its copy of the parent's `Process`.
    is_parent: AtomicBool,
}

impl Process {
    pub fn current(_: Python<'_>) -> PyResult<&'static Process> {
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(process) = *current {
            return Ok(process);
        }
        // It is never dropped, because a forked child could not shut down a runtime whose threads it lacks.
        let process: &'static Process = Box::leak(Box::new(Process::start()?));
        *current = Some(process);
        Ok(process)
    }

    fn start() -> std::io::Result<Process> {
        let (log_sender, log) = mpsc::sync_channel(MAX_UNREAD_RECORDS);
        let wanted = Targets::new().with_target("latchq_client", Level::INFO);
        let logger = Dispatch::new(
            tracing_subscriber::registry()
                .with(wanted)
                .with(ToPython(log_sender.clone())),
        );
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("latchq")
            // Dropping the guard would unset the logger, which should last as long as the thread.
            .on_thread_start(move || std::mem::forget(tracing::dispatcher::set_default(&logger)))
            .enable_all()
            .build()?;
        Ok(Process {
            runtime,
            log: log.into(),
            log_sender,
            is_parent: false.into(),
        })
    }

    pub fn own<T>(&'static self, value: T) -> Owned<T> {
        Owned {
            process: self,
            value: Some(value),
        }
    }
}

/// Something that only the process that made it may use, or even drop: its locks and sockets are that process's.
pub struct Owned<T> {
    pub process: &'static Process,
    /// `None` only while it is being dropped.
    value: Option<T>,
}

impl<T> Owned<T> {
    pub fn get(&self) -> PyResult<&T> {
        match &self.value {
            Some(value) if !self.process.is_parent.load(Relaxed) => Ok(value),
            _ => Err(ForkError::new_err(
                "this latchq object was made before a fork; call latchq.connect() in the child process",
            )),
        }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.process.is_parent.load(Relaxed) {
            std::mem::forget(self.value.take());
        }
    }
}

#[pyfunction]
pub fn after_fork() {
    if let Some(parent) = CURRENT.lock().unwrap_or_else(PoisonError::into_inner).take() {
        parent.is_parent.store(true, Relaxed);
    }
}

// Python gets a tuple of the level and the text.
#[pyfunction]
pub fn next_log(py: Python<'_>) -> PyResult<(u8, String)> {
    let process = Process::current(py)?;
    let received = py.detach(|| process.log.lock().recv());
    let record = received.expect("the runtime is never dropped");
    Ok((record.level, record.text))
}

#[pyfunction]
pub fn mark_log(py: Python<'_>) -> PyResult<()> {
    let _ = Process::current(py)?.log_sender.try_send(MARK);
    Ok(())
}

struct ToPython(mpsc::SyncSender<LogRecord>);

impl<S: Subscriber> Layer<S> for ToPython {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            _ => 20,
        };
        let mut text = String::new();
        let formatted = DefaultFields::new().format_fields(Writer::new(&mut text), event);
        if formatted.is_ok() {
            let _ = self.0.try_send(LogRecord { level, text });
        }
    }
}
