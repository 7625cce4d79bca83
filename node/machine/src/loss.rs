//! Handlers that latchq has lost sight of, and that may still be running. Pauses report them for a while.

use std::collections::BTreeSet;

use latchq_limits as limits;
use serde::{Deserialize, Serialize};

use crate::timer::Timer;
use crate::worker::SubscriptionId;
use crate::{Machine, Subscribe, Target, Time, WorkerId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum LossId {
    /// Its lease ran out with deliveries in its hands. It may return to say that they have ended.
    Worker(WorkerId),
    /// It gave up on work that it cannot stop, such as a request to a URL.
    Abandoned(WorkerId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub worker: String,
    pub at: Time,
    /// Each subscription that had deliveries, and how many.
    pub deliveries: Vec<(Subscribe, u32)>,
    /// Of a `Receive`: the tokens that its caller has yet to settle.
    pub unsettled: BTreeSet<u64>,
}

impl Loss {
    /// The part of the loss that the targets gate.
    pub(crate) fn behind(&self, targets: &[Target]) -> Option<Loss> {
        let mut loss = self.clone();
        loss.deliveries
            .retain(|(declared, _)| declared.gates(&self.worker).iter().any(|gate| targets.contains(gate)));
        (!loss.deliveries.is_empty()).then_some(loss)
    }
}

impl Machine {
    pub(crate) fn record_loss(&mut self, id: LossId, subscription: SubscriptionId, count: u32) {
        if count == 0 {
            return;
        }
        let mut deliveries = self.losses.remove(&id).map(|loss| loss.deliveries).unwrap_or_default();
        let declared = &self.subscription(subscription).declared;
        match deliveries.iter_mut().find(|(other, _)| other == declared) {
            Some((_, earlier)) => *earlier = earlier.saturating_add(count),
            None => deliveries.push((declared.clone(), count)),
        }
        let unsettled = self.received_tokens(subscription.worker);
        let worker = self.workers[&subscription.worker].name.clone();
        self.losses.insert(
            id,
            Loss {
                worker,
                at: self.now(),
                deliveries,
                unsettled,
            },
        );
        self.set_timer(Timer::Loss(id), Some(self.now() + limits::LOSS_REPORTED_FOR));
    }

    /// Returns how many records that was.
    pub(crate) fn clear_loss(&mut self, id: LossId) -> usize {
        self.set_timer(Timer::Loss(id), None);
        usize::from(self.losses.remove(&id).is_some())
    }
}
