//! A latch is closed while it has any hold.
//!
//! Every queue, consumer and worker name has a latch, and so has the cluster. Named latches stand alone.

mod history;
mod start;
mod target;

use std::collections::BTreeMap;

pub use history::{Event, EventKind};
use latchq_limits as limits;
use serde::{Deserialize, Serialize};
pub use start::Arming;
pub use target::{Target, TargetKind};

use crate::timer::Timer;
use crate::{Machine, Pause, Refusal, Time};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Latch {
    pub holds: BTreeMap<String, Hold>,
    pub arming: Arming,
    /// When a consumer's or worker's latch was left with no hold and no subscription.
    departed: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub owner: String,
    pub reason: String,
    pub since: Time,
    pub expires: Option<Time>,
    /// The event that took it. It tells this hold from a later one with the same name.
    pub revision: u64,
}

impl Machine {
    pub(crate) fn holds(&self, target: &Target) -> impl Iterator<Item = (&String, &Hold)> {
        self.latches.get(target).into_iter().flat_map(|latch| &latch.holds)
    }

    pub(crate) fn hold(&self, target: &Target, name: &str) -> Option<&Hold> {
        self.latches.get(target)?.holds.get(name)
    }

    pub(crate) fn is_closed(&self, target: &Target) -> bool {
        self.holds(target).next().is_some()
    }

    /// A misspelt name must fail, or someone would believe that something is paused when it is not.
    pub(crate) fn check_known(&self, target: &Target) -> Result<(), Refusal> {
        let known = match target.kind {
            TargetKind::Cluster => true,
            TargetKind::Queue => self.queue_id(&target.name).is_ok() || self.is_closed(target),
            _ => self.latches.get(target).is_some(),
        };
        if known {
            Ok(())
        } else {
            Err(Refusal::NoSuchTarget(target.clone()))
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

    pub(crate) fn pause(&mut self, pause: Pause) -> Result<(), Refusal> {
        for target in &pause.targets {
            let held = self.hold(target, &pause.hold).is_some();
            if pause.renew && !held {
                return Err(Refusal::HoldLost {
                    target: target.clone(),
                    hold: pause.hold,
                });
            }
            self.check_known(target)?;
            if self.start_holds(target).contains(&pause.hold) {
                return Err(Refusal::ReservedHold {
                    target: target.clone(),
                    hold: pause.hold,
                });
            }
            Refusal::check_room(
                "holds on one latch",
                self.holds(target).count() + usize::from(!held),
                limits::MAX_HOLDS,
            )?;
        }
        let expires = pause.lasts.map(|lasts| self.now() + lasts);
        for target in &pause.targets {
            if pause.renew {
                self.latches[target]
                    .holds
                    .entry(pause.hold.clone())
                    .and_modify(|hold| hold.expires = expires);
                self.latch_changed(target, true);
            } else {
                self.take_hold(target, &pause.hold, &pause.owner, &pause.reason, expires);
            }
        }
        Ok(())
    }

    /// Resuming what is open is fine. Resuming what only others hold is refused, so that nobody takes it for resumed.
    pub(crate) fn resume(&mut self, targets: &[Target], holds: &[String], by: &str) -> Result<(), Refusal> {
        for target in targets {
            self.check_known(target)?;
            if self.is_closed(target) && !holds.iter().any(|hold| self.hold(target, hold).is_some()) {
                let held_by = self.holds(target).map(|(name, _)| name.clone()).collect();
                return Err(Refusal::NoSuchHold {
                    target: target.clone(),
                    wanted: holds.join(" or "),
                    held_by,
                });
            }
        }
        for target in targets {
            holds
                .iter()
                .for_each(|hold| self.release(target, hold, EventKind::Released, by));
        }
        Ok(())
    }

    /// Taking a hold again updates it, and keeps its start.
    fn take_hold(&mut self, target: &Target, name: &str, owner: &str, reason: &str, expires: Option<Time>) {
        let was_closed = self.is_closed(target);
        let (since, revision) = match self.hold(target, name) {
            Some(hold) => (hold.since, hold.revision),
            None => (self.now(), self.revision() + 1),
        };
        let hold = Hold {
            owner: owner.to_owned(),
            reason: reason.to_owned(),
            since,
            expires,
            revision,
        };
        self.ensure_latch(target).holds.insert(name.to_owned(), hold);
        self.record(target, EventKind::Held, name, owner, reason);
        self.latch_changed(target, was_closed);
    }

    /// Releasing one hold leaves the others, so two operators cannot undo each other.
    fn release(&mut self, target: &Target, name: &str, kind: EventKind, by: &str) {
        if let Some(hold) = self.latches.get_mut(target).and_then(|latch| latch.holds.remove(name)) {
            self.record(target, kind, name, by, &hold.reason);
            self.latch_changed(target, true);
        }
    }

    pub(crate) fn expire_holds(&mut self, target: &Target) -> usize {
        let expired = self
            .holds(target)
            .filter(|(_, hold)| hold.expires.is_some_and(|at| at <= self.now()));
        let expired: Vec<_> = expired.map(|(name, _)| name.clone()).collect();
        expired
            .iter()
            .for_each(|name| self.release(target, name, EventKind::Expired, "timer"));
        expired.len()
    }

    fn ensure_latch(&mut self, target: &Target) -> &mut Latch {
        if self.latches.get(target).is_none() {
            self.index.named_latches += usize::from(target.kind == TargetKind::Named);
            self.latches.insert(target.clone(), Latch::default());
        }
        &mut self.latches[target]
    }

    fn latch_changed(&mut self, target: &Target, was_closed: bool) {
        let expires = self.holds(target).filter_map(|(_, hold)| hold.expires).min();
        self.set_timer(Timer::Latch(target.clone()), expires);
        if self.is_closed(target) != was_closed {
            self.swing_gates(target, !was_closed);
            self.review_latch(target);
        }
    }

    /// Keeps a latch's record for as long as its name should be known.
    pub(crate) fn review_latch(&mut self, target: &Target) {
        match target.kind {
            TargetKind::Named => {}
            TargetKind::Cluster | TargetKind::Queue if self.is_closed(target) => {}
            TargetKind::Cluster | TargetKind::Queue => drop(self.latches.remove(target)),
            // One that has just gone may be paused, to keep it from starting again.
            TargetKind::Consumer | TargetKind::Worker => {
                let departed = (!self.is_closed(target) && self.gated_by(target).next().is_none()).then(|| self.now());
                if let Some(before) = std::mem::replace(&mut self.ensure_latch(target).departed, departed) {
                    self.index.departed.remove(&(before, target.clone()));
                }
                self.index.departed.extend(departed.map(|at| (at, target.clone())));
                if self.index.departed.len() > limits::MAX_DEPARTED_NAMES {
                    let (_, oldest) = self.index.departed.pop_first().expect("it is full");
                    self.latches.remove(&oldest);
                }
            }
        }
    }

    pub(crate) fn index_latches(&mut self) {
        for (target, latch) in self.latches.iter() {
            self.index.named_latches += usize::from(target.kind == TargetKind::Named);
            self.index
                .departed
                .extend(latch.departed.map(|at| (at, target.clone())));
        }
    }
}
