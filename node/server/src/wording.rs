//! How figures and names are written for people, by the doctor and the CLI alike.

use std::time::{Duration, SystemTime};

use latchq_proto::Word;
use latchq_proto::v1::{Target, TargetKind};

/// To its two largest units.
pub fn span(ms: u64) -> String {
    let text =
        humantime::format_duration(Duration::from_millis(if ms < 10_000 { ms } else { ms / 1000 * 1000 })).to_string();
    text.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// In UTC, to the second.
pub fn moment(unix_ms: u64) -> String {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_millis(unix_ms)).to_string()
}

/// As in `1 message` and `2,000 messages`.
pub fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        indicatif::HumanCount(count),
        if count == 1 { "" } else { "s" }
    )
}

/// A target as `pause` and `resume` take it. Names need no quoting.
pub fn target_flags(target: &Target) -> String {
    match target.kind() {
        TargetKind::Queue => target.name.clone(),
        TargetKind::Cluster => "--cluster".to_owned(),
        kind => format!("--{} {}", kind.word(), target.name),
    }
}
