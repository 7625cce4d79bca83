//! Handlers that latchq has lost sight of, and that may still be running. Pauses report them for a while.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};

use crate::ids::{LossId, SubscriptionId};
use crate::timer::Timer;
use crate::{Machine, Subscribe, Target, Time, Token};

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Loss {
    #[n(0)]
    pub worker: String,
    #[n(1)]
    pub at: Time,
    /// Each subscription that had deliveries, and how many.
    #[n(2)]
    pub deliveries: Vec<(Subscribe, u32)>,
    /// Of a `Receive`: the tokens that its caller has yet to settle.
    #[n(3)]
    pub unsettled: BTreeSet<Token>,
}

impl Loss {
    /// The part of the loss that the targets gate.
    pub(crate) fn behind(&self, targets: &[Target]) -> Option<Loss> {
        let is_gated = |declared: &Subscribe| declared.gates(&self.worker).iter().any(|gate| targets.contains(gate));
        let mut loss = self.clone();
        loss.deliveries.retain(|(declared, _)| is_gated(declared));
        (!loss.deliveries.is_empty()).then_some(loss)
    }
}

impl Machine {
    /// Adds to the loss if there is one already, and reports it for the whole time again.
    pub(super) fn record_loss(&mut self, id: LossId, subscription: SubscriptionId, count: u32) {
        if count == 0 {
            return;
        }
        let mut deliveries = self.losses.remove(&id).map(|loss| loss.deliveries).unwrap_or_default();
        let declared = &self.subscription(subscription).declared;
        match deliveries.iter_mut().find(|(other, _)| other == declared) {
            Some((_, earlier)) => *earlier = earlier.saturating_add(count),
            None => deliveries.push((declared.clone(), count)),
        }
        let loss = Loss {
            worker: self.workers[&subscription.worker].name.clone(),
            at: self.now(),
            deliveries,
            unsettled: self.received_tokens(subscription.worker),
        };
        self.losses.insert(id, loss);
        self.set_timer(Timer::Loss(id), Some(self.now() + self.limits().loss_reported_for));
    }

    /// Returns how many records that was.
    pub(crate) fn clear_loss(&mut self, id: LossId) -> usize {
        self.set_timer(Timer::Loss(id), None);
        usize::from(self.losses.remove(&id).is_some())
    }
}
