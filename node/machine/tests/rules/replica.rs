//! A machine with a stand-in for its store.

use std::collections::BTreeMap;

use latchq_machine::*;

pub const EPOCH: Time = Time(1_000_000);

#[derive(Default)]
pub struct Replica {
    pub machine: Machine,
    records: BTreeMap<Vec<u8>, Vec<u8>>,
    pub bodies: BTreeMap<(QueueId, u64), String>,
}

impl Replica {
    /// Applies the commands as one entry, by way of their encoding.
    pub fn apply(&mut self, time: Time, commands: &[Command]) -> Effects {
        let encoded: Vec<_> = commands.iter().map(Command::encode).collect();
        let entry = Entry::encode(time, Witness::default(), encoded.iter().map(|command| &command[..]));
        let effects = self.machine.apply(Entry::decode(&entry).unwrap()).unwrap();
        for change in &effects.bodies {
            match change {
                BodyChange::Added { queue, first_id, chunk, .. } => {
                    let text = |index| String::from_utf8(chunk.message(index).to_vec()).unwrap();
                    self.bodies.extend((0..chunk.len()).map(|index| ((*queue, first_id + index as u64), text(index))));
                }
                BodyChange::Thinned { queue, segment } => {
                    if let Some(survivors) = self.machine.survivors(*queue, *segment) {
                        self.bodies.retain(|(of, id), _| {
                            of != queue || !survivors.ids.contains(id) || survivors.contains(*id)
                        });
                    }
                }
                BodyChange::Freed { queue, ids } => self.bodies.retain(|(of, id), _| of != queue || !ids.contains(id)),
            }
        }
        effects
    }

    pub fn checkpoint(&mut self) {
        for (key, value) in self.machine.take_changes() {
            match value {
                Some(value) => self.records.insert(key, value.encode()),
                None => self.records.remove(&key),
            };
        }
    }

    pub fn restart(&mut self) {
        self.checkpoint();
        self.machine = Machine::restore(&self.records).unwrap();
    }

    /// A worker's live deliveries above a token, one for each message.
    pub fn deliveries(&self, worker: WorkerId, attachment: u64, after: u64) -> Vec<Delivered> {
        let grants =
            self.machine.outbox(worker, attachment, after, u64::MAX).map(|outbox| outbox.grants).unwrap_or_default();
        let each = grants.into_iter().flat_map(|grant| {
            let Grant { subscription, queue, attempt, .. } = grant;
            grant.ids.zip(grant.first_token..).map(move |(id, token)| Delivered {
                subscription,
                token,
                attempt,
                body: self.bodies[&(queue, id)].clone(),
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
