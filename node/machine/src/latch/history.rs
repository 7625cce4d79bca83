use latchq_limits as limits;
use serde::{Deserialize, Serialize};

use crate::{Machine, Target, Time};

/// One change to a latch. Events are numbered from 1 across all latches; the number is called a revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub at: Time,
    pub target: Target,
    pub kind: EventKind,
    pub hold: String,
    pub by: String,
    pub reason: String,
    /// Whether the latch was open afterwards.
    pub open: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum EventKind {
    Held,
    Released,
    Expired,
    Deleted,
}

impl Machine {
    /// The number of the latest event.
    pub fn revision(&self) -> u64 {
        self.totals.last_event
    }

    pub(super) fn record(&mut self, target: &Target, kind: EventKind, hold: &str, by: &str, reason: &str) {
        let open = kind != EventKind::Deleted && !self.is_closed(target);
        let (hold, by, reason) = (hold.to_owned(), by.to_owned(), reason.to_owned());
        self.totals.last_event += 1;
        self.history.insert(
            self.revision(),
            Event {
                at: self.now(),
                target: target.clone(),
                kind,
                hold,
                by,
                reason,
                open,
            },
        );
        if self.history.len() > limits::MAX_HISTORY_EVENTS {
            self.history
                .remove(&(self.revision() - limits::MAX_HISTORY_EVENTS as u64));
        }
    }

    /// The events after `revision`, or `None` if some of them are no longer kept.
    pub fn events_after(&self, revision: u64) -> Option<impl Iterator<Item = (u64, &Event)>> {
        let forgotten = self.revision() - self.history.len() as u64;
        (revision >= forgotten).then(|| self.history.from(revision.saturating_add(1)))
    }

    pub fn events_newest_first(&self) -> impl Iterator<Item = (u64, &Event)> {
        self.history.iter().rev()
    }
}
