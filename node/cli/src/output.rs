//! What the commands print: data on stdout, and progress and advice on stderr.

mod consent;
mod views;

use comfy_table::{Table, presets};
pub use consent::Consent;
pub use latchq_node::wording::{counted, moment, span, target_flags};
use serde_json::json;
pub use views::*;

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

/// Prints a line of progress or advice on stderr. If nobody reads it, the command goes on.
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
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let changes_direction = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || changes_direction {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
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
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    if table.is_empty() {
        advise!("{if_empty}")
    } else {
        say!("{}", table.trim_fmt())
    }
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

pub fn byte_progress(total: u64) -> anyhow::Result<indicatif::ProgressBar> {
    let style = indicatif::ProgressStyle::with_template("{bar:30} {bytes} of {total_bytes}, {eta} left")?;
    Ok(indicatif::ProgressBar::new(total)
        .with_style(style)
        .with_finish(indicatif::ProgressFinish::AndClear))
}

/// Waits for a purge or a redrive, and reports its count with the verb `done`.
pub async fn finish_job(global: &crate::Global, job: latchq_client::Job, done: &str, noun: &str) -> anyhow::Result<()> {
    let spinner = indicatif::ProgressBar::new_spinner();
    let finished = job
        .finish(|messages| spinner.set_message(format!("{done} {messages} so far; it goes on if you stop waiting")))
        .await;
    spinner.finish_and_clear();
    let messages = finished?;
    global.print(&json!({ "messages": messages }), || {
        say!("{done} {}", counted(messages, noun))
    })
}
