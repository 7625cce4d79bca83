//! Taking messages in: room, fan-out and ids.

mod part;
mod producer;
mod room;

pub use part::{Destination, Options, Part, PartReplies, PartReply, Placement};
pub(crate) use producer::Producer;
use room::{Overflow, Promised};

use crate::queue::{Run, Span};
use crate::{Chunk, Machine, MessageId, QueueId, Refusal};

impl Machine {
    /// Publishes as many of a part's first messages as every queue it goes to has room for.
    fn publish(&mut self, mut part: Part) -> PartReply {
        let overflow = match self.check_capacity() {
            Ok(()) => self.check_part(&part, &Promised::default()).err(),
            Err(refusal) => Some(Overflow::from(refusal)),
        };
        if let Some(overflow) = &overflow {
            part.chunk.truncate(overflow.fitting);
        }
        let accepted = part.chunk.len() as u32;
        PartReply {
            accepted,
            placements: if accepted == 0 { Vec::new() } else { self.place(part) },
            refusal: overflow.map(|overflow| overflow.refusal),
        }
    }

    /// Publishes all of the parts, or none.
    pub(crate) fn publish_all(&mut self, parts: Vec<Part>) -> Result<PartReplies, Refusal> {
        self.check_room_for_all(&parts)?;
        let replies = parts.into_iter().map(|part| PartReply {
            accepted: part.chunk.len() as u32,
            placements: self.place(part),
            refusal: None,
        });
        Ok(replies.collect())
    }

    fn place(&mut self, part: Part) -> Vec<Placement> {
        match &part.destination {
            Destination::Queue(name) => {
                let queues_before = self.queues.len();
                let queue = self.ensure_queue(name);
                let mut placement = self.place_in(queue, part.chunk, &part.options);
                placement.created = self.queues.len() > queues_before;
                vec![placement]
            }
            Destination::Topic(topic) => {
                let queues = self.topics[topic].clone();
                let place = |queue| self.place_in(queue, part.chunk.clone(), &part.options);
                queues.into_iter().map(place).collect()
            }
        }
    }

    fn place_in(&mut self, queue: QueueId, chunk: Chunk, options: &[Options]) -> Placement {
        let count = chunk.len();
        let numbered = self.add_bodies(queue, chunk);
        let first_id = numbered.first_id;
        let Grouped { spans, duplicates } = if options.is_empty() {
            self.group_plain(queue, first_id, count)
        } else {
            self.group(queue, first_id, &options[..count])
        };

        for mut span in spans {
            if numbered.continues_segment && span.first() == first_id {
                span = self.join_previous(queue, span);
            }
            self.enqueue(queue, span);
        }
        // A duplicate has had an id and a body all the same, so that the others' ids stay consecutive.
        for (index, _) in &duplicates {
            let message = first_id + u64::from(*index);
            self.free_bodies(queue, message..message + 1);
        }
        let queue = &mut self.queues[&queue];
        queue.published += (count - duplicates.len()) as u64;
        Placement {
            queue: queue.name.clone(),
            created: false,
            first_id,
            duplicates,
        }
    }

    fn group_plain(&self, queue: QueueId, first_id: MessageId, count: usize) -> Grouped {
        let run = Options::PLAIN.run(self.now(), self.queues[&queue].settings.ttl);
        Grouped {
            spans: vec![Span::new(first_id + count as u64 - 1, run.with_count(count as u16))],
            duplicates: Vec::new(),
        }
    }

    /// Makes runs of the neighbours that are alike, leaves out the duplicates, and remembers the new dedup ids.
    fn group(&mut self, queue: QueueId, first_id: MessageId, options: &[Options]) -> Grouped {
        let queue_ttl = self.queues[&queue].settings.ttl;
        let mut grouped = Grouped::default();
        for (index, options) in (0u32..).zip(options) {
            let message = first_id + u64::from(index);
            if let Some(original) = self.original(queue, options.dedup) {
                grouped.duplicates.push((index, original));
                continue;
            }
            if let Some(dedup) = options.dedup {
                self.remember_dedup_id(queue, message, dedup);
            }
            grouped.add(message, options.run(self.now(), queue_ttl));
        }
        grouped
    }
}

/// A chunk's messages, as the backlog will keep them.
#[derive(Default)]
struct Grouped {
    spans: Vec<Span>,
    duplicates: Vec<(u32, MessageId)>,
}

impl Grouped {
    fn add(&mut self, message: MessageId, single: Run) {
        if let Some(span) = self.spans.last_mut()
            && span.last + 1 == message
            && single.key.is_none()
            && single == span.run.with_count(1)
        {
            span.last = message;
            span.run.count += 1;
        } else {
            self.spans.push(Span::new(message, single));
        }
    }
}
