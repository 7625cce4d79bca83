//! What the worker and the cluster have told each other about one subscription.

use std::time::Duration;

use latchq_limits as limits;
use latchq_proto::v1;

use crate::worker::ids::{Epoch, Token};
use crate::worker::pool::Pool;
use crate::worker::prefetch::Prefetch;

pub(super) struct Link {
    /// The subscription's index, which is also that of its lane in the pool.
    lane: usize,
    /// The last that the cluster sent.
    gate: v1::Gate,
    /// A recall that the gate does not show yet.
    recall: Option<PendingRecall>,
    /// As last sent on this stream.
    credit: Credit,
    pub prefetch: Prefetch,
    /// How many outcomes there have been since the last report.
    pub unreported: usize,
}

struct PendingRecall {
    from_token: Token,
    /// The gate's epoch once the cluster has applied the recall.
    epoch: Epoch,
    sent_on_this_stream: bool,
}

/// How many messages the worker asks for.
#[derive(Clone, Copy, Default, PartialEq)]
struct Credit {
    /// How many could run at once.
    slots: u32,
    /// How many it would hold: the slots and the prefetch.
    window: u32,
}

impl Credit {
    /// Whether both figures are within a quarter of the new ones.
    fn is_near(self, new: Credit) -> bool {
        self.slots.abs_diff(new.slots) <= new.slots / 4 && self.window.abs_diff(new.window) <= new.window / 4
    }
}

impl Link {
    pub fn new(lane: usize) -> Link {
        Link {
            lane,
            gate: v1::Gate::default(),
            recall: None,
            credit: Credit::default(),
            prefetch: Prefetch::default(),
            unreported: 0,
        }
    }

    /// A new stream starts with no credit, and a recall that was sent on the old one may have been lost with it.
    pub fn begin_stream(&mut self) {
        self.credit = Credit::default();
        if let Some(pending) = &mut self.recall {
            pending.sent_on_this_stream = false;
        }
    }

    pub fn is_closed(&self) -> bool {
        self.gate.closed
    }

    /// A gate that has reached a recall's epoch shows that the cluster has applied the recall.
    pub fn set_gate(&mut self, gate: v1::Gate) {
        self.gate = gate;
        let reached = Epoch(gate.epoch);
        if self.recall.as_ref().is_some_and(|pending| pending.epoch <= reached) {
            self.recall = None;
        }
    }

    /// Asks the cluster to take back what it has granted to this subscription, from this token on.
    pub fn recall_from(&mut self, from_token: Token) {
        self.recall = Some(PendingRecall {
            from_token,
            epoch: Epoch(self.gate.epoch + 1),
            sent_on_this_stream: false,
        });
    }

    pub fn is_recalling(&self) -> bool {
        self.recall.is_some()
    }

    pub fn has_unsent_recall(&self) -> bool {
        self.recall.as_ref().is_some_and(|pending| !pending.sent_on_this_stream)
    }

    /// The recall to put in the next report, if there is one. It then counts as sent.
    pub fn take_unsent_recall(&mut self) -> Option<v1::Recall> {
        let pending = self.recall.as_mut()?;
        if pending.sent_on_this_stream {
            return None;
        }
        pending.sent_on_this_stream = true;
        Some(v1::Recall {
            subscription: self.lane as u32,
            from_token: pending.from_token.0,
            epoch: pending.epoch.0,
        })
    }

    /// The credit to ask for now, if it differs enough from the last that was sent.
    pub fn changed_credit(&mut self, pool: &Pool, round_trip: Duration) -> Option<v1::Credit> {
        let slots = if pool.is_closed() { 0 } else { pool.slots(self.lane) };
        let work_done = pool.lanes[self.lane].work_done();
        let prefetch = self.prefetch.size(work_done, slots, round_trip);
        let window = (slots + prefetch).min(limits::MAX_WINDOW);
        let wanted = Credit { slots, window };
        if wanted == self.credit {
            return None;
        }
        // The figures of quick handlers change a little all the time. A worker may have a thousand subscriptions, so
        // sending each small change would swell every report.
        let is_mostly_prefetch = prefetch > slots;
        if is_mostly_prefetch && self.credit.is_near(wanted) {
            return None;
        }
        Some(v1::Credit {
            subscription: self.lane as u32,
            slots,
            window,
        })
    }

    /// The slots as last sent on this stream.
    pub fn slots_sent(&self) -> u32 {
        self.credit.slots
    }

    pub fn note_credit_sent(&mut self, credit: &v1::Credit) {
        self.credit = Credit {
            slots: credit.slots,
            window: credit.window,
        };
    }
}
