//! Exit codes, which scripts rely on.

use std::fmt::Display;
use std::process::ExitCode;

use latchq_client::{Error, OutageKind};

use crate::output::{advise, plain};

pub const HELP: &str = "Exit codes:
  0  done
  1  refused or failed
  2  wrong usage
  3  a wait timed out (a pause keeps its hold)
  4  drained, but latchq lost sight of a handler (the hold stays)
  5  the command under a pause failed (the hold stays)";

#[derive(Clone, Copy, Debug)]
pub enum Exit {
    Failed = 1,
    Usage = 2,
    TimedOut = 3,
    HandlersLost = 4,
    CommandFailed = 5,
    Interrupted = 130,
}

#[derive(Debug)]
struct Failure {
    exit: Exit,
    cause: String,
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Failure {}

impl Exit {
    pub fn because(self, cause: impl Display) -> anyhow::Error {
        let cause = cause.to_string();
        Failure { exit: self, cause }.into()
    }
}

pub fn usage(cause: impl Display) -> anyhow::Error {
    Exit::Usage.because(cause)
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    let advice = advice_for(error);
    if crate::logs::are_json() {
        tracing::error!("{error:#}{advice}");
    } else {
        advise!(
            "error: {}{advice}",
            format!("{error:#}").lines().map(plain).collect::<Vec<_>>().join("\n")
        );
    }
    ExitCode::from(exit_for(error) as u8)
}

/// What to add to the error's own text.
fn advice_for(error: &anyhow::Error) -> &'static str {
    let Some(Error::Unavailable(outage)) = error.downcast_ref::<Error>() else {
        return "";
    };
    match outage.kind() {
        OutageKind::ConnectionRefused => "; check --server, or start a cluster with `latchq dev`",
        OutageKind::Unreachable => "; check --server, and give --ca-file only, and always, for a node that uses TLS",
        _ => "",
    }
}

fn exit_for(error: &anyhow::Error) -> Exit {
    if let Some(failure) = error.downcast_ref::<Failure>() {
        return failure.exit;
    }
    match error.downcast_ref::<Error>() {
        Some(Error::DrainTimedOut(_)) => Exit::TimedOut,
        Some(Error::HandlersLost(_)) => Exit::HandlersLost,
        _ => Exit::Failed,
    }
}
