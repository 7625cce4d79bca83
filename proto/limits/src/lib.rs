//! Every limit that a user can meet, in one place. `docs/limits.md` gives the same list with each status.
//!
//! Clients check these to fail early. Nodes check them again, because any gRPC client may call.

use std::ops::RangeInclusive;
use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The largest message body.
pub const MAX_BODY_BYTES: usize = 8 * MIB;
/// The most headers on one message.
pub const MAX_HEADERS: usize = 64;
/// The most bytes in one message's header names and values together.
pub const MAX_HEADER_BYTES: usize = 16 * KIB;
/// The longest key or dedup id.
pub const MAX_KEY_BYTES: usize = 512;
/// The longest name of a queue, topic, consumer, worker, latch, hold, header or node.
pub const MAX_NAME_BYTES: usize = 128;
/// The longest reason or owner of a hold, and the longest filter.
pub const MAX_REASON_BYTES: usize = 512;
/// How much of a handler's error is kept.
pub const MAX_ERROR_BYTES: usize = 1024;
/// The highest priority.
pub const MAX_PRIORITY: u8 = 9;
/// The priority of a message that names none.
pub const DEFAULT_PRIORITY: u8 = 4;
/// The longest delay, TTL, backoff, dedup window or hold timer.
pub const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 60 * 60);
/// The highest `max_attempts`.
pub const MAX_ATTEMPTS: u32 = 10_000;

/// The most messages in one publish request or batch, and the most follow-ups of one message.
pub const MAX_BATCH_MESSAGES: usize = 4096;
/// The largest encoded request: a largest message, with room to spare.
pub const MAX_REQUEST_BYTES: usize = MAX_BODY_BYTES + 2 * MIB;
/// The largest encoded request that carries no messages or outcomes.
pub const MAX_ADMIN_REQUEST_BYTES: usize = 256 * KIB;
/// The most messages, headers, outcomes and names in one request, together.
pub const MAX_REQUEST_ITEMS: usize = 400_000;
/// The longest that a `Receive` waits.
pub const MAX_RECEIVE_WAIT: Duration = Duration::from_secs(60);
/// About the most that a `Receive` returns, unless one message is larger. gRPC clients take 4 MiB by default.
pub const MAX_RECEIVE_BYTES: u64 = 2 * MIB as u64;
/// The most bytes in the follow-ups of one message, so that they fit in a request beside other outcomes.
pub const MAX_FOLLOW_UP_BYTES: usize = MAX_BODY_BYTES + 64 * KIB;
/// The longest reply of a resident process.
pub const MAX_REPLY_BYTES: u64 = 16 * MIB as u64;
/// The most batches that one producer may have unconfirmed.
pub const MAX_UNCONFIRMED_BATCHES: usize = 8;
/// The most bytes of publishes that one node holds unconfirmed. Further ones wait.
pub const MAX_ADMITTED_BYTES: usize = 32 * MIB;
/// The most connections on one port of a node. Further ones are closed.
pub const MAX_CONNECTIONS: usize = 16_384;
/// The most calls under way on one connection. Further ones wait.
pub const MAX_CONNECTION_CALLS: u32 = 4096;
/// The most bytes in one connection's unfinished requests and unread responses.
pub const MAX_CONNECTION_TRANSIT_BYTES: usize = 128 * MIB;
/// The same, for all of a node's connections. Past it, only those that hold little are served.
pub const MAX_TRANSIT_BYTES: usize = 256 * MIB;

/// The most queues in a cluster.
pub const MAX_QUEUES: usize = 100_000;
/// The most topics in a cluster.
pub const MAX_TOPICS: usize = 10_000;
/// The most queues subscribed to one topic.
pub const MAX_TOPIC_QUEUES: usize = 256;
/// The most bytes that one publish to a topic adds, across its queues.
pub const MAX_FAN_OUT_BYTES: usize = 256 * MIB;
/// The most workers registered at once.
pub const MAX_WORKERS: usize = 10_000;
/// The most subscriptions of one worker.
pub const MAX_SUBSCRIPTIONS: usize = 1024;
/// The most named latches that one subscription waits on.
pub const MAX_SUBSCRIPTION_LATCHES: usize = 32;
/// The shortest and longest lease.
pub const LEASE_RANGE: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(3600);
/// The highest `max` of a pool.
pub const MAX_POOL_SIZE: u32 = 16_384;
/// The most pool and consumer settings stored with `pool set`.
pub const MAX_POOL_OVERRIDES: usize = 10_000;
/// The most live deliveries of one subscription.
pub const MAX_WINDOW: u32 = 32_768;
/// The most bytes that one subscription prefetches.
pub const MAX_PREFETCH_BYTES: u64 = 32 * MIB as u64;

/// The most named latches in a cluster.
pub const MAX_NAMED_LATCHES: usize = 100_000;
/// The most holds on one latch, and so the most parties of a countdown.
pub const MAX_HOLDS: usize = 256;
/// The most targets of one pause or resume.
pub const MAX_TARGETS: usize = 256;
/// How many latch events the history keeps.
pub const MAX_HISTORY_EVENTS: usize = 20_000;
/// How many names of departed workers and consumers can still be paused.
pub const MAX_DEPARTED_NAMES: usize = 1000;
/// How long pauses report a lost worker.
pub const LOSS_REPORTED_FOR: Duration = Duration::from_secs(5 * 60);

/// How many producers are remembered. The one idle longest is forgotten first.
pub const MAX_PRODUCERS: usize = 20_000;
/// How long an idle producer is remembered.
pub const MAX_PRODUCER_IDLE: Duration = Duration::from_secs(3600);
/// How many request ids are remembered.
pub const MAX_REQUEST_IDS: usize = 100_000;
/// The most purges and redrives that are running, or ended in the last minute.
pub const MAX_JOBS: usize = 1000;
/// The most in-memory records before publishes are refused. A run of plain backlog is one record.
pub const MAX_RECORDS: usize = 20_000_000;
/// The most items in one page of a listing.
pub const MAX_PAGE_ITEMS: usize = 1000;

/// Checks a name. `what` says what it names, for the error.
pub fn check_name(what: &str, name: &str) -> Result<(), String> {
    if name.is_empty() {
        return Err(format!("the {what} name is empty"));
    }
    check_length(format_args!("the {what} name"), name.len(), MAX_NAME_BYTES)?;
    if name.starts_with('-') || !name.chars().all(is_name_char) {
        return Err(format!(
            "the {what} name {name:?} is not valid: use ASCII letters, digits and . _ - : @ / +, \
             and do not start with -"
        ));
    }
    Ok(())
}

/// Makes a valid name from text that the user did not choose as one, such as a login or a host name.
pub fn to_name(text: &str) -> String {
    let name: String = text
        .chars()
        .map(|c| if is_name_char(c) { c } else { '_' })
        .take(MAX_NAME_BYTES / 2)
        .collect();
    match name.trim_start_matches('-') {
        "" => "unknown".to_owned(),
        name => name.to_owned(),
    }
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-:@/+".contains(c)
}

/// The known name closest to a misspelt one, if any is close.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let tolerance = (name.len() / 3).clamp(1, 4);
    let distances = known
        .into_iter()
        .filter(|other| other.len().abs_diff(name.len()) <= tolerance)
        .map(|other| (strsim::osa_distance(name, other), other));
    distances
        .filter(|(distance, _)| *distance <= tolerance)
        .min()
        .map(|(_, other)| other)
}

/// Checks a size in bytes against its limit.
pub fn check_length(what: impl std::fmt::Display, bytes: usize, limit: usize) -> Result<(), String> {
    if bytes > limit {
        Err(format!("{what} is {bytes} bytes; the limit is {limit}"))
    } else {
        Ok(())
    }
}

/// Checks a count against its limit.
pub fn check_count(what: &str, count: usize, limit: usize) -> Result<(), String> {
    if count > limit {
        Err(format!("{count} {what} are too many; the limit is {limit}"))
    } else {
        Ok(())
    }
}

/// Checks the number of messages in a batch, or of follow-ups, against [`MAX_BATCH_MESSAGES`].
pub fn check_batch(messages: usize) -> Result<(), String> {
    check_count("messages in one batch", messages, MAX_BATCH_MESSAGES)
}

/// Checks a duration against [`MAX_DURATION`].
pub fn check_duration(what: &str, duration: Duration) -> Result<(), String> {
    if duration > MAX_DURATION {
        Err(format!("the {what} is longer than the limit of 366 days"))
    } else {
        Ok(())
    }
}

/// Checks the bounds of a pool, or of one handler in it.
pub fn check_pool(min: u32, max: u32) -> Result<(), String> {
    if !(1..=MAX_POOL_SIZE).contains(&max) {
        return Err(format!("max is {max}; it must be from 1 to {MAX_POOL_SIZE}"));
    }
    if min > max {
        Err(format!("min ({min}) is above max ({max})"))
    } else {
        Ok(())
    }
}

/// Checks a worker's lease against [`LEASE_RANGE`].
pub fn check_lease(lease: Duration) -> Result<(), String> {
    if LEASE_RANGE.contains(&lease) {
        Ok(())
    } else {
        Err(format!("the lease is {lease:?}; it must be from 1s to 1h"))
    }
}

/// The end of a handler's error, cut to [`MAX_ERROR_BYTES`]. The end is where a traceback names the cause.
pub fn clip_error(error: &str) -> &str {
    &error[error.ceil_char_boundary(error.len().saturating_sub(MAX_ERROR_BYTES))..]
}
