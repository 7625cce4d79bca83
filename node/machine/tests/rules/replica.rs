//! A machine with a stand-in for its store.

use latchq_machine::*;

use crate::recordings::Recorded;
use crate::store::{Bodies, Records, keep_bodies, take_changes, write_changes};

pub const EPOCH: Time = Time(1_000_000);

#[derive(Default)]
pub struct Replica {
    pub machine: Machine,
    records: Records,
    pub bodies: Bodies,
    pub recording: Vec<Recorded>,
}

impl Replica {
    /// Applies the commands as one entry, by way of their encoding.
    pub fn apply(&mut self, time: Time, commands: &[Command]) -> Effects {
        let encoded: Vec<_> = commands.iter().map(Command::encode).collect();
        let entry = Entry::encode(time, self.machine.witness(), encoded.iter().map(|command| &command[..]));
        self.recording.push(Recorded::Entry(entry.to_vec()));
        let effects = self.machine.apply(Entry::decode(&entry).unwrap()).unwrap();
        keep_bodies(&mut self.bodies, &self.machine, &effects.bodies);
        effects
    }

    pub fn checkpoint(&mut self) {
        let changes = take_changes(&mut self.machine);
        write_changes(&mut self.records, &changes);
        self.recording.push(Recorded::Checkpoint(changes));
    }

    pub fn restart(&mut self) {
        self.checkpoint();
        self.machine = Machine::restore(&self.records).unwrap();
    }

    pub fn body(&self, queue: QueueId, id: u64) -> &str {
        str::from_utf8(&self.bodies[&(queue, id)]).unwrap()
    }

    /// A worker's live deliveries above a token, one for each message.
    pub fn deliveries(&self, worker: WorkerId, attachment: u64, after: u64) -> Vec<Delivered> {
        let grants = self
            .machine
            .outbox(worker, attachment, after, u64::MAX)
            .map(|outbox| outbox.grants)
            .unwrap_or_default();
        let each = grants.into_iter().flat_map(|grant| {
            let Grant {
                subscription,
                queue,
                attempt,
                ..
            } = grant;
            grant.ids.zip(grant.first_token..).map(move |(id, token)| Delivered {
                subscription,
                token,
                attempt,
                body: self.body(queue, id).to_owned(),
            })
        });
        each.collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Delivered {
    pub subscription: u16,
    pub token: u64,
    pub attempt: u32,
    pub body: String,
}
