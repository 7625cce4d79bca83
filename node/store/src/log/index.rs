//! The log as it stands in memory: where each entry is, and the payloads of the newest.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::file::{Location, LogFile};
use super::frame::{EntryHeader, HardState};
use crate::{StoredLogId, invalid};

/// Replication and apply read the newest entries back, so that many bytes of them stay in memory.
const CACHE_BYTES: usize = 24 << 20;

/// One entry. Its payload is in memory, or in a file, or both.
#[derive(Clone)]
pub(super) struct Slot {
    /// Its checksum is set when it is stored.
    pub header: EntryHeader,
    pub cached: Option<Bytes>,
    /// Where the payload is, once a frame holds it.
    pub stored: Option<Location>,
}

/// An entry on its way into a frame.
pub(super) struct UnwrittenEntry {
    pub header: EntryHeader,
    pub payload: Bytes,
}

#[derive(Default)]
pub(super) struct Index {
    pub hard_state: HardState,
    /// Consecutive entries, of which the last is just before `hard_state.end`.
    slots: VecDeque<Slot>,
    cached_bytes: usize,
    /// The index of the first entry whose payload may be cached.
    cached_from: u64,
    /// The index of the first entry that no frame has taken.
    untaken_from: u64,
}

impl Index {
    /// The index of the first entry.
    pub fn start(&self) -> u64 {
        self.hard_state.end - self.slots.len() as u64
    }

    pub fn last_id(&self) -> Option<StoredLogId> {
        match self.slots.back() {
            Some(slot) => Some(slot.header.id),
            None => self.hard_state.purged,
        }
    }

    /// Where an entry is in `slots`. An index outside the log gives the nearer end.
    fn position(&self, index: u64) -> usize {
        let start = self.start();
        (index.clamp(start, self.hard_state.end) - start) as usize
    }

    /// Where those of `indexes` that the log has are in `slots`. A range that runs backwards is empty.
    fn positions(&self, indexes: Range<u64>) -> Range<usize> {
        let end = indexes.end.max(indexes.start);
        self.position(indexes.start)..self.position(end)
    }

    pub fn slots(&self, indexes: Range<u64>) -> impl Iterator<Item = &Slot> {
        self.slots.range(self.positions(indexes))
    }

    /// Whether the log has this very entry, and not just one with its index.
    pub fn contains(&self, id: StoredLogId) -> bool {
        let slot = self.slots.get(self.position(id.index));
        slot.is_some_and(|slot| slot.header.id == id)
    }

    /// Adds an entry at the end. A gap is an error and not a panic, because recovery pushes whatever a file says.
    pub fn push(&mut self, slot: Slot) -> io::Result<()> {
        let index = slot.header.id.index;
        if index != self.hard_state.end && !self.slots.is_empty() {
            let last = self.hard_state.end - 1;
            return Err(invalid(format!("entry {index} follows entry {last}")));
        }
        let Some(end) = index.checked_add(1) else {
            return Err(invalid("an entry's index is too high"));
        };
        self.hard_state.end = end;
        if let Some(payload) = &slot.cached {
            self.cached_bytes += payload.len();
        }
        if slot.stored.is_some() {
            self.untaken_from = end;
        } else {
            self.untaken_from = self.untaken_from.min(index);
        }
        self.cached_from = self.cached_from.min(index);
        self.slots.push_back(slot);
        Ok(())
    }

    /// Drops the entries from `index` on.
    pub fn truncate(&mut self, index: u64) {
        let first_dropped = self.position(index);
        let dropped = self.slots.drain(first_dropped..);
        self.hard_state.end -= dropped.len() as u64;
        self.cached_bytes -= cached_bytes(dropped);
    }

    /// Drops the entries up to and including `through`, which may be past the end of the log.
    pub fn purge(&mut self, through: StoredLogId) {
        if let Some(purged) = self.hard_state.purged
            && through.index <= purged.index
        {
            return;
        }
        let next = through.index.saturating_add(1);
        let first_kept = self.position(next);
        let dropped = self.slots.drain(..first_kept);
        self.cached_bytes -= cached_bytes(dropped);
        self.hard_state.purged = Some(through);
        self.hard_state.end = self.hard_state.end.max(next);
    }

    /// The entries for the next frame.
    pub fn take_unwritten(&mut self) -> Vec<UnwrittenEntry> {
        let from = self.untaken_from;
        self.untaken_from = self.hard_state.end;
        self.slots(from..u64::MAX)
            .map(|slot| UnwrittenEntry {
                header: slot.header,
                payload: slot.cached.clone().expect("an entry stays cached until it is stored"),
            })
            .collect()
    }

    /// Notes that a frame's payloads are in `file` from `offset` on, and lets go of the oldest in memory.
    pub fn note_stored(&mut self, headers: &[EntryHeader], file: &Arc<LogFile>, mut offset: usize) {
        for header in headers {
            let position = self.position(header.id.index);
            // The entry may have been truncated, and even replaced, during the write.
            if let Some(slot) = self.slots.get_mut(position)
                && slot.header.id == header.id
            {
                slot.header = *header;
                slot.stored = Some(Location {
                    file: file.clone(),
                    offset,
                });
            }
            offset += header.bytes as usize;
        }
        self.evict();
    }

    /// Drops the oldest payloads from memory until the rest fit the cache.
    fn evict(&mut self) {
        let evictable = self.positions(self.cached_from..self.untaken_from);
        for slot in self.slots.range_mut(evictable) {
            if self.cached_bytes <= CACHE_BYTES {
                break;
            }
            let index = slot.header.id.index;
            assert!(
                slot.stored.is_some(),
                "entry {index} must stay cached until it is stored"
            );
            if let Some(payload) = slot.cached.take() {
                self.cached_bytes -= payload.len();
            }
            self.cached_from = index + 1;
        }
    }

    /// The number of the file that holds the oldest entry, if that is in one.
    pub fn oldest_file(&self) -> Option<u64> {
        let oldest = self.slots.front()?;
        let location = oldest.stored.as_ref()?;
        Some(location.file.number)
    }
}

fn cached_bytes(slots: impl Iterator<Item = Slot>) -> usize {
    slots.filter_map(|slot| slot.cached).map(|payload| payload.len()).sum()
}
