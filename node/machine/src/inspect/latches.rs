use std::collections::BTreeSet;

use latchq_faults::Bug;

use crate::{Arming, Hold, Loss, Machine, Refusal, Target, TargetKind, Time};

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
    pub message: u64,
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

    /// Every named latch, and every other latch that is closed.
    pub fn latches(&self) -> impl Iterator<Item = LatchView> {
        let listed = self
            .latches
            .iter()
            .filter(|(target, latch)| target.kind == TargetKind::Named || !latch.holds.is_empty());
        listed.map(|(target, _)| self.latch_view(target))
    }

    /// The state of the pause that left the history at `revision`. The machine must have reached that revision.
    pub fn drain(&self, targets: &[Target], hold: &str, revision: u64) -> Drain {
        let held = |target: &Target| self.hold(target, hold).is_some_and(|hold| hold.revision <= revision);
        if let Some(target) = targets.iter().find(|target| !held(target)) {
            return Drain::HoldLost(target.clone());
        }
        match self
            .busy_behind(targets)
            .into_iter()
            .map(|id| u64::from(self.subscription(id).live))
            .sum()
        {
            0 => Drain::Ended(
                self.losses
                    .iter()
                    .filter_map(|(_, loss)| loss.behind(targets))
                    .collect(),
            ),
            _ if Bug::EarlyDrain.is_planted() => Drain::Ended(Vec::new()),
            live => Drain::Waiting(live),
        }
    }

    /// Some of the live deliveries that the targets gate.
    pub fn running(&self, targets: &[Target], most: usize) -> Vec<Running> {
        let running = self.busy_behind(targets).into_iter().flat_map(|id| {
            let declared = &self.subscription(id).declared;
            let held = self
                .deliveries
                .from((id.worker, 0))
                .take_while(move |((worker, _), _)| *worker == id.worker);
            held.filter(move |(_, delivery)| delivery.subscription == id.index)
                .flat_map(move |(_, delivery)| {
                    delivery.span.singles().map(move |message| Running {
                        worker: self.workers[&id.worker].name.clone(),
                        consumer: declared.consumer.clone(),
                        queue: declared.queue.clone(),
                        message: message.last,
                        granted: delivery.granted,
                    })
                })
        });
        running.take(most).collect()
    }

    fn busy_behind(&self, targets: &[Target]) -> BTreeSet<crate::worker::SubscriptionId> {
        targets
            .iter()
            .flat_map(|target| self.gated_by(target))
            .filter(|id| self.subscription(*id).live > 0)
            .collect()
    }
}
