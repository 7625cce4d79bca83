//! A latch is closed while it has any hold.
//!
//! Every queue, consumer and worker name has a latch, and so has the cluster. Named latches stand alone.

mod history;
mod start;

use std::collections::BTreeMap;
use std::time::Duration;

pub use history::{Event, EventKind};
use minicbor::{Decode, Encode};
pub use start::Arming;

use crate::ids::SubscriptionId;
use crate::timer::Timer;
use crate::{Counted, Machine, Refusal, Revision, Target, TargetKind, Time};

#[derive(Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Latch {
    #[n(0)]
    pub holds: BTreeMap<String, Hold>,
    #[n(1)]
    pub arming: Arming,
    /// When a consumer's or worker's latch was left with no hold and no subscription.
    #[n(2)]
    pub departed: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Hold {
    #[n(0)]
    pub owner: String,
    #[n(1)]
    pub reason: String,
    #[n(2)]
    pub since: Time,
    #[n(3)]
    pub expires: Option<Time>,
    /// The event that took it. It tells this hold from a later one with the same name.
    #[n(4)]
    pub revision: Revision,
}

/// Takes one hold on each of the targets.
#[derive(Clone, Debug, Encode, Decode)]
#[cbor(map)]
pub struct Pause {
    #[n(0)]
    pub targets: Vec<Target>,
    #[n(1)]
    pub hold: String,
    #[n(2)]
    pub owner: String,
    #[n(3)]
    pub reason: String,
    #[n(4)]
    pub lasts: Option<Duration>,
    /// Only extend the hold, and refuse if it is gone.
    #[n(5)]
    pub renew: bool,
}

/// One of a subscription's latches has closed or opened, and the subscription has yet to be told.
pub(crate) struct Swing {
    pub subscription: SubscriptionId,
    pub closed: bool,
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

    /// The subscriptions that wait while this latch is closed.
    pub(crate) fn gated_by(&self, target: &Target) -> impl Iterator<Item = SubscriptionId> {
        self.index.gated.get(target).into_iter().flatten().copied()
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
            let holds = self.holds(target).count() + usize::from(!held);
            Refusal::check_room(Counted::Holds, holds, self.limits().holds)?;
        }
        let expires = pause.lasts.map(|lasts| self.now() + lasts);
        for target in &pause.targets {
            if pause.renew {
                let hold = self.latches[target].holds.get_mut(&pause.hold);
                hold.expect("checked above").expires = expires;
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
                    wanted: holds.to_vec(),
                    held_by,
                });
            }
        }
        for target in targets {
            for hold in holds {
                self.release(target, hold, EventKind::Released, by);
            }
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

    /// Returns how many expired.
    pub(crate) fn expire_holds(&mut self, target: &Target) -> usize {
        let expired = self
            .holds(target)
            .filter(|(_, hold)| hold.expires.is_some_and(|at| at <= self.now()));
        let expired: Vec<_> = expired.map(|(name, _)| name.clone()).collect();
        for name in &expired {
            self.release(target, name, EventKind::Expired, "timer");
        }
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
        let closed = self.is_closed(target);
        if closed != was_closed {
            for &subscription in self.index.gated.get(target).into_iter().flatten() {
                self.swings.push(Swing { subscription, closed });
            }
            self.review_latch(target);
        }
    }

    /// Keeps a latch's record for as long as its name should be known.
    pub(crate) fn review_latch(&mut self, target: &Target) {
        match target.kind {
            TargetKind::Named => {}
            TargetKind::Cluster | TargetKind::Queue if self.is_closed(target) => {}
            TargetKind::Cluster | TargetKind::Queue => drop(self.latches.remove(target)),
            TargetKind::Consumer | TargetKind::Worker => self.review_departure(target),
        }
    }

    /// A consumer or a worker that has just gone stays known, so that a pause can keep it from starting again.
    fn review_departure(&mut self, target: &Target) {
        let now = self.now();
        let has_departed = !self.is_closed(target) && self.gated_by(target).next().is_none();
        if let Some(earlier) = self.ensure_latch(target).departed.take() {
            self.index.departed.remove(&(earlier, target.clone()));
        }
        if has_departed {
            self.latches[target].departed = Some(now);
            self.index.departed.insert((now, target.clone()));
        }
        if self.index.departed.len() > self.limits().departed_names {
            let (_, oldest) = self.index.departed.pop_first().expect("it is full");
            self.latches.remove(&oldest);
        }
    }

    pub(crate) fn index_latches(&mut self) {
        for (target, latch) in self.latches.iter() {
            self.index.named_latches += usize::from(target.kind == TargetKind::Named);
            if let Some(at) = latch.departed {
                self.index.departed.insert((at, target.clone()));
            }
        }
    }
}
