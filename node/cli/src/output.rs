//! What the commands print: data on stdout, and progress and advice on stderr.

use std::io::{IsTerminal, Write};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use comfy_table::{Table, presets};
use latchq_client::Word;
use latchq_client::api::*;
use serde_json::{Value, json};

use crate::exit::usage;

/// How much of a body or an error a table shows.
const CELL_CHARS: usize = 60;

/// Prints a line of data. If nobody reads it any more, the process ends as SIGPIPE would have ended it.
macro_rules! say {
    ($($text:tt)*) => {
        if std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($text)*))).is_err() {
            std::process::exit(141);
        }
    };
}

macro_rules! advise {
    ($($text:tt)*) => {
        _ = std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("{}\n", format_args!($($text)*)))
    };
}
pub(crate) use {advise, say};

impl crate::Global {
    /// Prints `data` as JSON if that was asked for, and otherwise runs `for_people`.
    pub fn print(&self, data: &impl serde::Serialize, for_people: impl FnOnce()) -> anyhow::Result<()> {
        if self.json {
            say!("{}", serde_json::to_string_pretty(data)?);
        } else {
            for_people();
        }
        Ok(())
    }
}

/// Text from users, with whatever a terminal would act on written out as escapes.
pub fn plain(text: &str) -> String {
    let acts = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().flat_map(|c| if acts(c) { c.escape_default().collect() } else { vec![c] }).collect()
}

pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(CELL_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Prints the rows under a header, or `if_empty` as advice.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>, if_empty: &str) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    if table.is_empty() { advise!("{if_empty}") } else { say!("{}", table.trim_fmt()) }
}

/// To its two largest units.
pub fn span(ms: u64) -> String {
    let text =
        humantime::format_duration(Duration::from_millis(if ms < 10_000 { ms } else { ms / 1000 * 1000 })).to_string();
    text.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

pub fn moment(unix_ms: u64) -> String {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_millis(unix_ms)).to_string()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

pub fn target(target: &Option<Target>) -> String {
    or_dash(target.as_ref())
}

/// A target as `pause` and `resume` take it. Names need no quoting.
pub fn target_flags(target: &Target) -> String {
    match target.kind() {
        TargetKind::Queue => target.name.clone(),
        TargetKind::Cluster => "--cluster".to_owned(),
        kind => format!("--{} {}", kind.word(), target.name),
    }
}

pub fn hold(hold: &Hold) -> String {
    let reason = if hold.reason.is_empty() { String::new() } else { format!(": {}", hold.reason) };
    let until = hold.expires_unix_ms.map(|at| format!(", until {}", moment(at))).unwrap_or_default();
    plain(&format!("{} (by {} since {}{until}{reason})", hold.name, hold.owner, moment(hold.since_unix_ms)))
}

pub fn latch_state(latch: &Latch) {
    if latch.open {
        say!("{} is open", target(&latch.target));
    } else {
        say!("{} is closed by:", target(&latch.target));
        latch.holds.iter().for_each(|each| say!("  {}", hold(each)));
    }
}

pub fn blockers(blockers: &[Blocker]) -> String {
    let each = blockers.iter().map(|blocker| match &blocker.hold {
        Some(hold) => format!("hold {} on {}", hold.name, target(&blocker.target)),
        None => blocker.kind().word().replace('_', " "),
    });
    or_dash((!blockers.is_empty()).then(|| each.collect::<Vec<_>>().join(", ")))
}

pub fn queue_table(queues: &[Queue]) {
    let rows = queues.iter().map(|queue| {
        let [ready, in_flight, delayed, behind_key, dead] =
            [queue.ready, queue.in_flight, queue.delayed, queue.behind_key, queue.dead].map(|count| count.to_string());
        [
            queue.name.clone(),
            ready,
            in_flight,
            delayed,
            behind_key,
            dead,
            or_dash(queue.oldest_age_ms.map(span)),
            blockers(&queue.blocked_by),
        ]
    });
    let header = ["QUEUE", "READY", "IN FLIGHT", "DELAYED", "BEHIND KEY", "DEAD", "OLDEST", "BLOCKED BY"];
    table(header, rows, "No queues yet. `latchq publish QUEUE BODY` makes one.");
}

/// `body`, or `body_base64` if it is not UTF-8.
pub fn body_json(body: &[u8]) -> (&'static str, Value) {
    match str::from_utf8(body) {
        Ok(text) => ("body", text.into()),
        Err(_) => ("body_base64", BASE64_STANDARD.encode(body).into()),
    }
}

pub fn stored_json(stored: &StoredMessage) -> Value {
    let message = stored.message.clone().unwrap_or_default();
    let (body_key, body) = body_json(&message.body);
    json!({
        "id": stored.id,
        body_key: body,
        "key": Some(message.key).filter(|key| !key.is_empty()),
        "headers": message.headers,
        "priority": message.priority.unwrap_or(latchq_limits::DEFAULT_PRIORITY.into()),
        "state": stored.state().word(),
        "attempts": stored.attempts,
        "losses": stored.losses,
        "since_unix_ms": stored.since_unix_ms,
        "reason": (stored.state() == MessageState::Dead).then(|| stored.reason().word()),
        "error": stored.error,
    })
}

/// The id, the attempts, the last line of the error, and the start of the body.
pub fn stored_cells(stored: &StoredMessage) -> [String; 4] {
    let body =
        stored.message.as_ref().map_or(&[][..], |message| &message.body[..message.body.len().min(5 * CELL_CHARS)]);
    let error = or_dash(stored.error.lines().last().map(excerpt));
    [stored.id.to_string(), stored.attempts.to_string(), error, excerpt(&String::from_utf8_lossy(body))]
}

/// The `--yes` of a destructive command.
#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    pub fn ask(&self, question: std::fmt::Arguments<'_>) -> anyhow::Result<()> {
        if self.yes {
            return Ok(());
        }
        if !std::io::stdin().is_terminal() {
            return Err(usage(format_args!("{question} There is no terminal to ask on; add --yes")));
        }
        write!(std::io::stderr(), "{question} [y/N] ")?;
        let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
        anyhow::ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "cancelled; nothing changed");
        Ok(())
    }
}

pub fn byte_progress(total: u64) -> anyhow::Result<indicatif::ProgressBar> {
    let style = indicatif::ProgressStyle::with_template("{bar:30} {bytes} of {total_bytes}, {eta} left")?;
    Ok(indicatif::ProgressBar::new(total).with_style(style).with_finish(indicatif::ProgressFinish::AndClear))
}

/// Waits for a purge or a redrive, and reports its count with the verb `done`.
pub async fn finish_job(global: &crate::Global, job: latchq_client::Job, done: &str, noun: &str) -> anyhow::Result<()> {
    let spinner = indicatif::ProgressBar::new_spinner();
    let finished = job
        .finish(|messages| spinner.set_message(format!("{done} {messages} so far; it goes on if you stop waiting")))
        .await;
    spinner.finish_and_clear();
    let messages = finished?;
    global.print(&json!({ "messages": messages }), || say!("{done} {}", counted(messages, noun)))
}
