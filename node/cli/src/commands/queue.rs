use anyhow::Result;
use bytesize::ByteSize;
use latchq_client::Word;
use latchq_client::api::{Queue, QueueSettings, Rate};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::output::{self, Consent, blockers, counted, finish_job, or_dash, say, span, table};
use crate::{Global, values};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the queues, with their counts and what blocks them
    List,
    /// Show a queue's counts, settings and consumers
    Show { queue: String },
    /// Change a queue's settings, and make it if need be; `none` clears a limit
    Set {
        queue: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Show the first waiting messages, and change nothing
    Peek {
        queue: String,
        /// How many
        #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Remove the waiting messages; running ones and dead letters stay
    Purge {
        queue: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Remove a queue that has no worker, with all its messages
    Delete {
        queue: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Settings {
    /// Failures before a message becomes a dead letter [at first: 25]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    /// The wait after the first failure, which then doubles [at first: 1s]
    #[arg(long, value_name = "D", value_parser = values::duration_ms)]
    backoff: Option<u64>,
    /// The longest such wait [at first: 10m]
    #[arg(long, value_name = "D", value_parser = values::duration_ms)]
    max_backoff: Option<u64>,
    /// The most messages running at once, across the cluster
    #[arg(long, value_name = "N", value_parser = values::limit(values::count::<u32>))]
    max_in_flight: Option<u32>,
    /// The most deliveries in a period, across the cluster
    #[arg(long, value_name = "N/s", value_parser = values::limit(values::rate))]
    rate: Option<Rate>,
    /// Refuse publishes past this many unfinished messages
    #[arg(long, value_name = "N", value_parser = values::limit(values::count::<u64>))]
    max_messages: Option<u64>,
    /// Refuse publishes past this size
    #[arg(long, value_name = "SIZE", value_parser = values::limit(values::size))]
    max_bytes: Option<u64>,
    /// Make a dead letter of a later message that waits this long
    #[arg(long, value_name = "D", value_parser = values::limit(values::duration_ms))]
    ttl: Option<u64>,
    /// How long dedup ids are remembered [at first: 2m]
    #[arg(long, value_name = "D", value_parser = values::duration_ms)]
    dedup_window: Option<u64>,
}

pub async fn run(global: &Global, command: Command) -> Result<()> {
    let client = global.client()?;
    match command {
        Command::List => {
            let queues = client.queues().await?;
            global.print(&queues, || output::queue_table(&queues))
        }
        Command::Show { queue } => show(global, &client.queue(&queue).await?),
        Command::Set { queue, settings } => {
            let settings = QueueSettings {
                max_attempts: settings.max_attempts,
                backoff_ms: settings.backoff,
                max_backoff_ms: settings.max_backoff,
                max_in_flight: settings.max_in_flight,
                rate: settings.rate,
                max_messages: settings.max_messages,
                max_bytes: settings.max_bytes,
                ttl_ms: settings.ttl,
                dedup_window_ms: settings.dedup_window,
            };
            show(global, &client.set_queue(&queue, settings).await?)
        }
        Command::Peek { queue, limit } => {
            let messages = client.peek(&queue, limit).await?;
            let rows = messages.iter().map(|message| {
                let [id, attempts, error, body] = output::stored_cells(message);
                [id, message.state().word(), attempts, error, body]
            });
            let json: Vec<_> = messages.iter().map(output::stored_json).collect();
            global.print(&json, || {
                table(
                    ["ID", "STATE", "ATTEMPTS", "LAST ERROR", "BODY"],
                    rows,
                    "No message is waiting.",
                )
            })
        }
        Command::Purge { queue, consent } => {
            consent.ask(format_args!(
                "Remove the {} in {queue}?",
                counted(waiting(&client.queue(&queue).await?), "waiting message")
            ))?;
            finish_job(global, client.purge_queue(&queue).await?, "purged", "message").await
        }
        Command::Delete { queue, consent } => {
            let now = client.queue(&queue).await?;
            consent.ask(format_args!(
                "Delete {queue}, with {} and {}?",
                counted(waiting(&now), "waiting message"),
                counted(now.dead, "dead letter")
            ))?;
            finish_job(
                global,
                client.delete_queue(&queue).await?,
                &format!("deleted {queue} with"),
                "message",
            )
            .await
        }
    }
}

fn waiting(queue: &Queue) -> u64 {
    queue.ready + queue.delayed + queue.behind_key
}

fn show(global: &Global, queue: &Queue) -> Result<()> {
    let counts = [
        ("ready", queue.ready.to_string()),
        ("in flight", queue.in_flight.to_string()),
        ("delayed", queue.delayed.to_string()),
        ("behind key", queue.behind_key.to_string()),
        ("dead", queue.dead.to_string()),
        ("oldest", or_dash(queue.oldest_age_ms.map(span))),
        ("size", ByteSize(queue.bytes).to_string()),
        ("published", queue.published.to_string()),
        ("done", queue.done.to_string()),
        ("blocked by", blockers(&queue.blocked_by)),
    ];
    let counts = counts.map(|(label, value)| [label.to_owned(), value]);
    let settings = setting_rows(queue.settings.unwrap_or_default());
    global.print(queue, || {
        table(["queue", &queue.name], counts.into_iter().chain(settings), "");
        for blocker in &queue.blocked_by {
            if let Some(hold) = &blocker.hold {
                say!(
                    "\n{} is held by {}",
                    output::target(&blocker.target),
                    output::hold(hold)
                );
            }
        }
        if !queue.consumers.is_empty() {
            let rows = queue.consumers.iter().map(|consumer| {
                [
                    consumer.name.clone(),
                    consumer.in_flight.to_string(),
                    output::excerpt(&consumer.workers.join(", ")),
                    blockers(&consumer.blocked_by),
                ]
            });
            say!("");
            table(["CONSUMER", "IN FLIGHT", "WORKERS", "BLOCKED BY"], rows, "");
        }
    })
}

/// One for each field of the API's message. The end of a field's name gives its unit.
fn setting_rows(settings: QueueSettings) -> Vec<[String; 2]> {
    let Value::Object(fields) = json!(settings) else {
        unreachable!("a message is an object");
    };
    let row = |(name, value): (String, Value)| {
        let shown = match (value.as_u64(), Rate::deserialize(&value)) {
            (Some(ms), _) if name.ends_with("_ms") => span(ms),
            (Some(bytes), _) if name.ends_with("_bytes") => ByteSize(bytes).to_string(),
            (_, Ok(rate)) => format!("{}/{}", rate.count, span(rate.per_ms)),
            _ if value.is_null() => "none".to_owned(),
            _ => value.to_string(),
        };
        [name.trim_end_matches("_ms").replace('_', " "), shown]
    };
    fields.into_iter().map(row).collect()
}
