use minicbor::{Decode, Encode};

use crate::{Machine, Revision, Target, Time};

/// One change to a latch. Events are numbered from 1 across all latches; the number is called a revision.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Event {
    #[n(0)]
    pub at: Time,
    #[n(1)]
    pub target: Target,
    #[n(2)]
    pub kind: EventKind,
    #[n(3)]
    pub hold: String,
    #[n(4)]
    pub by: String,
    #[n(5)]
    pub reason: String,
    /// Whether the latch was open afterwards.
    #[n(6)]
    pub open: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[cbor(index_only)]
pub enum EventKind {
    #[n(0)]
    Held,
    #[n(1)]
    Released,
    #[n(2)]
    Expired,
    #[n(3)]
    Deleted,
}

impl Machine {
    /// The number of the latest event.
    pub fn revision(&self) -> Revision {
        self.totals.last_event
    }

    pub(super) fn record(&mut self, target: &Target, kind: EventKind, hold: &str, by: &str, reason: &str) {
        let event = Event {
            at: self.now(),
            target: target.clone(),
            kind,
            hold: hold.to_owned(),
            by: by.to_owned(),
            reason: reason.to_owned(),
            open: kind != EventKind::Deleted && !self.is_closed(target),
        };
        self.totals.last_event += 1;
        self.history.insert(self.revision(), event);
        while self.history.len() > self.limits().history_events {
            let oldest = self.last_forgotten_event() + 1;
            self.history.remove(&oldest).expect("the history has no gaps");
        }
    }

    fn last_forgotten_event(&self) -> Revision {
        self.revision() - self.history.len() as u64
    }

    /// The events after `revision`, or `None` if some of them are no longer kept.
    pub fn events_after(&self, revision: Revision) -> Option<impl Iterator<Item = (Revision, &Event)>> {
        let are_all_kept = revision >= self.last_forgotten_event();
        are_all_kept.then(|| self.history.from(revision.saturating_add(1)))
    }

    pub fn events_newest_first(&self) -> impl Iterator<Item = (Revision, &Event)> {
        self.history.iter().rev()
    }
}
