//! The log as it stands in memory: where each entry is, and the payloads of the newest.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::file::LogFile;
use super::frame::{Label, Standing};
use crate::types::{StoredLogId, invalid};

/// Replication and apply read the newest entries back, so that many bytes of them stay in memory.
const CACHE_BYTES: usize = 24 << 20;

#[derive(Clone)]
pub(super) struct Slot {
    /// Its checksum is set when it is stored.
    pub label: Label,
    pub cached: Option<Bytes>,
    /// The file, and the payload's offset in it.
    pub stored: Option<(Arc<LogFile>, usize)>,
}

#[derive(Default)]
pub(super) struct Index {
    pub standing: Standing,
    slots: VecDeque<Slot>,
    cached_bytes: usize,
    /// The index of the first entry whose payload may be cached.
    cached_from: u64,
    /// The index of the first entry that no frame has taken.
    untaken_from: u64,
}

impl Index {
    pub fn start(&self) -> u64 {
        self.standing.end - self.slots.len() as u64
    }

    pub fn last_id(&self) -> Option<StoredLogId> {
        self.slots.back().map(|slot| slot.label.id).or(self.standing.purged)
    }

    fn position(&self, index: u64) -> usize {
        (index.clamp(self.start(), self.standing.end) - self.start()) as usize
    }

    pub fn slots(&self, indexes: Range<u64>) -> impl Iterator<Item = &Slot> {
        self.slots
            .range(self.position(indexes.start)..self.position(indexes.end.max(indexes.start)))
    }

    pub fn push(&mut self, slot: Slot) -> io::Result<()> {
        let index = slot.label.id.index;
        if index != self.standing.end && !self.slots.is_empty() {
            return Err(invalid(format!(
                "entry {index} follows entry {}",
                self.standing.end - 1
            )));
        }
        self.standing.end = index
            .checked_add(1)
            .ok_or_else(|| invalid("an entry's index is too high"))?;
        self.cached_bytes += slot.cached.as_ref().map_or(0, Bytes::len);
        self.untaken_from = if slot.stored.is_some() {
            self.standing.end
        } else {
            self.untaken_from.min(index)
        };
        self.cached_from = self.cached_from.min(index);
        self.slots.push_back(slot);
        Ok(())
    }

    /// Drops the entries from `index` on.
    pub fn truncate(&mut self, index: u64) {
        let dropped = self.slots.drain(self.position(index)..);
        self.standing.end -= dropped.len() as u64;
        self.cached_bytes -= cached_bytes(dropped);
    }

    pub fn purge(&mut self, through: StoredLogId) {
        if Some(through.index) > self.standing.purged.map(|purged| purged.index) {
            let next = through.index.saturating_add(1);
            self.cached_bytes -= cached_bytes(self.slots.drain(..self.position(next)));
            self.standing.purged = Some(through);
            self.standing.end = self.standing.end.max(next);
        }
    }

    /// The entries for the next frame.
    pub fn take_unwritten(&mut self) -> Vec<(Label, Bytes)> {
        let from = std::mem::replace(&mut self.untaken_from, self.standing.end);
        self.slots(from..u64::MAX)
            .map(|slot| (slot.label, slot.cached.clone().expect("it is not stored")))
            .collect()
    }

    /// Notes where a frame's payloads are, and lets go of the oldest in memory.
    pub fn note_stored(&mut self, labels: &[Label], file: &Arc<LogFile>, mut offset: usize) {
        for label in labels {
            let position = self.position(label.id.index);
            // It may have been truncated, and even replaced, during the write.
            if let Some(slot) = self.slots.get_mut(position).filter(|slot| slot.label.id == label.id) {
                (slot.label, slot.stored) = (*label, Some((file.clone(), offset)));
            }
            offset += label.bytes as usize;
        }
        let evictable = self.position(self.cached_from)..self.position(self.untaken_from.max(self.cached_from));
        for slot in self.slots.range_mut(evictable) {
            if self.cached_bytes <= CACHE_BYTES {
                break;
            }
            self.cached_bytes -= slot.cached.take().map_or(0, |payload| payload.len());
            self.cached_from = slot.label.id.index + 1;
        }
    }

    /// The number of the file that holds the oldest entry, if that is in one.
    pub fn oldest_file(&self) -> Option<u64> {
        self.slots.front()?.stored.as_ref().map(|(file, _)| file.number)
    }
}

fn cached_bytes(slots: impl Iterator<Item = Slot>) -> usize {
    slots.filter_map(|slot| slot.cached).map(|payload| payload.len()).sum()
}
