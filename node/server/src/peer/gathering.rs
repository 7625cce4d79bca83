//! Holds back appends that nobody is waiting for, and sends them as one.
//!
//! A commit needs only a majority, and its news matters only to a follower that has clients. Whatever else is sent at
//! once costs every entry a round trip and an fsync that could have been shared. So it gathers for a moment. A follower
//! that turns out to be needed is sent everything at once again.

use std::time::Duration;

use openraft::EntryPayload;
use tokio::time::Instant;

use super::Append;

const HOLD: Duration = Duration::from_millis(3);
const HOLD_BYTES: usize = 512 * 1024;

pub(super) fn payload_bytes(append: &Append) -> usize {
    let bytes = |payload: &_| {
        if let EntryPayload::<latchq_store::Proposal, _>::Normal(proposal) = payload {
            proposal.0.len()
        } else {
            0
        }
    };
    append.entries.iter().map(|entry| bytes(&entry.payload)).sum()
}

pub(super) struct Gathering {
    held: Option<(Append, Instant)>,
    /// Whether the follower has calls or workers that wait for commits.
    pub has_clients: bool,
    /// Whether the others have been committing entries before it had them.
    is_spare: bool,
}

impl Gathering {
    /// The first append of a stream may be a probe, so it is never held.
    pub fn new() -> Gathering {
        Gathering {
            held: None,
            has_clients: true,
            is_spare: false,
        }
    }

    /// Appends come in the order of the log. `unanswered` is the first entry that is sent and not acknowledged.
    pub fn add(&mut self, mut append: Append, unanswered: Option<u64>) {
        self.is_spare |= unanswered.is_some() && append.leader_commit.map(|id| id.index) >= unanswered;
        match &mut self.held {
            Some((held, since)) => {
                if held.entries.is_empty() {
                    *since = Instant::now();
                }
                held.entries.append(&mut append.entries);
                held.leader_commit = append.leader_commit;
            }
            None => self.held = Some((append, Instant::now())),
        }
    }

    /// When what is held must go.
    pub fn due(&self) -> Option<Instant> {
        self.held.as_ref().map(|(_, since)| *since + HOLD)
    }

    /// What is held, unless it can wait.
    pub fn take(&mut self) -> Option<Append> {
        let ((held, _), is_due) = (self.held.as_ref()?, self.due()? <= Instant::now());
        if is_due
            && held
                .entries
                .first()
                .is_some_and(|first| Some(first.log_id) > held.leader_commit)
        {
            self.is_spare = false;
        }
        let can_wait = held.entries.is_empty() || (self.is_spare && payload_bytes(held) < HOLD_BYTES);
        self.held
            .take_if(|_| is_due || self.has_clients || !can_wait)
            .map(|(held, _)| held)
    }
}
