//! Plain calls as workers. Each `Receive` registers a worker that is granted messages once, and leaves when it has
//! settled them. So latches, drains, leases and losses treat it like any other.

use std::collections::BTreeSet;

use crate::loss::LossId;
use crate::worker::SubscriptionId;
use crate::{Attach, Machine, Refusal, Reply, Settlement, WorkerId};

impl Machine {
    pub(crate) fn receive(&mut self, attach: Attach, most: u32) -> Result<(), Refusal> {
        let id = SubscriptionId {
            worker: attach.worker,
            index: 0,
        };
        if self.workers.get(&id.worker).is_none() {
            self.attach(attach)?;
            self.workers[&id.worker].receives_once = true;
            self.subscription_mut(id).slots = most;
            self.refresh(id);
        }
        Ok(())
    }

    /// Call after a grant. The lease starts now, however long the call has waited.
    pub(crate) fn end_receiving(&mut self, id: SubscriptionId) {
        if self.workers[&id.worker].receives_once {
            self.workers[&id.worker].renewal = self.totals.witness.entries;
            self.subscription_mut(id).slots = 0;
        }
    }

    /// The live tokens of a `Receive`, and none of any other worker.
    pub(crate) fn received_tokens(&self, worker: WorkerId) -> BTreeSet<u64> {
        let is_received = self.workers[&worker].receives_once;
        let held = self
            .deliveries
            .from((worker, 0))
            .take_while(|((holder, _), _)| is_received && *holder == worker);
        held.flat_map(|((_, last), delivery)| last + 1 - delivery.span.count()..=last)
            .collect()
    }

    /// Each settlement is of one delivery.
    pub(crate) fn settle_received(&mut self, worker: WorkerId, settlements: Vec<Settlement>) -> Reply {
        if self.workers.get(&worker).is_none_or(|worker| !worker.receives_once) {
            // A late outcome is ignored, but it does say that its handler has ended.
            let id = LossId::Worker(worker);
            if let Some(loss) = self.losses.get_mut(&id).filter(|loss| !loss.unsettled.is_empty()) {
                settlements
                    .iter()
                    .for_each(|settlement| _ = loss.unsettled.remove(&settlement.first_token));
                loss.deliveries[0].1 = loss.unsettled.len() as u32;
                if loss.unsettled.is_empty() {
                    self.clear_loss(id);
                }
            }
            return Reply::AlreadyGone;
        }
        let all_live = settlements
            .iter()
            .all(|settlement| self.is_live(worker, settlement.first_token));
        self.settle_all(worker, settlements);
        if self.subscription(SubscriptionId { worker, index: 0 }).live == 0 {
            self.leave(worker, Vec::new());
        }
        if all_live { Reply::Done } else { Reply::AlreadyGone }
    }
}
