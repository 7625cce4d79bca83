//! A machine with a stand-in for its store.

use bytes::Bytes;
use latchq_machine::{Effects, Entry, Grant, Machine, MessageId};

use crate::store::{Bodies, Records, keep_bodies, take_changes, write_changes};

#[derive(Clone, Default)]
pub struct Disk {
    records: Records,
    bodies: Bodies,
}

#[derive(Default)]
pub struct Replica {
    pub machine: Machine,
    pub bodies: Bodies,
    pub disk: Disk,
}

impl Replica {
    pub fn restore(disk: Disk) -> Replica {
        Replica {
            machine: Machine::restore(&disk.records).expect("it wrote them"),
            bodies: disk.bodies.clone(),
            disk,
        }
    }

    pub fn applied(&self) -> usize {
        self.machine.digest().entries as usize
    }

    pub fn apply(&mut self, entry: &Bytes) -> Effects {
        let applied = Entry::decode(entry).and_then(|entry| self.machine.apply(entry));
        let effects = applied.unwrap_or_else(|fault| panic!("replicas disagree: {fault}"));
        keep_bodies(&mut self.bodies, &self.machine, &effects.bodies);
        effects
    }

    pub fn checkpoint(&mut self) {
        write_changes(&mut self.disk.records, &take_changes(&mut self.machine));
        self.disk.bodies = self.bodies.clone();
    }

    pub fn bodies_of(&self, grants: &[Grant]) -> Vec<Bytes> {
        let keys = grants
            .iter()
            .flat_map(|grant| MessageId::each(grant.ids.clone()).map(|id| (grant.queue, id)));
        keys.map(|key| {
            self.bodies
                .get(&key)
                .expect("promise 7: a live message has lost its body")
                .clone()
        })
        .collect()
    }
}
