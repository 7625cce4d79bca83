use anyhow::Result;
use latchq_client::api::{DeadFilter, Rate};
use latchq_client::{Client, Word};

use crate::output::{self, Consent, advise, counted, finish_job, moment, or_dash, table};
use crate::{Global, values};

const LISTED_BY_DEFAULT: u64 = 100;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count a queue's dead letters by reason and error
    Summary { queue: String },
    /// List dead letters, 100 unless --limit says otherwise
    List {
        #[command(flatten)]
        which: Which,
        /// Go on after this id
        #[arg(long, value_name = "ID", default_value_t = 0)]
        after: u64,
    },
    /// Make dead letters ready again, with their attempts and TTL reset
    Redrive {
        #[command(flatten)]
        which: Which,
        /// How fast; by default all at once
        #[arg(long, value_name = "N/s", value_parser = values::rate)]
        rate: Option<Rate>,
    },
    /// Remove dead letters for good
    Purge {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Which {
    queue: String,
    /// Only this message
    #[arg(long)]
    id: Option<u64>,
    /// Only those with this text in their error or reason
    #[arg(long = "match", value_name = "TEXT")]
    text: Option<String>,
    /// Only those that died in the last D
    #[arg(long, value_name = "D", value_parser = values::duration_ms)]
    since: Option<u64>,
    /// At most this many, lowest id first
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
}

impl Which {
    fn filter(&self) -> DeadFilter {
        DeadFilter {
            id: self.id,
            text: self.text.clone(),
            within_ms: self.since,
            limit: self.limit,
            ..Default::default()
        }
    }
}

pub async fn run(global: &Global, command: Command) -> Result<()> {
    let client = global.client()?;
    match command {
        Command::Summary { queue } => {
            let groups = client.dead_summary(&queue).await?;
            let rows = groups.iter().map(|group| {
                [
                    group.count.to_string(),
                    group.reason().word(),
                    or_dash(group.error.lines().next()),
                ]
            });
            global.print(&groups, || {
                table(["COUNT", "REASON", "ERROR"], rows, "There are no dead letters.")
            })
        }
        Command::List { which, after } => list(global, &client, &which, after).await,
        Command::Redrive { which, rate } => {
            let job = client.redrive(&which.queue, which.filter(), rate).await?;
            finish_job(global, job, "redrove", "dead letter").await
        }
        Command::Purge { which, consent } => {
            let dead = counted(client.queue(&which.queue).await?.dead, "dead letter");
            let share = if which.filter() == DeadFilter::default() {
                "all"
            } else {
                "those that match, of the"
            };
            consent.ask(format_args!("Remove {share} {dead} in {}?", which.queue))?;
            let job = client.purge_dead(&which.queue, which.filter()).await?;
            finish_job(global, job, "purged", "dead letter").await
        }
    }
}

async fn list(global: &Global, client: &Client, which: &Which, after: u64) -> Result<()> {
    let limit = which.limit.unwrap_or(LISTED_BY_DEFAULT);
    let mut letters = Vec::new();
    let mut next = Some(after);
    while let Some(after) = next
        && (letters.len() as u64) < limit
    {
        let filter = DeadFilter {
            limit: Some(limit - letters.len() as u64),
            ..which.filter()
        };
        let page = client.dead_letters(&which.queue, filter, after).await?;
        letters.extend(page.messages);
        next = page.next_after_id;
    }
    let rows = letters.iter().map(|letter| {
        let [id, attempts, error, body] = output::stored_cells(letter);
        [
            id,
            moment(letter.since_unix_ms),
            letter.reason().word(),
            attempts,
            error,
            body,
        ]
    });
    let json: Vec<_> = letters.iter().map(output::stored_json).collect();
    global.print(&json, || {
        table(
            ["ID", "DIED", "REASON", "ATTEMPTS", "ERROR", "BODY"],
            rows,
            "No dead letter matches.",
        )
    })?;
    if let Some(after) = next {
        advise!("There may be more: add --after {after}, or raise --limit.");
    }
    Ok(())
}
