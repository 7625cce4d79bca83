//! Exit codes, which scripts rely on.

use std::fmt::Display;
use std::process::ExitCode;

use latchq_client::Error;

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
struct Failure(Exit, String);

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Failure {}

impl Exit {
    pub fn because(self, cause: impl Display) -> anyhow::Error {
        Failure(self, cause.to_string()).into()
    }
}

pub fn usage(cause: impl Display) -> anyhow::Error {
    Exit::Usage.because(cause)
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    let advice = match error.downcast_ref() {
        Some(Error::Unavailable(cause)) if cause.starts_with("cannot reach") => match cause.contains("refused") {
            true => "; check --server, or start a cluster with `latchq dev`",
            false => "; check --server, and give --ca-file only, and always, for a node that uses TLS",
        },
        _ => "",
    };
    if crate::logs::are_json() {
        tracing::error!("{error:#}{advice}");
    } else {
        advise!(
            "error: {}{advice}",
            format!("{error:#}").lines().map(plain).collect::<Vec<_>>().join("\n")
        );
    }
    let exit = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(Failure(exit, _)), _) => *exit,
        (_, Some(Error::DrainTimedOut(_))) => Exit::TimedOut,
        (_, Some(Error::HandlersLost(_))) => Exit::HandlersLost,
        _ => Exit::Failed,
    };
    ExitCode::from(exit as u8)
}
