use std::fs::File;
use std::io::Read;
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

impl Arguments {
    /// A message with everything that the flags say, but for its body and its dedup id.
    fn template(&self) -> Message {
        let mut message = Message::default();
        for (name, value) in &self.headers {
            message = message.header(name, value);
        }
        message = message
            .key(self.key.clone().unwrap_or_default())
            .delay(self.delay.unwrap_or_default())
            .ttl(self.ttl.unwrap_or_default());
        if let Some(priority) = self.priority {
            message = message.priority(priority);
        }
        message
    }
}

pub async fn run(global: &Global, arguments: Arguments) -> Result<()> {
    // With --topic there is no QUEUE, so the first word, which clap takes for the queue, is the body.
    let (to, body) = match (&arguments.topic, &arguments.queue, &arguments.body) {
        (None, Some(queue), body) => (Destination::Queue(queue), body),
        (Some(topic), body, None) => (Destination::Topic(topic), body),
        _ => return Err(usage("name either a QUEUE or a --topic")),
    };
    let message = arguments.template();
    let client = global.client()?;
    let dedup_id = arguments.dedup_id.as_deref();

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
    let report = json!({ "id": receipt.id, "duplicate": receipt.duplicate, "created": receipt.created_queue });
    let verb = if receipt.duplicate { "duplicate of" } else { "published" };
    global.print(&report, || say!("{verb} message {}", receipt.id))
}

fn note_new_queue(to: Destination<'_>, receipt: &Receipt) {
    if receipt.created_queue
        && let Destination::Queue(queue) = to
    {
        advise!("created queue {queue}");
    }
}

struct Input {
    reader: Box<dyn Read + Send>,
    /// Only a regular file's is known.
    size: Option<u64>,
}

fn open(path: &Path) -> Result<Input> {
    if path == "-" {
        return Ok(Input {
            reader: Box::new(std::io::stdin()),
            size: None,
        });
    }
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "{} is a directory", path.display());
    Ok(Input {
        reader: Box::new(file),
        size: metadata.is_file().then_some(metadata.len()),
    })
}

fn read_body(path: &Path) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    open(path)?
        .reader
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

/// Consecutive lines that met the same fate.
struct Stretch {
    fate: Fate,
    first: u64,
    last: u64,
}

/// What became of the lines that were sent.
#[derive(Default)]
struct Tally {
    stretches: Vec<Stretch>,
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
            Some(stretch) if stretch.fate == fate => stretch.last = line,
            _ => self.stretches.push(Stretch {
                fate,
                first: line,
                last: line,
            }),
        }
        match result {
            Ok(Receipt { duplicate: true, .. }) => self.duplicates += 1,
            Ok(_) => self.published += 1,
            Err(error) if self.first_error.is_none() => {
                self.first_error = Some(anyhow::Error::new(error).context(format!("line {line}")));
            }
            Err(_) => {}
        }
    }

    /// The first and last line of each stretch with this fate.
    fn lines(&self, wanted: Fate) -> Vec<[u64; 2]> {
        self.stretches
            .iter()
            .filter(|stretch| stretch.fate == wanted)
            .map(|stretch| [stretch.first, stretch.last])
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

/// Sends lines while it waits for the confirmations of earlier ones. The first failure stops the sending.
async fn publish_lines(
    global: &Global,
    client: &Client,
    to: Destination<'_>,
    path: &Path,
    template: Message,
    dedup_id: Option<&str>,
) -> Result<()> {
    let Input { reader, size } = open(path)?;
    let style = if size.is_some() {
        "{bar:30} {percent}% {msg}"
    } else {
        "{spinner} {msg}"
    };
    let progress = ProgressBar::new(size.unwrap_or(0)).with_style(ProgressStyle::with_template(style)?);
    let mut batches = lines::read(progress.wrap_read(reader));
    let mut interrupts = Interrupts::catch()?;
    let (sent, mut unconfirmed) = mpsc::channel(UNCONFIRMED_BATCHES);
    let failed = CancellationToken::new();
    let mut tally = Tally::default();

    let sending = async {
        // Owning the sender closes the channel when this block ends, which lets `confirming` end too.
        let sent = sent;
        loop {
            let next_batch = failed.run_until_cancelled(batches.recv()).map(anyhow::Ok);
            // There is none once a line has failed, or the input has ended.
            let Some(batch) = interrupts.unless(next_batch).await?.flatten() else {
                break;
            };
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

    report_lines(global, tally, read, dedup_id.is_some())
}

/// Prints the counts. After a failure, of a publish or of the `read`, it also says which lines were published.
fn report_lines(global: &Global, mut tally: Tally, read: Result<()>, has_dedup_id: bool) -> Result<()> {
    let summary = json!({
        "published": tally.published,
        "duplicates": tally.duplicates,
        "confirmed_lines": tally.lines(Fate::Confirmed),
        "unknown_lines": tally.lines(Fate::Unknown),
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
        if has_dedup_id {
            "; a rerun within the queue's dedup window repeats none"
        } else {
            ""
        }
    );
    Err(error)
}
