use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use latchq_node::LogFormat;
use tracing_subscriber::EnvFilter;

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// Sends logs to stderr. A service says what it is doing, and other commands only what fails.
pub fn start(format: LogFormat, is_service: bool) {
    // openraft logs an error for each retry to a peer that is down. The node reports what matters of that itself.
    let default_filter = if is_service {
        "warn,latchq=info,openraft=off"
    } else {
        "error"
    };
    let filter = EnvFilter::try_from_env("LATCHQ_LOG").unwrap_or_else(|_| default_filter.into());
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    IS_JSON.store(format == LogFormat::Json, Relaxed);
}

pub fn are_json() -> bool {
    IS_JSON.load(Relaxed)
}
