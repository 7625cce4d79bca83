use std::ffi::OsString;
use std::io::IsTerminal;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use latchq_client::api::Drain;
use latchq_client::{Error, Held, Pause, Target};
use latchq_handlers::ProcessGroup;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::resume;
use crate::exit::Exit;
use crate::output::{advise, counted, moment, say, span, target_flags};
use crate::signals::Interrupts;
use crate::values::Targets;
use crate::{Global, values};

/// How many running handlers the live display lists.
const SHOWN: usize = 10;
/// A drain shorter than this has no progress worth a line in a log.
const QUIET: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    targets: Targets,
    /// The hold's name [default: your user name; with COMMAND, a new one]
    #[arg(long, value_name = "NAME")]
    hold: Option<String>,
    /// Why, for whoever finds the hold
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Release the hold after this long; with COMMAND, it is renewed while that runs
    #[arg(long = "for", value_name = "D", value_parser = values::duration)]
    lasts: Option<Duration>,
    /// Return once nothing more is granted, though handlers may still run
    #[arg(long, conflicts_with_all = ["timeout", "allow_lost", "command"])]
    no_wait: bool,
    /// Exit with 3 if handlers still run after this long; the hold stays
    #[arg(long, value_name = "D", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Count a drain as clean even if a worker was lost with its handlers
    #[arg(long)]
    allow_lost: bool,
    /// Run this once drained, and release the hold only if it succeeds
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Arguments {
    /// Applies the flags to a pause that has not been taken yet.
    fn configure(&self, mut pause: Pause) -> Result<Pause> {
        if let Some(hold) = &self.hold {
            pause = pause.hold(hold);
        }
        if let Some(reason) = &self.reason {
            pause = pause.reason(reason);
        }
        if let Some(lasts) = self.lasts {
            pause = pause.lasts(lasts);
        }
        if let Some(timeout) = self.timeout {
            pause = pause.timeout(timeout);
        }
        if self.allow_lost {
            pause = pause.allow_lost();
        }
        if let Some(program) = self.command.first() {
            which::which(program).with_context(|| format!("cannot run {program:?}, so nothing was paused"))?;
            pause = pause.own_hold();
        }
        Ok(pause)
    }
}

pub async fn run(global: &Global, arguments: Arguments) -> Result<()> {
    let targets = arguments.targets.list()?;
    let mut interrupts = Interrupts::catch()?;
    let pause = arguments.configure(global.client()?.pause(targets.clone()))?;
    let hold = pause.hold_name().to_owned();
    let release = format!(
        "latchq resume {} --hold {hold}",
        targets.iter().map(target_flags).collect::<Vec<_>>().join(" ")
    );

    let held = interrupts.unless(pause.take()).await.inspect_err(|error| {
        if matches!(error.downcast_ref(), None | Some(Error::Unavailable(_))) {
            advise!("The hold may or may not have been taken. To be sure that it is gone: {release}");
        }
    })?;
    let pausing = Pausing {
        global,
        targets: &targets,
        held: &held,
    };
    let result = match &arguments.command[..] {
        [] if arguments.no_wait => return pausing.report(None, "paused; handlers may still be running"),
        [] => interrupts
            .unless(pausing.drain())
            .await
            .and_then(|drain| pausing.report(Some(&drain), "paused and drained")),
        command => {
            pausing
                .run_under(command, arguments.lasts.is_some(), &mut interrupts)
                .await
        }
    };
    result.inspect_err(|error| {
        if !matches!(error.downcast_ref(), Some(Error::HoldLost(_))) || targets.len() > 1 {
            let timer = if arguments.lasts.is_some() {
                " until its timer ends"
            } else {
                ""
            };
            advise!("The hold is kept{timer}. To release it: {release}");
        }
    })
}

struct Pausing<'a> {
    global: &'a Global,
    targets: &'a [Target],
    held: &'a Held,
}

impl Pausing<'_> {
    fn summary(&self, state: &str) -> String {
        format!(
            "{}: {state} (hold {})",
            self.targets
                .iter()
                .map(Target::to_string)
                .collect::<Vec<_>>()
                .join(", "),
            self.held.name()
        )
    }

    fn report(&self, drain: Option<&Drain>, state: &str) -> Result<()> {
        self.global.print(
            &json!({ "targets": self.targets, "hold": self.held.name(), "drain": drain }),
            || say!("{}", self.summary(state)),
        )
    }

    async fn drain(&self) -> Result<Drain> {
        let display = ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{spinner} {msg}")?);
        let display = display.with_finish(indicatif::ProgressFinish::AndClear);
        let mut logged = None;
        let drained = self.held.drain(|drain| {
            let text = format!("waiting for {}", running(drain, SHOWN));
            if !display.is_hidden() {
                display.set_message(text);
            } else if display.elapsed() >= QUIET && logged != Some(drain.in_flight) {
                // With no terminal to redraw, there is a line for each change of the count.
                logged = Some(drain.in_flight);
                advise!("{text}");
            }
        });
        let drained = drained.await;
        drop(display);
        if let Ok(drain) | Err(Error::DrainTimedOut(drain) | Error::HandlersLost(drain)) = drained.clone().map(Box::new)
        {
            advise_of_unfinished(&drain);
            if let Err(Error::HandlersLost(_)) = drained {
                advise!("If you know that those handlers have ended, add --allow-lost.");
            }
            if drained.is_err() && self.global.json {
                self.report(Some(&drain), "")?;
            }
        }
        Ok(drained?)
    }

    async fn run_under(&self, command: &[OsString], timed: bool, interrupts: &mut Interrupts) -> Result<()> {
        let work = async {
            interrupts.unless(self.drain()).await?;
            advise!("{}", self.summary("paused and drained"));
            run_command(command, timed, interrupts).await
        };
        self.held.during(work).await??;
        let released = self
            .held
            .release()
            .await
            .context("the command succeeded, but its hold could not be released")?;
        // stdout belongs to the command.
        for latch in &released.latches {
            advise!("{}", resume::describe(latch, true));
        }
        Ok(())
    }
}

/// Lists the handlers that still run, and the workers that were lost with theirs.
fn advise_of_unfinished(drain: &Drain) {
    if drain.in_flight > 0 {
        advise!("still running: {}", running(drain, usize::MAX));
    }
    for loss in &drain.losses {
        let messages = counted(loss.deliveries.into(), "message");
        advise!(
            "lost sight of worker {} at {}, with {messages} of {} in consumer {}",
            loss.worker,
            moment(loss.at_unix_ms),
            loss.queue,
            loss.consumer
        );
    }
}

/// The count of messages in flight, and a line for each of the first `most`.
fn running(drain: &Drain, most: usize) -> String {
    let mut text = counted(drain.in_flight, "message");
    for each in drain.running.iter().take(most) {
        text += &format!(
            "\n  worker {}, consumer {}, message {} of {}, running {}",
            each.worker,
            each.consumer,
            each.message_id,
            each.queue,
            span(each.running_ms)
        );
    }
    text
}

/// Dropping the future kills the command.
async fn run_command(words: &[OsString], timed: bool, interrupts: &mut Interrupts) -> Result<()> {
    let mut command = tokio::process::Command::new(&words[0]);
    command.args(&words[1..]).kill_on_drop(true);
    // A group of its own lets its children be stopped too, but costs it the terminal. A timed hold needs the group.
    let interactive = std::io::stdin().is_terminal();
    let group = if timed || !interactive {
        Some(ProcessGroup::new()?)
    } else {
        None
    };
    let child = match &group {
        Some(group) if interactive => group.spawn(command.stdin(Stdio::null())),
        Some(group) => group.spawn(&mut command),
        None => command.spawn(),
    };
    let mut child =
        child.map_err(|error| Exit::CommandFailed.because(format_args!("cannot run {:?}: {error}", words[0])))?;
    let status = tokio::select! {
        status = child.wait() => status?,
        () = interrupts.next() => {
            // It may have a transaction to roll back, so it is asked first.
            advise!("stopping the command; a second signal kills it");
            if let Some(group) = &group {
                group.signal(Signal::SIGTERM);
            } else if let Some(id) = child.id() {
                let _ = kill(Pid::from_raw(id as i32), Signal::SIGTERM);
            }
            interrupts.unless(child.wait()).await?;
            return Err(Exit::Interrupted.because("interrupted"));
        }
    };
    if let Some(group) = group {
        group.release();
    }
    if status.success() {
        Ok(())
    } else {
        Err(Exit::CommandFailed.because(format_args!("{:?} failed with {status}", words[0])))
    }
}
