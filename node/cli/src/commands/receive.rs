use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use latchq_client::{Delivery, Outcome};
use serde_json::json;
use tokio::sync::Notify;

use crate::exit::Exit;
use crate::output::{body_json, plain, say};
use crate::signals::Interrupts;
use crate::{Global, values};

#[derive(clap::Args)]
pub struct Arguments {
    /// The queue, which is made if need be
    queue: String,
    /// How many messages
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// Give up after this long; by default it waits
    #[arg(long, value_name = "D", value_parser = values::duration)]
    timeout: Option<Duration>,
}

/// A message is settled only once it has been written.
struct Printer {
    json: bool,
    to_terminal: bool,
    printed: u64,
    failure: Option<std::io::Error>,
}

impl Printer {
    fn print(&mut self, message: &Delivery) -> Outcome {
        let text = if self.json {
            let (body_key, body) = body_json(&message.body);
            let key = Some(&message.key).filter(|key| !key.is_empty());
            let object = json!({
                "id": message.id,
                body_key: body,
                "attempt": message.attempt,
                "key": key,
                "headers": message.headers,
            });
            format!("{}{object}\n", if self.printed == 0 { "[" } else { "," }).into_bytes()
        } else if self.to_terminal {
            (plain(&String::from_utf8_lossy(&message.body)) + "\n").into_bytes()
        } else {
            [&message.body[..], b"\n"].concat()
        };
        if self.failure.is_none() {
            self.failure = std::io::stdout().write_all(&text).err();
        }
        if self.failure.is_some() {
            return Outcome::give_back();
        }
        self.printed += 1;
        Outcome::DONE
    }
}

pub async fn run(global: &Global, arguments: Arguments) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let printer = Printer {
        json: global.json,
        to_terminal: std::io::stdout().is_terminal(),
        printed: 0,
        failure: None,
    };
    let printer = Arc::new(Mutex::new(printer));
    let failed = Arc::new(Notify::new());
    let print = {
        let printer = printer.clone();
        let failed = failed.clone();
        move |message: Delivery| {
            let outcome = printer.lock().expect("printing does not panic").print(&message);
            if outcome != Outcome::DONE {
                failed.notify_one();
            }
            outcome
        }
    };
    let worker = global
        .client()?
        .worker()
        .max(1)
        .stop_after(arguments.count)
        .handle_blocking(&arguments.queue, print);
    let worker = interrupts.unless(worker.start()).await?;
    // A message that is already there takes a round trip to arrive, even with no timeout at all.
    let timeout = arguments
        .timeout
        .map_or(Duration::MAX, |timeout| timeout.max(Duration::from_millis(100)));
    let cut_short = tokio::select! {
        _ = worker.stopped() => Exit::Failed,
        () = failed.notified() => Exit::Failed,
        () = tokio::time::sleep(timeout) => Exit::TimedOut,
        () = interrupts.next() => Exit::Interrupted,
    };
    let stopped = interrupts.unless(worker.stop()).await;

    let mut printer = printer.lock().expect("printing does not panic");
    if let Some(failure) = printer.failure.take() {
        return Err(failure).context("cannot write to stdout");
    }
    if global.json {
        say!("{}", if printer.printed == 0 { "[]" } else { "]" });
    }
    stopped?;
    if printer.printed < arguments.count {
        return Err(cut_short.because(format_args!(
            "received {} of {}; `latchq queue show {}` says what blocks it",
            printer.printed, arguments.count, arguments.queue
        )));
    }
    Ok(())
}
