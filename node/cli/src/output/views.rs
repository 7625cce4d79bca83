//! The API's latches, queues and messages, as more than one command shows them.

use base64::prelude::{BASE64_STANDARD, Engine};
use latchq_client::Word;
use latchq_client::api::{Blocker, Hold, Latch, MessageState, Queue, StoredMessage, Target};
use serde_json::{Value, json};

use super::{CELL_CHARS, excerpt, moment, or_dash, plain, say, span, table};

pub fn target(target: &Option<Target>) -> String {
    or_dash(target.as_ref())
}

pub fn hold(hold: &Hold) -> String {
    let reason = if hold.reason.is_empty() {
        String::new()
    } else {
        format!(": {}", hold.reason)
    };
    let until = hold
        .expires_unix_ms
        .map(|at| format!(", until {}", moment(at)))
        .unwrap_or_default();
    plain(&format!(
        "{} (by {} since {}{until}{reason})",
        hold.name,
        hold.owner,
        moment(hold.since_unix_ms)
    ))
}

pub fn latch_state(latch: &Latch) {
    if latch.open {
        say!("{} is open", target(&latch.target));
    } else {
        say!("{} is closed by:", target(&latch.target));
        for each in &latch.holds {
            say!("  {}", hold(each));
        }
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
        [
            queue.name.clone(),
            queue.ready.to_string(),
            queue.in_flight.to_string(),
            queue.delayed.to_string(),
            queue.behind_key.to_string(),
            queue.dead.to_string(),
            or_dash(queue.oldest_age_ms.map(span)),
            blockers(&queue.blocked_by),
        ]
    });
    let header = [
        "QUEUE",
        "READY",
        "IN FLIGHT",
        "DELAYED",
        "BEHIND KEY",
        "DEAD",
        "OLDEST",
        "BLOCKED BY",
    ];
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
    let body = stored.message.as_ref().map_or(&[][..], |message| {
        &message.body[..message.body.len().min(5 * CELL_CHARS)]
    });
    let error = or_dash(stored.error.lines().last().map(excerpt));
    [
        stored.id.to_string(),
        stored.attempts.to_string(),
        error,
        excerpt(&String::from_utf8_lossy(body)),
    ]
}
