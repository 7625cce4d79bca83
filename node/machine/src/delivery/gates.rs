//! A subscription's gates are the latches that it waits on. It counts those that are closed.

use crate::ids::SubscriptionId;
use crate::latch::Swing;
use crate::{Machine, Refusal, Subscribe, Target};

impl Subscribe {
    /// The one gating rule: a message is granted only while all of these are open.
    pub(crate) fn gates(&self, worker: &str) -> Vec<Target> {
        let mut gates = vec![
            Target::CLUSTER,
            Target::queue(&self.queue),
            Target::consumer(&self.consumer),
            Target::worker(worker),
        ];
        gates.extend(self.latches.iter().map(|latch| Target::named(latch)));
        gates
    }
}

impl Machine {
    /// Returns how many of them are closed.
    pub(super) fn enter_gates(&mut self, id: SubscriptionId, gates: Vec<Target>) -> u32 {
        let mut closed = 0;
        for gate in gates {
            closed += u32::from(self.is_closed(&gate));
            self.index.gated.entry(gate.clone()).or_default().insert(id);
            self.review_latch(&gate);
        }
        closed
    }

    pub(super) fn leave_gates(&mut self, id: SubscriptionId, gates: Vec<Target>) {
        for gate in gates {
            let gated = self.index.gated.get_mut(&gate).expect("it entered when it registered");
            gated.remove(&id);
            if gated.is_empty() {
                self.index.gated.remove(&gate);
                self.review_latch(&gate);
            }
        }
    }

    /// Tells subscriptions of the latches that have closed or opened. Call it after any change to a hold.
    pub(crate) fn swing_gates(&mut self) {
        for Swing { subscription, closed } in std::mem::take(&mut self.swings) {
            let closed_gates = &mut self.subscription_mut(subscription).closed_gates;
            if closed {
                *closed_gates += 1;
            } else {
                *closed_gates -= 1;
            }
            self.refresh(subscription);
            self.effects.woken.insert(subscription.worker);
        }
    }

    /// Call after a change to the settings of a queue or a pool, which its subscriptions' credit depends on.
    pub(crate) fn refresh_gated(&mut self, target: &Target) {
        let gated: Vec<_> = self.gated_by(target).collect();
        for id in gated {
            self.refresh(id);
            self.effects.woken.insert(id.worker);
        }
    }

    pub(crate) fn check_unused(&self, target: &Target) -> Result<(), Refusal> {
        match self.gated_by(target).next() {
            Some(user) => Err(Refusal::InUse {
                target: target.clone(),
                worker: self.workers[&user.worker].name.clone(),
            }),
            None => Ok(()),
        }
    }
}
