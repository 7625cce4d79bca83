//! A stand-in for the store: what a node does with a machine's changes. The simulation includes this file too.

use std::collections::BTreeMap;

use bytes::Bytes;
use latchq_machine::{BodyChange, Machine, MessageId, QueueId, Value};

pub type Bodies = BTreeMap<(QueueId, MessageId), Bytes>;
pub type Records = BTreeMap<Vec<u8>, Vec<u8>>;
pub type Changes = Vec<(Vec<u8>, Option<Vec<u8>>)>;

/// A body goes as soon as the machine allows it, so that one which is let go too early is missed.
pub fn keep_bodies(bodies: &mut Bodies, machine: &Machine, changes: &[BodyChange]) {
    for change in changes {
        match change {
            BodyChange::Added {
                queue, first_id, chunk, ..
            } => {
                bodies.extend((0..chunk.len()).map(|at| ((*queue, *first_id + at as u64), chunk.shared(at))));
            }
            BodyChange::Thinned { queue, segment } => {
                let Some(survivors) = machine.survivors(*queue, *segment) else {
                    continue;
                };
                for id in MessageId::each(survivors.ids.clone()).filter(|id| !survivors.contains(*id)) {
                    bodies.remove(&(*queue, id));
                }
            }
            BodyChange::Freed { queue, ids } => {
                for id in MessageId::each(ids.clone()) {
                    bodies.remove(&(*queue, id));
                }
            }
        }
    }
}

pub fn take_changes(machine: &mut Machine) -> Changes {
    machine
        .take_changes()
        .into_iter()
        .map(|(key, value)| (key, value.map(Value::encode)))
        .collect()
}

pub fn write_changes(records: &mut Records, changes: &Changes) {
    for (key, value) in changes {
        match value {
            Some(value) => records.insert(key.clone(), value.clone()),
            None => records.remove(key),
        };
    }
}
