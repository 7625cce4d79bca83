//! Which bodies the store must still keep.
//!
//! A segment is a stretch of one queue's ids, published close together. It counts its unfinished messages, so that
//! bodies are freed a segment at a time and cost no record each.

use std::ops::Range;
use std::time::Duration;

use latchq_limits as limits;
use serde::{Deserialize, Serialize};

use crate::backlog::Span;
use crate::{Chunk, Machine, QueueId, Time};

const SEGMENT_BYTES: usize = 1024 * 1024;
const SEGMENT_AGE: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Segment {
    count: u16,
    live: u16,
    /// How many were live when the store was last told to thin it.
    kept: u16,
    /// The live messages' share of the bytes, taking all to be of one size.
    bytes: u32,
    opened: Time,
    /// A bit for each message, up to the last finished one.
    finished: Vec<u64>,
}

/// What the store must do with bodies. A segment is named by its first id.
#[derive(Debug, PartialEq)]
pub enum BodyChange {
    Added {
        queue: QueueId,
        segment: u64,
        first_id: u64,
        chunk: Chunk,
    },
    /// Half of what is kept is finished, so the segment is worth rewriting with its [`Survivors`].
    Thinned {
        queue: QueueId,
        segment: u64,
    },
    Freed {
        queue: QueueId,
        ids: Range<u64>,
    },
}

/// The unfinished messages of a segment.
pub struct Survivors {
    pub ids: Range<u64>,
    finished: Vec<u64>,
}

impl Survivors {
    pub fn contains(&self, id: u64) -> bool {
        let offset = id - self.ids.start;
        self.finished
            .get(offset as usize / 64)
            .is_none_or(|word| word & (1 << (offset % 64)) == 0)
    }
}

impl Machine {
    /// Gives ids to a chunk's messages. Returns the first, and whether it continues an earlier segment.
    pub(crate) fn add_bodies(&mut self, id: QueueId, chunk: Chunk) -> (u64, bool) {
        let (now, count, bytes) = (self.now(), chunk.len() as u16, chunk.bytes() as u32);
        let queue = &mut self.queues[&id];
        let first_id = queue.last_id + 1;
        queue.last_id += u64::from(count);
        queue.bytes += u64::from(bytes);
        self.totals.body_bytes += u64::from(bytes);

        let open = self.segments.floor((id, first_id)).filter(|((queue, start), segment)| {
            (*queue, start + u64::from(segment.count)) == (id, first_id)
                && usize::from(segment.count + count) <= limits::MAX_BATCH_MESSAGES
                && (segment.bytes + bytes) as usize <= SEGMENT_BYTES
                && now < segment.opened + SEGMENT_AGE
        });
        let start = open.map_or(first_id, |((_, start), _)| start);
        if start == first_id {
            let empty = Segment {
                count: 0,
                live: 0,
                kept: 0,
                bytes: 0,
                opened: now,
                finished: Vec::new(),
            };
            self.segments.insert((id, start), empty);
        }
        let segment = self.segments.get_mut(&(id, start)).expect("just found or made");
        segment.count += count;
        segment.live += count;
        segment.kept += count;
        segment.bytes += bytes;
        self.effects.bodies.push(BodyChange::Added {
            queue: id,
            segment: start,
            first_id,
            chunk,
        });
        (first_id, start != first_id)
    }

    fn segment_of(&self, queue: QueueId, id: u64) -> (u64, &Segment) {
        let ((_, start), segment) = self.segments.floor((queue, id)).expect("a live message has a segment");
        (start, segment)
    }

    /// The mean size of the messages around `id`.
    pub(crate) fn typical_bytes(&self, queue: QueueId, id: u64) -> u32 {
        let (_, segment) = self.segment_of(queue, id);
        segment.bytes / u32::from(segment.live)
    }

    /// Forgets messages for good.
    pub(crate) fn discard(&mut self, queue: QueueId, span: &Span) {
        if span.run.attempts > 0 {
            (span.first()..=span.last).for_each(|id| self.set_error(queue, id, ""));
        }
        self.free_bodies(queue, span.first()..span.last + 1);
    }

    pub(crate) fn free_bodies(&mut self, queue: QueueId, ids: Range<u64>) {
        let (start, _) = self.segment_of(queue, ids.start);
        let segment = self.segments.get_mut(&(queue, start)).expect("just found");
        let count = ids.end - ids.start;
        let bytes = u64::from(segment.bytes) * count / u64::from(segment.live);
        segment.bytes -= bytes as u32;
        segment.live -= count as u16;
        self.queues[&queue].bytes -= bytes;
        self.totals.body_bytes -= bytes;

        if segment.live == 0 {
            self.effects.bodies.push(BodyChange::Freed {
                queue,
                ids: start..start + u64::from(segment.count),
            });
            self.segments.remove(&(queue, start));
            return;
        }
        let words = (ids.end - start).div_ceil(64) as usize;
        segment.finished.resize(words.max(segment.finished.len()), 0);
        for offset in ids.start - start..ids.end - start {
            let (word, bit) = (&mut segment.finished[offset as usize / 64], 1 << (offset % 64));
            assert_eq!(*word & bit, 0, "a message finished twice");
            *word |= bit;
        }
        if segment.live <= segment.kept / 2 {
            segment.kept = segment.live;
            self.effects.bodies.push(BodyChange::Thinned { queue, segment: start });
        }
    }

    /// `None` once the whole segment is freed.
    pub fn survivors(&self, queue: QueueId, start: u64) -> Option<Survivors> {
        let segment = self.segments.get(&(queue, start))?;
        Some(Survivors {
            ids: start..start + u64::from(segment.count),
            finished: segment.finished.clone(),
        })
    }
}
