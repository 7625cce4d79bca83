//! A machine with a stand-in for its store.

use latchq_machine::*;

use crate::recordings::Recorded;
use crate::store::{Bodies, Records, keep_bodies, take_changes, write_changes};

pub const EPOCH: Time = Time(1_000_000);

pub struct Replica {
    pub machine: Machine,
    records: Records,
    pub bodies: Bodies,
    pub recording: Vec<Recorded>,
}

impl Default for Replica {
    /// An empty one, under the newest rules.
    fn default() -> Replica {
        let mut replica = Replica {
            machine: Machine::default(),
            records: Records::new(),
            bodies: Bodies::new(),
            recording: Vec::new(),
        };
        replica.apply(EPOCH, &[Command::upgrade(Rules::NEWEST)]);
        replica
    }
}

impl Replica {
    /// Applies the commands as one entry, by way of their encoding.
    pub fn apply(&mut self, time: Time, commands: &[Command]) -> Effects {
        let encoded: Vec<_> = commands.iter().map(Command::encode).collect();
        let entry = Entry::encode(time, self.machine.digest(), encoded.iter().map(|command| &command[..]));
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

    pub fn body(&self, queue: QueueId, id: MessageId) -> &str {
        str::from_utf8(&self.bodies[&(queue, id)]).unwrap()
    }

    pub fn lease(&self, worker: WorkerId) -> Option<Lease> {
        self.machine.leases().find(|lease| lease.worker == worker)
    }

    /// A worker's live deliveries above a token, one for each message.
    pub fn deliveries(&self, worker: WorkerId, attachment: u64, after: Token) -> Vec<Delivered> {
        let Ok(outbox) = self.machine.outbox(worker, attachment, after, u64::MAX) else {
            return Vec::new();
        };
        let mut deliveries = Vec::new();
        for grant in outbox.grants {
            for (id, nth) in MessageId::each(grant.ids).zip(0..) {
                deliveries.push(Delivered {
                    subscription: grant.subscription,
                    token: grant.first_token + nth,
                    attempt: grant.attempt,
                    body: self.body(grant.queue, id).to_owned(),
                });
            }
        }
        deliveries
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Delivered {
    pub subscription: u16,
    pub token: Token,
    pub attempt: u32,
    pub body: String,
}
