//! Named latches, which are born closed, and the start of a paused cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use minicbor::{Decode, Encode};

use crate::timer::Timer;
use crate::{Counted, EventKind, Machine, Refusal, Target, TargetKind};

const START: &str = "start";

/// The holds that a named latch starts with, and takes again on a reset.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Arming {
    /// A hold for each. With none, there is one hold called `start`.
    #[n(0)]
    pub parties: BTreeSet<String>,
    #[n(1)]
    pub open_after: Option<Duration>,
}

impl Machine {
    pub(crate) fn found(&mut self, start_paused: bool) {
        let was_founded = std::mem::replace(&mut self.totals.founded, true);
        if start_paused && !was_founded {
            self.take_hold(&Target::CLUSTER, START, "latchq", "the cluster started paused", None);
        }
    }

    /// The names of the holds that `open` releases.
    pub fn start_holds(&self, target: &Target) -> Vec<String> {
        match (target.kind, self.latches.get(target)) {
            (TargetKind::Named, Some(latch)) if !latch.arming.parties.is_empty() => {
                latch.arming.parties.iter().cloned().collect()
            }
            (TargetKind::Named | TargetKind::Cluster, _) => vec![START.to_owned()],
            _ => Vec::new(),
        }
    }

    pub(crate) fn check_latch_room<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<(), Refusal> {
        let new = names
            .into_iter()
            .filter(|name| self.latches.get(&Target::named(name)).is_none())
            .count();
        Refusal::check_room(
            Counted::NamedLatches,
            self.index.named_latches + new,
            self.limits().named_latches,
        )
    }

    /// Makes a named latch, closed, unless it exists. The caller has checked that there is room.
    pub(crate) fn declare_latch(&mut self, target: &Target, by: &str) {
        if self.latches.get(target).is_none() {
            self.arm(target, by);
        }
    }

    fn arm(&mut self, target: &Target, by: &str) {
        let Arming { parties, open_after } = self.ensure_latch(target).arming.clone();
        let expires = open_after.map(|after| self.now() + after);
        let reason = if parties.is_empty() {
            "not opened yet"
        } else {
            "not arrived yet"
        };
        for name in self.start_holds(target) {
            self.take_hold(target, &name, by, reason, expires);
        }
    }

    /// Never closes a latch that has been opened, so every instance of a deployment may call it.
    pub(crate) fn create_latch(&mut self, name: String, arming: Arming, by: &str) -> Result<(), Refusal> {
        self.check_latch_room([name.as_str()])?;
        let target = Target::named(&name);
        let awaits_start = match self.latches.get(&target) {
            None => true,
            Some(latch) if latch.arming == arming || arming == Arming::default() => return Ok(()),
            Some(latch) if latch.arming != Arming::default() => return Err(Refusal::LatchDiffers(name)),
            Some(latch) => latch.holds.contains_key(START),
        };
        // A party's arrival must not release an operator's hold of the same name.
        if let Some(party) = arming
            .parties
            .iter()
            .find(|party| *party != START && self.hold(&target, party).is_some())
        {
            return Err(Refusal::ReservedHold {
                target,
                hold: party.clone(),
            });
        }
        self.ensure_latch(&target).arming = arming;
        if awaits_start {
            // The parties' holds come first, so that the latch is never open in between.
            self.arm(&target, by);
            if !self.start_holds(&target).iter().any(|hold| hold == START) {
                self.release(&target, START, EventKind::Released, by);
            }
        }
        Ok(())
    }

    pub(crate) fn open_latch(&mut self, target: &Target, by: &str) -> Result<(), Refusal> {
        if target.kind == TargetKind::Named {
            self.check_latch_room([target.name.as_str()])?;
            self.declare_latch(target, by);
        }
        for name in self.start_holds(target) {
            self.release(target, &name, EventKind::Released, by);
        }
        Ok(())
    }

    pub(crate) fn arrive(&mut self, latch: String, party: String, by: &str) -> Result<(), Refusal> {
        let target = Target::named(&latch);
        self.check_known(&target)?;
        if !self.latches[&target].arming.parties.contains(&party) {
            return Err(Refusal::NoSuchParty {
                latch,
                party,
                parties: self.start_holds(&target),
            });
        }
        self.release(&target, &party, EventKind::Released, by);
        Ok(())
    }

    pub(crate) fn reset_latch(&mut self, name: &str, by: &str) -> Result<(), Refusal> {
        let target = Target::named(name);
        self.check_known(&target)?;
        self.arm(&target, by);
        Ok(())
    }

    /// The caller has checked that no subscription waits on it.
    pub(crate) fn delete_latch(&mut self, name: &str, by: &str) -> Result<(), Refusal> {
        let target = Target::named(name);
        self.check_known(&target)?;
        self.latches.remove(&target);
        self.index.named_latches -= 1;
        self.record(&target, EventKind::Deleted, "", by, "");
        self.set_timer(Timer::Latch(target), None);
        Ok(())
    }
}
