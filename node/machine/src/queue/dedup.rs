//! Dedup ids. Within its queue's window, a message that repeats one is answered with the first message's id.

use minicbor::{Decode, Encode};

use crate::{Machine, MessageId, QueueId, Time};

/// The hash of a dedup id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct DedupId(#[cbor(n(0), with = "minicbor::bytes")] pub [u8; 16]);

/// The message that had a dedup id first.
pub(crate) struct Original {
    message: MessageId,
    published: Time,
}

impl Machine {
    /// The message that had this dedup id, if that is within the dedup window.
    pub(crate) fn original(&self, queue: QueueId, dedup: Option<DedupId>) -> Option<MessageId> {
        let original = self.index.dedup.get(&(queue, dedup?))?;
        let window = self.queues[&queue].settings.dedup_window;
        (self.now() < original.published + window).then_some(original.message)
    }

    pub(crate) fn remember_dedup_id(&mut self, queue: QueueId, message: MessageId, dedup: DedupId) {
        let published = self.now();
        if let Some(lapsed) = self.index.dedup.insert((queue, dedup), Original { message, published }) {
            let removed = self.dedup_ids.remove(&(queue, lapsed.published, lapsed.message));
            assert_eq!(removed, Some(dedup), "the dedup index must match its table");
        }
        self.dedup_ids.insert((queue, published, message), dedup);
    }

    pub(super) fn oldest_dedup_id(&self, queue: QueueId) -> Option<Time> {
        let ((other, published, _), _) = self.dedup_ids.ceiling((queue, Time::MIN, MessageId::MIN))?;
        (other == queue).then_some(published)
    }

    /// Forgets a step's worth of the dedup ids that were published by `cutoff`, and returns how many.
    pub(super) fn forget_dedup_ids(&mut self, queue: QueueId, cutoff: Time) -> usize {
        let old: Vec<_> = self
            .dedup_ids
            .from((queue, Time::MIN, MessageId::MIN))
            .take_while(|((other, published, _), _)| *other == queue && *published <= cutoff)
            .take(self.limits().step_records)
            .map(|(key, dedup)| (key, *dedup))
            .collect();
        for (key, dedup) in &old {
            self.dedup_ids.remove(key);
            self.index.dedup.remove(&(queue, *dedup));
        }
        old.len()
    }

    pub(crate) fn index_dedup_ids(&mut self) {
        for ((queue, published, message), dedup) in self.dedup_ids.iter() {
            self.index
                .dedup
                .insert((queue, *dedup), Original { message, published });
        }
    }
}
