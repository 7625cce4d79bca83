use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use latchq_faults::Bug;

use crate::ids::SubscriptionId;
use crate::{Arming, Hold, Loss, Machine, MessageId, Refusal, Revision, Target, TargetKind, Time, Token};

#[derive(Clone, Debug, PartialEq)]
pub struct LatchView {
    pub target: Target,
    pub holds: Vec<(String, Hold)>,
    pub arming: Arming,
    /// How many subscriptions it gates.
    pub subscriptions: usize,
}

/// How far a pause has drained.
#[derive(Clone, Debug, PartialEq)]
pub enum Drain {
    /// This many gated deliveries are live.
    Waiting(u64),
    /// None is live, but these workers were lost with some.
    Ended(Vec<Loss>),
    /// The hold on this target was released or has expired.
    HoldLost(Target),
}

/// A live delivery that a drain waits for.
#[derive(Clone, Debug, PartialEq)]
pub struct Running {
    pub worker: String,
    pub consumer: String,
    pub queue: String,
    pub message: MessageId,
    pub granted: Time,
}

impl Machine {
    pub fn latch(&self, target: &Target) -> Result<LatchView, Refusal> {
        self.check_known(target)?;
        Ok(self.latch_view(target))
    }

    /// Like [`Self::latch`], and open if the name is unknown.
    pub fn latch_view(&self, target: &Target) -> LatchView {
        LatchView {
            target: target.clone(),
            holds: self
                .holds(target)
                .map(|(name, hold)| (name.clone(), hold.clone()))
                .collect(),
            arming: self
                .latches
                .get(target)
                .map(|latch| latch.arming.clone())
                .unwrap_or_default(),
            subscriptions: self.index.gated.get(target).map_or(0, BTreeSet::len),
        }
    }

    /// The latches that have a record: those that are named or closed, and those of workers and consumers.
    pub fn targets_after(&self, after: Option<&Target>) -> impl Iterator<Item = &Target> {
        let start = after.cloned().map_or(Unbounded, Excluded);
        self.latches.range((start, Unbounded)).map(|(target, _)| target)
    }

    /// A list shows every named latch, and every other latch that is closed. `None` for the rest.
    pub fn listed_latch(&self, target: &Target) -> Option<LatchView> {
        let latch = self.latches.get(target)?;
        let is_listed = target.kind == TargetKind::Named || !latch.holds.is_empty();
        is_listed.then(|| self.latch_view(target))
    }

    /// The state of the pause that left the history at `revision`. The machine must have reached that revision.
    pub fn drain(&self, targets: &[Target], hold: &str, revision: Revision) -> Drain {
        let is_held = |target: &Target| self.hold(target, hold).is_some_and(|hold| hold.revision <= revision);
        if let Some(target) = targets.iter().find(|target| !is_held(target)) {
            return Drain::HoldLost(target.clone());
        }
        let busy = self.busy_behind(targets).into_iter();
        let live: u64 = busy.map(|id| u64::from(self.subscription(id).live)).sum();
        if live == 0 {
            let losses = self.losses.iter().filter_map(|(_, loss)| loss.behind(targets));
            Drain::Ended(losses.collect())
        } else if Bug::EarlyDrain.is_planted() {
            Drain::Ended(Vec::new())
        } else {
            Drain::Waiting(live)
        }
    }

    /// Some of the live deliveries that the targets gate.
    pub fn running(&self, targets: &[Target], most: usize) -> Vec<Running> {
        let busy = self.busy_behind(targets).into_iter();
        busy.flat_map(|id| self.running_in(id)).take(most).collect()
    }

    fn running_in(&self, id: SubscriptionId) -> impl Iterator<Item = Running> {
        let worker = &self.workers[&id.worker].name;
        let declared = &self.subscription(id).declared;
        let deliveries = self.held_from(id.worker, Token::MIN).map(|held| held.delivery);
        let own = deliveries.filter(move |delivery| delivery.subscription == id.index);
        own.flat_map(move |delivery| {
            MessageId::each(delivery.span.ids()).map(move |message| Running {
                worker: worker.clone(),
                consumer: declared.consumer.clone(),
                queue: declared.queue.clone(),
                message,
                granted: delivery.granted,
            })
        })
    }

    fn busy_behind(&self, targets: &[Target]) -> BTreeSet<SubscriptionId> {
        targets
            .iter()
            .flat_map(|target| self.gated_by(target))
            .filter(|id| self.subscription(*id).live > 0)
            .collect()
    }
}
