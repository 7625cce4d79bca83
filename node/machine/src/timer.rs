//! Things that happen when cluster time reaches them. `apply` runs those that are due.

use minicbor::{Decode, Encode};

use crate::ids::LossId;
use crate::{JobId, Machine, QueueId, Target, Time};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(flat)]
pub(crate) enum Timer {
    #[n(0)]
    Latch(#[n(0)] Target),
    #[n(1)]
    Loss(#[n(0)] LossId),
    #[n(2)]
    Queue(#[n(0)] QueueId),
    #[n(3)]
    Job(#[n(0)] JobId),
    #[n(4)]
    Producers,
}

impl Machine {
    /// When the leader should next log an entry, even an empty one.
    pub fn next_due(&self) -> Option<Time> {
        self.index.due.first().map(|(at, _)| *at)
    }

    /// Moves a timer, or with `None` clears it.
    pub(crate) fn set_timer(&mut self, timer: Timer, at: Option<Time>) {
        let before = self.timers.get(&timer).copied();
        if before == at {
            return;
        }
        if let Some(before) = before {
            self.timers.remove(&timer);
            self.index.due.remove(&(before, timer.clone()));
        }
        if let Some(at) = at {
            self.timers.insert(timer.clone(), at);
            self.index.due.insert((at, timer));
        }
    }

    /// The first `most` timers that are due, earliest first.
    pub(crate) fn due_timers(&self, most: usize) -> Vec<Timer> {
        let due = self.index.due.iter().take_while(|(at, _)| *at <= self.now());
        due.take(most).map(|(_, timer)| timer.clone()).collect()
    }

    pub(crate) fn index_timers(&mut self) {
        self.index.due = self.timers.iter().map(|(timer, at)| (*at, timer.clone())).collect();
    }
}
