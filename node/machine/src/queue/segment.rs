//! Which bodies the store must still keep.
//!
//! A segment is a stretch of one queue's ids, published close together. It counts its unfinished messages, so that
//! bodies are freed a segment at a time and cost no record each.

use std::ops::Range;

use minicbor::{Decode, Encode};

use super::Span;
use crate::{Chunk, Machine, MessageId, QueueId, Time};

#[derive(Clone, Default, Encode, Decode)]
pub(crate) struct Segment {
    #[n(0)]
    pub count: u16,
    #[n(1)]
    pub live: u16,
    /// How many were live when the store was last told to thin it.
    #[n(2)]
    pub kept: u16,
    /// The live messages' share of the bytes, taking all to be of one size.
    #[n(3)]
    pub bytes: u32,
    #[n(4)]
    pub opened: Time,
    /// A bit for each message, up to the last finished one.
    #[n(5)]
    pub finished: Vec<u64>,
}

impl Segment {
    fn ids(&self, start: MessageId) -> Range<MessageId> {
        start..start + self.count.into()
    }

    /// The offsets count from the segment's first message.
    fn mark_finished(&mut self, offsets: Range<u64>) {
        let words = offsets.end.div_ceil(64) as usize;
        if self.finished.len() < words {
            self.finished.resize(words, 0);
        }
        for offset in offsets {
            let word = &mut self.finished[offset as usize / 64];
            let bit = 1 << (offset % 64);
            assert_eq!(*word & bit, 0, "a message finished twice");
            *word |= bit;
        }
    }
}

/// What the store must do with bodies. A segment is named by its first id.
#[derive(Debug, PartialEq)]
pub enum BodyChange {
    Added {
        queue: QueueId,
        segment: MessageId,
        first_id: MessageId,
        chunk: Chunk,
    },
    /// Half of what is kept is finished, so the segment is worth rewriting with its [`Survivors`].
    Thinned {
        queue: QueueId,
        segment: MessageId,
    },
    Freed {
        queue: QueueId,
        ids: Range<MessageId>,
    },
}

/// The unfinished messages of a segment.
pub struct Survivors {
    pub ids: Range<MessageId>,
    finished: Vec<u64>,
}

impl Survivors {
    pub fn contains(&self, id: MessageId) -> bool {
        let offset = id - self.ids.start;
        let word = self.finished.get(offset as usize / 64);
        word.is_none_or(|word| word & (1 << (offset % 64)) == 0)
    }
}

/// Where a chunk's messages went.
pub(crate) struct Numbered {
    pub first_id: MessageId,
    pub continues_segment: bool,
}

impl Machine {
    /// Gives ids to a chunk's messages, and hands it to the store.
    pub(crate) fn add_bodies(&mut self, id: QueueId, chunk: Chunk) -> Numbered {
        let count = u16::try_from(chunk.len()).expect("a batch's messages are counted before it is logged");
        let bytes = chunk.bytes() as u32;
        let queue = &mut self.queues[&id];
        let first_id = queue.last_id + 1;
        queue.last_id += u64::from(count);
        queue.bytes += u64::from(bytes);
        self.totals.body_bytes += u64::from(bytes);

        let continued = self.segment_with_room(id, first_id, &chunk);
        let start = continued.unwrap_or(first_id);
        if continued.is_none() {
            let empty = Segment {
                opened: self.now(),
                ..Segment::default()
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
        Numbered {
            first_id,
            continues_segment: continued.is_some(),
        }
    }

    /// The segment that ends just before `next_id`, if it can take the chunk.
    fn segment_with_room(&self, queue: QueueId, next_id: MessageId, chunk: &Chunk) -> Option<MessageId> {
        let ((owner, start), segment) = self.segments.floor((queue, next_id))?;
        let limits = self.limits();
        let has_room = owner == queue
            && segment.ids(start).end == next_id
            && usize::from(segment.count) + chunk.len() <= limits.segment_messages
            && segment.bytes as usize + chunk.bytes() <= limits.segment_bytes
            && self.now() < segment.opened + limits.segment_age;
        has_room.then_some(start)
    }

    fn segment_of(&self, queue: QueueId, id: MessageId) -> (MessageId, &Segment) {
        let ((owner, start), segment) = self.segments.floor((queue, id)).expect("a live message has a segment");
        assert!(
            owner == queue && segment.ids(start).contains(&id),
            "a live message has a segment"
        );
        (start, segment)
    }

    /// The mean size of the messages around `id`.
    pub(crate) fn typical_bytes(&self, queue: QueueId, id: MessageId) -> u32 {
        let (_, segment) = self.segment_of(queue, id);
        segment.bytes / u32::from(segment.live)
    }

    /// Forgets messages for good.
    pub(crate) fn discard(&mut self, queue: QueueId, span: &Span) {
        if span.run.attempts > 0 {
            for id in MessageId::each(span.ids()) {
                self.clear_error(queue, id);
            }
        }
        self.free_bodies(queue, span.ids());
    }

    pub(crate) fn free_bodies(&mut self, queue: QueueId, ids: Range<MessageId>) {
        let (start, _) = self.segment_of(queue, ids.start);
        let segment = self.segments.get_mut(&(queue, start)).expect("just found");
        assert!(ids.end <= segment.ids(start).end, "a run lies within one segment");
        let count = ids.end - ids.start;
        let bytes = u64::from(segment.bytes) * count / u64::from(segment.live);
        segment.bytes -= bytes as u32;
        segment.live -= count as u16;
        self.queues[&queue].bytes -= bytes;
        self.totals.body_bytes -= bytes;

        if segment.live == 0 {
            let ids = segment.ids(start);
            self.effects.bodies.push(BodyChange::Freed { queue, ids });
            self.segments.remove(&(queue, start));
            return;
        }
        segment.mark_finished(ids.start - start..ids.end - start);
        if segment.live <= segment.kept / 2 {
            segment.kept = segment.live;
            self.effects.bodies.push(BodyChange::Thinned { queue, segment: start });
        }
    }

    /// `None` once the whole segment is freed.
    pub fn survivors(&self, queue: QueueId, start: MessageId) -> Option<Survivors> {
        let segment = self.segments.get(&(queue, start))?;
        Some(Survivors {
            ids: segment.ids(start),
            finished: segment.finished.clone(),
        })
    }
}
