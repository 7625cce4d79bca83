use std::ffi::OsStr;
use std::process::Stdio;

use async_trait::async_trait;
use latchq_client::{Delivery, Handler, Instance, Outcome};
use tokio::io::AsyncWriteExt;

use crate::ProcessGroup;
use crate::program::Program;
use crate::stderr::Stderr;

/// `EX_DATAERR` and `EX_TEMPFAIL` of sysexits.h.
const REJECT: i32 = 65;
const SNOOZE: i32 = 75;

/// Runs a command for each message, with the body on its stdin. Exit 0 is done, 65 rejects, 75 snoozes, and anything
/// else retries. Whatever the command leaves running is killed when it exits.
pub struct Command(Program);

impl Command {
    /// Fails if the first word is not a program that can be run.
    pub fn new(words: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Command, String> {
        Program::find(words).map(Command)
    }
}

#[async_trait]
impl Handler for Command {
    async fn start(&self) -> Result<Box<dyn Instance>, String> {
        let group = ProcessGroup::new().map_err(|error| error.to_string())?;
        Ok(Box::new(Slot {
            program: self.0.clone(),
            group,
            fault: None,
        }))
    }
}

/// One place in the pool. It runs one command at a time, and uses the same process group for each.
struct Slot {
    program: Program,
    group: ProcessGroup,
    /// Why the last command could not be started.
    fault: Option<String>,
}

#[async_trait]
impl Instance for Slot {
    async fn handle(&mut self, delivery: Delivery) -> Outcome {
        let mut command = self.program.command();
        command
            .env("LATCHQ_QUEUE", &*delivery.queue)
            .env("LATCHQ_MESSAGE_ID", delivery.id.to_string())
            .env("LATCHQ_ATTEMPT", delivery.attempt.to_string())
            .env("LATCHQ_KEY", &delivery.key)
            .env("LATCHQ_FENCE", delivery.fence.to_string())
            .env("LATCHQ_HEADERS", serde_json::json!(delivery.headers).to_string());
        let mut child = match self.group.spawn(command.stdin(Stdio::piped())) {
            Ok(child) => child,
            Err(error) => {
                // The message is not to blame, so this does not count as an attempt.
                self.fault = Some(format!("cannot run {:?}: {error}", self.program.name));
                return Outcome::give_back();
            }
        };
        let mut stdin = child.stdin.take().expect("it is piped");
        let mut stderr = Stderr::of(&mut child);
        let feed = async {
            // A command need not read its input.
            let _ = stdin.write_all(&delivery.body).await;
            drop(stdin);
            std::future::pending().await
        };
        // Only the first two can finish. The others keep the pipes moving meanwhile.
        tokio::select! {
            _ = child.wait() => {}
            () = delivery.stopping() => {}
            () = feed => {}
            () = stderr.pump() => {}
        }
        self.group.kill();
        // In case it has left the group.
        let _ = child.start_kill();
        let status = child.wait().await;
        stderr.finish().await;
        match status {
            Ok(status) if status.success() => Outcome::DONE,
            Ok(status) if status.code() == Some(SNOOZE) => Outcome::snooze(),
            Ok(status) if status.code() == Some(REJECT) => Outcome::reject(stderr.error(status)),
            Ok(status) => Outcome::retry(stderr.error(status)),
            Err(error) => Outcome::retry(error),
        }
    }

    fn fault(&mut self) -> Option<String> {
        self.fault.take()
    }
}
