//! Holds back appends that nobody is waiting for, and sends them as one.
//!
//! A commit needs only a majority, and its news matters only to a follower that has clients. Whatever else is sent at
//! once costs every entry a round trip and an fsync that could have been shared. So it gathers for a moment. A follower
//! that turns out to be needed is sent everything at once again.

use std::time::Duration;

use latchq_store::Types;
use openraft::EntryPayload;
use tokio::time::Instant;

pub(super) type AppendRequest = openraft::raft::AppendEntriesRequest<Types>;

const HOLD: Duration = Duration::from_millis(3);
const HOLD_BYTES: usize = 512 * 1024;

pub(super) fn payload_bytes(append: &AppendRequest) -> usize {
    let sizes = append.entries.iter().map(|entry| match &entry.payload {
        EntryPayload::Normal(proposal) => proposal.0.len(),
        EntryPayload::Blank | EntryPayload::Membership(_) => 0,
    });
    sizes.sum()
}

pub(super) struct Gathering {
    held: Option<Held>,
    /// Whether the follower has calls or workers that wait for commits.
    pub has_clients: bool,
    /// Whether the others have been committing entries before it had them.
    is_spare: bool,
}

struct Held {
    append: AppendRequest,
    due: Instant,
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

    /// Appends come in the order of the log. `first_unanswered` is the first entry that is sent and not acknowledged.
    pub fn add(&mut self, mut append: AppendRequest, first_unanswered: Option<u64>) {
        if let Some(unanswered) = first_unanswered
            && let Some(committed) = append.leader_commit
            && committed.index >= unanswered
        {
            self.is_spare = true;
        }
        let due = Instant::now() + HOLD;
        let Some(held) = &mut self.held else {
            self.held = Some(Held { append, due });
            return;
        };
        // The wait counts from the first entry, and not from news of a commit that was held before it.
        if held.append.entries.is_empty() {
            held.due = due;
        }
        held.append.entries.append(&mut append.entries);
        held.append.leader_commit = append.leader_commit;
    }

    /// When what is held must go.
    pub fn due(&self) -> Option<Instant> {
        self.held.as_ref().map(|held| held.due)
    }

    /// What is held, unless it can wait.
    pub fn take(&mut self) -> Option<AppendRequest> {
        let Held { append, due } = self.held.as_ref()?;
        let is_due = *due <= Instant::now();
        let first_entry = append.entries.first().map(|entry| entry.log_id);
        let is_uncommitted = first_entry > append.leader_commit;
        // The others had their time, and did not commit it.
        if is_due && is_uncommitted {
            self.is_spare = false;
        }
        let is_only_news = append.entries.is_empty();
        let can_wait = is_only_news || (self.is_spare && payload_bytes(append) < HOLD_BYTES);
        if can_wait && !is_due && !self.has_clients {
            return None;
        }
        self.held.take().map(|held| held.append)
    }
}
