//! Ordered maps that remember what changed since the last checkpoint.

mod paged;
mod rows;
mod sharded;

pub(crate) use paged::Paged;
pub(crate) use rows::Rows;
pub(crate) use sharded::Sharded;

use crate::Fault;

/// The first byte of a record's key. Those below 0x20 were format 1's.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Table {
    /// Sorts first, so that the rules are checked before any other record is decoded.
    Totals = 0x20,
    Queues = 0x21,
    Backlog = 0x22,
    Segments = 0x23,
    Errors = 0x24,
    DedupIds = 0x25,
    Topics = 0x26,
    Workers = 0x27,
    Deliveries = 0x28,
    Losses = 0x29,
    PoolOverrides = 0x2a,
    Latches = 0x2b,
    History = 0x2c,
    Producers = 0x2d,
    Requests = 0x2e,
    PublishRequests = 0x2f,
    Jobs = 0x30,
    Timers = 0x31,
}

impl Table {
    /// The whole key of one of its records.
    pub fn key(self, within: &[u8]) -> Vec<u8> {
        [&[self as u8], within].concat()
    }
}

/// A record's value as it was at the checkpoint. Encoding is left to the writer, so that `apply` does not wait for it.
pub struct Value(Box<dyn FnOnce() -> Vec<u8> + Send>);

impl Value {
    pub(crate) fn later(encode: impl FnOnce() -> Vec<u8> + Send + 'static) -> Value {
        Value(Box::new(encode))
    }

    pub fn encode(self) -> Vec<u8> {
        self.0()
    }
}

pub(crate) type Emit<'a> = &'a mut dyn FnMut(Vec<u8>, Option<Value>);

/// A table that a checkpoint writes and a restore reads.
pub(crate) trait Stored {
    /// Emits each changed record as a key, and a value or `None` for a deletion.
    fn take_changes(&mut self, emit: Emit<'_>);
    /// Shows each item, encoded, in key order.
    fn each_item(&self, show: &mut dyn FnMut(&[u8]));
    fn load(&mut self, key: &[u8], value: &[u8]) -> Result<(), Fault>;
}
