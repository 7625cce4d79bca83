//! Plain calls as workers. Each `Receive` registers a worker that is granted messages once, and leaves when it has
//! settled them. So latches, drains, leases and losses treat it like any other.

use std::collections::BTreeSet;

use crate::ids::{LossId, SubscriptionId};
use crate::{Attach, Machine, Refusal, Settlement, Token, WorkerId};

impl Machine {
    pub(crate) fn receive(&mut self, attach: Attach, most: u32) -> Result<(), Refusal> {
        let id = SubscriptionId::new(attach.worker, 0);
        if self.workers.get(&id.worker).is_none() {
            self.attach(attach)?;
            self.workers[&id.worker].receives_once = true;
            self.subscription_mut(id).slots = most;
            self.refresh(id);
        }
        Ok(())
    }

    /// Call after a grant. The lease starts now, however long the call has waited.
    pub(super) fn end_receiving(&mut self, id: SubscriptionId) {
        if self.workers[&id.worker].receives_once {
            self.renew_lease(id.worker);
            self.subscription_mut(id).slots = 0;
        }
    }

    /// The live tokens of a `Receive`, and none of any other worker.
    pub(super) fn received_tokens(&self, worker: WorkerId) -> BTreeSet<Token> {
        if !self.workers[&worker].receives_once {
            return BTreeSet::new();
        }
        let held = self.held_from(worker, Token::MIN);
        held.flat_map(|held| Token::each(held.tokens)).collect()
    }

    /// Each settlement is of one delivery. Returns whether all of them were still live.
    pub(crate) fn settle_received(&mut self, worker: WorkerId, settlements: Vec<Settlement>) -> bool {
        if self.workers.get(&worker).is_none_or(|worker| !worker.receives_once) {
            self.note_late_settlements(LossId::Worker(worker), &settlements);
            return false;
        }
        let all_live = settlements
            .iter()
            .all(|settlement| self.is_live(worker, settlement.first_token));
        self.settle_all(worker, settlements);
        if self.subscription(SubscriptionId::new(worker, 0)).live == 0 {
            self.leave(worker, Vec::new());
        }
        all_live
    }

    /// A late outcome is ignored, but it does say that its handler has ended.
    fn note_late_settlements(&mut self, id: LossId, settlements: &[Settlement]) {
        let Some(loss) = self.losses.get_mut(&id).filter(|loss| !loss.unsettled.is_empty()) else {
            return;
        };
        for settlement in settlements {
            loss.unsettled.remove(&settlement.first_token);
        }
        let (_, still_lost) = &mut loss.deliveries[0];
        *still_lost = loss.unsettled.len() as u32;
        if loss.unsettled.is_empty() {
            self.clear_loss(id);
        }
    }
}
