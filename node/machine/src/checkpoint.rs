//! The machine as key-value records. A key's first byte names its table.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::encoding::{decode, encode};
use crate::tables::{Stored, Table, Value};
use crate::{Fault, Machine, Rules};

/// A record to write, or with no value, to delete.
pub type Change = (Vec<u8>, Option<Value>);

impl Machine {
    fn tables(&mut self) -> [(Table, &mut dyn Stored); 17] {
        [
            (Table::Queues, &mut self.queues),
            (Table::Backlog, &mut self.backlog),
            (Table::Segments, &mut self.segments),
            (Table::Errors, &mut self.errors),
            (Table::DedupIds, &mut self.dedup_ids),
            (Table::Topics, &mut self.topics),
            (Table::Workers, &mut self.workers),
            (Table::Deliveries, &mut self.deliveries),
            (Table::Losses, &mut self.losses),
            (Table::PoolOverrides, &mut self.pool_overrides),
            (Table::Latches, &mut self.latches),
            (Table::History, &mut self.history),
            (Table::Producers, &mut self.producers),
            (Table::Requests, &mut self.requests),
            (Table::PublishRequests, &mut self.publish_requests),
            (Table::Jobs, &mut self.jobs),
            (Table::Timers, &mut self.timers),
        ]
    }

    /// The records that changed since the last call.
    pub fn take_changes(&mut self) -> Vec<Change> {
        let totals = encode(&self.totals);
        let mut changes = vec![(Table::Totals.key(&[]), Some(Value::later(|| totals)))];
        for (table, stored) in self.tables() {
            stored.take_changes(&mut |key, value| changes.push((table.key(&key), value)));
        }
        changes
    }

    /// A hash of the totals and of each table. Replicas that have applied the same entries have the same.
    pub fn fingerprint(&mut self) -> Vec<u64> {
        let mut hashes = vec![xxh3_64_with_seed(&encode(&self.totals), 0)];
        for (_, stored) in self.tables() {
            let mut hash = 0;
            stored.each_item(&mut |item| hash = xxh3_64_with_seed(item, hash));
            hashes.push(hash);
        }
        hashes
    }

    /// Rebuilds a machine from all its records, in key order.
    pub fn restore(records: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>) -> Result<Machine, Fault> {
        let mut machine = Machine::default();
        for (key, value) in records {
            machine.load(key.as_ref(), value.as_ref())?;
        }
        machine.index_queues();
        machine.index_backlog();
        machine.index_dedup_ids();
        machine.index_latches();
        machine.index_deliveries();
        machine.index_workers();
        machine.index_producers();
        machine.index_timers();
        Ok(machine)
    }

    fn load(&mut self, key: &[u8], value: &[u8]) -> Result<(), Fault> {
        let (&first_byte, key) = key.split_first().ok_or(Fault::UnknownRecord)?;
        if first_byte == Table::Totals as u8 {
            self.totals = decode(value)?;
            if self.rules() > Rules::NEWEST {
                return Err(Fault::UnknownRules(self.rules()));
            }
            return Ok(());
        }
        let found = self.tables().into_iter().find(|(table, _)| *table as u8 == first_byte);
        let (_, stored) = found.ok_or(Fault::UnknownRecord)?;
        stored.load(key, value)
    }
}
