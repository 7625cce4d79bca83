use std::time::Duration;

use anyhow::Result;
use latchq_client::api::{Latch, LatchEvent};
use latchq_client::{Client, Error, Target, Word};
use serde_json::json;

use crate::exit::Exit;
use crate::output::{self, Consent, advise, moment, or_dash, plain, say, table};
use crate::{Global, values};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a named latch, closed; safe to repeat
    Create {
        latch: String,
        /// Open when the last of these arrives
        #[arg(long, value_name = "a,b,c", value_delimiter = ',')]
        parties: Vec<String>,
        /// Open after this long at the latest
        #[arg(long, value_name = "D", value_parser = values::duration)]
        open_after: Option<Duration>,
    },
    /// Release the start hold and any parties' holds
    Open {
        #[arg(required_unless_present = "cluster")]
        latch: Option<String>,
        /// Open a cluster that was started with --start-paused
        #[arg(long, conflicts_with = "latch")]
        cluster: bool,
    },
    /// Release one party's hold; safe to repeat
    Arrive {
        latch: String,
        #[arg(long, value_name = "P")]
        party: String,
    },
    /// Wait until a latch is open
    Wait {
        #[command(flatten)]
        which: Which,
        /// Exit with 3 if it is still closed after this long; 0s only asks
        #[arg(long, value_name = "D", value_parser = values::duration)]
        timeout: Option<Duration>,
    },
    /// Print a latch's state, then a line for each change; with --json, an object on each line
    Watch(Which),
    /// List the named latches, and any other latch that is closed
    List,
    /// Show a latch and its holds
    Show(Which),
    /// Show who held or released what, when and why
    #[command(mut_group("Which", |group| group.required(false)))]
    History {
        #[command(flatten)]
        which: Which,
        /// How many of the latest events; 0 is all that are kept
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: u32,
    },
    /// Close a named latch again, as it was created
    Reset { latch: String },
    /// Delete a named latch that no worker waits on
    Delete {
        latch: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Which {
    /// A named latch
    latch: Option<String>,
    /// A queue's latch
    #[arg(long, value_name = "Q")]
    queue: Option<String>,
    /// A consumer's latch
    #[arg(long, value_name = "C")]
    consumer: Option<String>,
    /// A worker's latch
    #[arg(long, value_name = "W")]
    worker: Option<String>,
    /// The cluster's latch
    #[arg(long)]
    cluster: bool,
}

impl Which {
    fn given(self) -> Option<Target> {
        let named = [
            self.latch.map(Target::latch),
            self.queue.map(Target::queue),
            self.consumer.map(Target::consumer),
            self.worker.map(Target::worker),
        ];
        named
            .into_iter()
            .flatten()
            .next()
            .or(self.cluster.then(Target::cluster))
    }

    fn target(self) -> Target {
        self.given().expect("clap requires one")
    }
}

pub async fn run(global: &Global, command: Command) -> Result<()> {
    let client = global.client()?;
    let latch = match command {
        Command::Create {
            latch,
            parties,
            open_after,
        } => {
            let parties: Vec<_> = parties.iter().map(|party| party.trim()).collect();
            client.create_latch(&latch, &parties, open_after).await?
        }
        Command::Open { latch, .. } => {
            let is_named = latch.is_some();
            let opened = client
                .open_latch(latch.map_or_else(Target::cluster, Target::latch))
                .await?;
            if is_named && opened.subscriptions == 0 {
                advise!("note: no worker waits on this latch yet; `latchq latch list` shows the others");
            }
            opened
        }
        Command::Arrive { latch, party } => client.arrive(&latch, &party).await?,
        Command::Reset { latch } => client.reset_latch(&latch).await?,
        Command::Show(which) => client.latch(which.target()).await?,
        Command::Wait { which, timeout } => return wait(global, &client, which.target(), timeout).await,
        Command::Watch(which) => return watch(global, &client, which.target()).await,
        Command::List => return list(global, &client.latches().await?),
        Command::History { which, limit } => {
            let events = client.latch_history(which.given(), limit).await?;
            let header = ["WHEN", "LATCH", "EVENT", "HOLD", "BY", "THEN", "REASON"];
            return global.print(&events, || {
                table(header, events.iter().map(event_cells), "No latch has changed yet.")
            });
        }
        Command::Delete { latch, consent } => {
            client.latch(Target::latch(&latch)).await?;
            consent.ask(format_args!("Delete latch {latch}, with its holds?"))?;
            client.delete_latch(&latch).await?;
            return global.print(&json!({ "deleted": latch }), || say!("deleted latch {latch}"));
        }
    };
    global.print(&latch, || output::latch_state(&latch))
}

async fn wait(global: &Global, client: &Client, target: Target, timeout: Option<Duration>) -> Result<()> {
    let mut open = client.latch(target.clone()).await?.open;
    let timeout = timeout.unwrap_or(Duration::MAX);
    if !open && !timeout.is_zero() {
        let waited = tokio::time::timeout(timeout, client.wait_until_open(target.clone())).await;
        if let Ok(opened) = waited {
            opened?;
            open = true;
        }
    }
    global.print(&json!({ "target": target, "open": open }), || {
        say!("{target} is {}", state(open))
    })?;
    if open {
        Ok(())
    } else {
        Err(Exit::TimedOut.because(format_args!("{target} did not open in time")))
    }
}

async fn watch(global: &Global, client: &Client, target: Target) -> Result<()> {
    let (latch, mut watch) = client.watch_latch(target).await?;
    if global.json {
        say!("{}", json!(latch))
    } else {
        output::latch_state(&latch)
    }
    loop {
        match watch.next().await {
            Ok(event) if global.json => say!("{}", json!(event)),
            Ok(event) => say!("{}", plain(event_cells(&event).join("  ").trim_end())),
            Err(Error::Unavailable(cause)) => advise!("{cause}; still watching"),
            Err(error) => return Err(error.into()),
        }
    }
}

fn list(global: &Global, latches: &[Latch]) -> Result<()> {
    let rows = latches.iter().map(|latch| {
        let holds = latch
            .holds
            .iter()
            .map(|hold| hold.name.as_str())
            .collect::<Vec<_>>()
            .join(", ");
        [
            output::target(&latch.target),
            state(latch.open).to_owned(),
            latch.subscriptions.to_string(),
            or_dash((!latch.open).then_some(holds)),
        ]
    });
    global.print(&latches, || {
        table(
            ["LATCH", "STATE", "GATES", "HOLDS"],
            rows,
            "There are no named latches, and nothing is paused.",
        )
    })
}

fn state(open: bool) -> &'static str {
    if open { "open" } else { "closed" }
}

fn event_cells(event: &LatchEvent) -> [String; 7] {
    let LatchEvent { hold, by, reason, .. } = event.clone();
    [
        moment(event.at_unix_ms),
        output::target(&event.target),
        event.kind().word(),
        hold,
        by,
        state(event.open).to_owned(),
        reason,
    ]
}
