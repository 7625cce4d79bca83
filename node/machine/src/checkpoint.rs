//! The machine as key-value records. A key's first byte names its table.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::tables::{Stored, Value, decode, encode};
use crate::{Fault, Machine, VERSION};

/// A record to write, or with no value, to delete.
pub type Change = (Vec<u8>, Option<Value>);

/// Sorts first, so that the version is checked before any other record is decoded.
const TOTALS: u8 = 0;

impl Machine {
    /// A table's place here, from 1, is its first key byte.
    fn tables(&mut self) -> [&mut dyn Stored; 17] {
        let [requests, publishes] = &mut self.requests;
        [
            &mut self.queues,
            &mut self.backlog,
            &mut self.segments,
            &mut self.errors,
            &mut self.dedup_ids,
            &mut self.topics,
            &mut self.workers,
            &mut self.deliveries,
            &mut self.losses,
            &mut self.pool_overrides,
            &mut self.latches,
            &mut self.history,
            &mut self.producers,
            requests,
            publishes,
            &mut self.jobs,
            &mut self.timers,
        ]
    }

    /// The records that changed since the last call.
    pub fn take_changes(&mut self) -> Vec<Change> {
        let totals = encode(&(VERSION, &self.totals));
        let mut changes = vec![(vec![TOTALS], Some(Value::later(|| totals)))];
        for (table, tag) in self.tables().into_iter().zip(1..) {
            table.take_changes(&mut |key, value| changes.push(([&[tag], &key[..]].concat(), value)));
        }
        changes
    }

    /// A digest of the totals and of each table. Replicas that have applied the same entries have the same.
    pub fn fingerprint(&mut self) -> Vec<u64> {
        let totals = xxh3_64_with_seed(&encode(&self.totals), 0);
        let tables = self.tables().map(|table| {
            let mut digest = 0;
            table.each_item(&mut |item| digest = xxh3_64_with_seed(item, digest));
            digest
        });
        [totals].into_iter().chain(tables).collect()
    }

    /// Rebuilds a machine from all its records, in key order.
    pub fn restore(records: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>) -> Result<Machine, Fault> {
        let mut machine = Machine::default();
        for (key, value) in records {
            match (key.as_ref(), value.as_ref()) {
                ([TOTALS], [VERSION, totals @ ..]) => machine.totals = decode(totals)?,
                ([TOTALS], [version, ..]) => return Err(Fault::UnknownVersion(*version)),
                ([tag @ 1..=u8::MAX, key @ ..], value) => {
                    let mut tables = machine.tables();
                    tables
                        .get_mut(usize::from(tag - 1))
                        .ok_or(Fault::UnknownRecord)?
                        .load(key, value)?;
                }
                _ => return Err(Fault::UnknownRecord),
            }
        }
        machine.index_queues();
        machine.index_backlog();
        machine.index_dedup_ids();
        machine.index_latches();
        machine.index_workers();
        machine.index_producers();
        machine.index_timers();
        Ok(machine)
    }
}
