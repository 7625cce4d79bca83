use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use indicatif::{ProgressBar, ProgressStyle};
use latchq_client::{Client, Destination, Error, Message, Receipt};
use latchq_limits as limits;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::exit::usage;
use crate::output::{advise, counted, say};
use crate::signals::Interrupts;
use crate::{Global, lines, values};

/// How many of the reader's batches may be unconfirmed.
const UNCONFIRMED_BATCHES: usize = 64;

#[derive(clap::Args)]
#[command(override_usage = "latchq publish (QUEUE | --topic T) [BODY | --file F | --lines F] [OPTIONS]")]
pub struct Arguments {
    /// The queue, which is made if need be
    queue: Option<String>,
    /// The message's body; - reads it from stdin
    body: Option<String>,
    /// Publish to every queue that is subscribed to this topic
    #[arg(long, value_name = "T")]
    topic: Option<String>,
    /// Publish this file as one message; - is stdin
    #[arg(long, value_name = "F", conflicts_with = "lines")]
    file: Option<PathBuf>,
    /// Publish a message for each line of this file that is not blank; - is stdin
    #[arg(long, value_name = "F")]
    lines: Option<PathBuf>,
    /// Messages with one key run one at a time, in order
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// Drop the message if this id was seen lately; with --lines, each line's id is ID:LINE
    #[arg(long, value_name = "ID")]
    dedup_id: Option<String>,
    /// Add a header; may be repeated
    #[arg(long = "header", value_name = "K=V", value_parser = values::header)]
    headers: Vec<(String, String)>,
    /// Wait this long before the first delivery
    #[arg(long, value_name = "D", value_parser = values::duration)]
    delay: Option<Duration>,
    /// Make it a dead letter if it waits this long
    #[arg(long, value_name = "D", value_parser = values::limit(values::duration))]
    ttl: Option<Duration>,
    /// Higher goes first [default: 4]
    #[arg(long, value_name = "0..9", value_parser = clap::value_parser!(u8).range(..=i64::from(limits::MAX_PRIORITY)))]
    priority: Option<u8>,
}

pub async fn run(global: &Global, arguments: Arguments) -> Result<()> {
    let (to, body) = match (&arguments.topic, &arguments.queue, &arguments.body) {
        (None, Some(queue), body) => (Destination::Queue(queue), body),
        (Some(topic), body, None) => (Destination::Topic(topic), body),
        _ => return Err(usage("name either a QUEUE or a --topic")),
    };
    let mut message = arguments
        .headers
        .iter()
        .fold(Message::default(), |message, (name, value)| message.header(name, value));
    message = message
        .key(arguments.key.clone().unwrap_or_default())
        .delay(arguments.delay.unwrap_or_default())
        .ttl(arguments.ttl.unwrap_or_default());
    message = arguments.priority.into_iter().fold(message, Message::priority);
    let (client, dedup_id) = (global.client()?, arguments.dedup_id.as_deref());

    let body = match (body.as_deref(), &arguments.file, &arguments.lines) {
        (Some("-"), None, None) => read_body(Path::new("-"))?,
        (Some(body), None, None) => body.into(),
        (None, Some(file), None) => read_body(file)?,
        (None, None, Some(file)) => return publish_lines(global, &client, to, file, message, dedup_id).await,
        _ => return Err(usage("give one of BODY, --file and --lines; - stands for stdin")),
    };
    let receipt = client
        .publish(to, message.body(body).dedup_id(dedup_id.unwrap_or_default()))
        .await?;
    note_new_queue(to, &receipt);
    global.print(
        &json!({ "id": receipt.id, "duplicate": receipt.duplicate, "created": receipt.created_queue }),
        || {
            say!(
                "{} message {}",
                if receipt.duplicate { "duplicate of" } else { "published" },
                receipt.id
            );
        },
    )
}

fn note_new_queue(to: Destination<'_>, receipt: &Receipt) {
    if let (Destination::Queue(queue), true) = (to, receipt.created_queue) {
        advise!("created queue {queue}");
    }
}

/// The input, and its size if that is known.
fn open(path: &Path) -> Result<(Box<dyn Read + Send>, Option<u64>)> {
    if path == "-" {
        return Ok((Box::new(std::io::stdin()), None));
    }
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "{} is a directory", path.display());
    Ok((Box::new(file), metadata.is_file().then_some(metadata.len())))
}

fn read_body(path: &Path) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    open(path)?
        .0
        .take(limits::MAX_BODY_BYTES as u64 + 1)
        .read_to_end(&mut body)?;
    ensure!(
        body.len() <= limits::MAX_BODY_BYTES,
        "the body is larger than the limit of 8 MiB; for a message per line, use --lines"
    );
    Ok(body)
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Confirmed,
    Unknown,
    NotPublished,
}

/// What became of the lines that were sent.
#[derive(Default)]
struct Tally {
    stretches: Vec<(Fate, RangeInclusive<u64>)>,
    published: u64,
    duplicates: u64,
    first_error: Option<anyhow::Error>,
}

impl Tally {
    fn add(&mut self, line: u64, result: Result<Receipt, Error>) {
        let fate = match &result {
            Ok(_) => Fate::Confirmed,
            Err(Error::OutcomeUnknown(_)) => Fate::Unknown,
            Err(_) => Fate::NotPublished,
        };
        match self.stretches.last_mut() {
            Some((last, lines)) if *last == fate => *lines = *lines.start()..=line,
            _ => self.stretches.push((fate, line..=line)),
        }
        match result {
            Ok(Receipt { duplicate: true, .. }) => self.duplicates += 1,
            Ok(_) => self.published += 1,
            Err(error) => {
                _ = self
                    .first_error
                    .get_or_insert_with(|| anyhow::Error::new(error).context(format!("line {line}")))
            }
        }
    }

    fn lines(&self, wanted: Fate) -> Vec<[u64; 2]> {
        self.stretches
            .iter()
            .filter(|(fate, _)| *fate == wanted)
            .map(|(_, lines)| [*lines.start(), *lines.end()])
            .collect()
    }

    fn describe(&self, fate: Fate) -> Option<String> {
        let stretches: Vec<_> = self
            .lines(fate)
            .iter()
            .map(|[first, last]| format!("{first}-{last}"))
            .collect();
        (!stretches.is_empty()).then(|| stretches.join(", "))
    }
}

async fn publish_lines(
    global: &Global,
    client: &Client,
    to: Destination<'_>,
    path: &Path,
    template: Message,
    dedup_id: Option<&str>,
) -> Result<()> {
    let (source, size) = open(path)?;
    let style = if size.is_some() {
        "{bar:30} {percent}% {msg}"
    } else {
        "{spinner} {msg}"
    };
    let progress = ProgressBar::new(size.unwrap_or(0)).with_style(ProgressStyle::with_template(style)?);
    let (mut batches, mut interrupts) = (lines::read(progress.wrap_read(source)), Interrupts::catch()?);
    let (sent, mut unconfirmed) = mpsc::channel(UNCONFIRMED_BATCHES);
    let (failed, mut tally) = (CancellationToken::new(), Tally::default());

    let sending = async {
        let sent = sent;
        while let Some(batch) = interrupts
            .unless(failed.run_until_cancelled(batches.recv()).map(anyhow::Ok))
            .await?
            .flatten()
        {
            let mut confirmations = Vec::new();
            for line in batch? {
                let message = template
                    .clone()
                    .body(line.text)
                    .dedup_id(dedup_id.map(|id| format!("{id}:{}", line.number)).unwrap_or_default());
                confirmations.push((line.number, client.send(to, message).await));
                if failed.is_cancelled() {
                    break;
                }
            }
            let _ = sent.send(confirmations).await;
        }
        anyhow::Ok(())
    };
    let confirming = async {
        while let Some(confirmations) = unconfirmed.recv().await {
            for (line, sent) in confirmations {
                let result = async { sent?.await }.await;
                match &result {
                    Ok(receipt) if receipt.created_queue => progress.suspend(|| note_new_queue(to, receipt)),
                    Ok(_) => {}
                    Err(_) => failed.cancel(),
                }
                tally.add(line, result);
            }
            progress.set_message(format!(
                "{} confirmed",
                counted(tally.published + tally.duplicates, "line")
            ));
        }
    };
    let (read, ()) = tokio::join!(sending, confirming);
    progress.finish_and_clear();

    let (confirmed, unknown) = (tally.lines(Fate::Confirmed), tally.lines(Fate::Unknown));
    let summary = json!({
        "published": tally.published,
        "duplicates": tally.duplicates,
        "confirmed_lines": confirmed,
        "unknown_lines": unknown,
    });
    global.print(&summary, || {
        let duplicates = if tally.duplicates > 0 {
            format!(", and dropped {}", counted(tally.duplicates, "duplicate"))
        } else {
            String::new()
        };
        say!("published {}{duplicates}", counted(tally.published, "message"));
    })?;
    let Some(error) = tally.first_error.take().or(read.err()) else {
        return Ok(());
    };
    advise!(
        "confirmed lines: {}",
        tally.describe(Fate::Confirmed).as_deref().unwrap_or("none")
    );
    if let Some(unknown) = tally.describe(Fate::Unknown) {
        advise!("lines that may or may not be published: {unknown}");
    }
    advise!(
        "no other line was published{}",
        if dedup_id.is_some() {
            "; a rerun within the queue's dedup window repeats none"
        } else {
            ""
        }
    );
    Err(error)
}
