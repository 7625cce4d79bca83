//! Dedup ids. Within its queue's window, a message that repeats one is answered with the first message's id.

use crate::{Machine, Options, QueueId, Time};

impl Machine {
    /// The id of the message that this one repeats, if that is within the dedup window.
    pub(crate) fn original(&self, queue: QueueId, options: &Options) -> Option<u64> {
        let (id, published) = self.index.dedup.get(&(queue, options.dedup?))?;
        (self.now() < *published + self.queues[&queue].settings.dedup_window).then_some(*id)
    }

    pub(crate) fn remember_dedup_id(&mut self, queue: QueueId, message: u64, options: &Options) {
        let Some(dedup) = options.dedup else { return };
        let now = self.now();
        if let Some((lapsed, published)) = self.index.dedup.insert((queue, dedup), (message, now)) {
            self.dedup_ids.remove(&(queue, published, lapsed));
        }
        self.dedup_ids.insert((queue, now, message), dedup);
    }

    pub(crate) fn oldest_dedup_id(&self, queue: QueueId) -> Option<Time> {
        let ((other, published, _), _) = self.dedup_ids.ceiling((queue, Time(0), 0))?;
        (other == queue).then_some(published)
    }

    /// Forgets up to `most` dedup ids that were published by `cutoff`, and returns how many.
    pub(crate) fn forget_dedup_ids(&mut self, queue: QueueId, cutoff: Time, most: usize) -> usize {
        let old = self
            .dedup_ids
            .from((queue, Time(0), 0))
            .take_while(|(key, _)| key.0 == queue && key.1 <= cutoff);
        let old: Vec<_> = old.take(most).map(|(key, dedup)| (key, *dedup)).collect();
        for (key, dedup) in &old {
            self.dedup_ids.remove(key);
            self.index.dedup.remove(&(queue, *dedup));
        }
        old.len()
    }

    pub(crate) fn index_dedup_ids(&mut self) {
        for ((queue, published, message), dedup) in self.dedup_ids.iter() {
            self.index.dedup.insert((queue, *dedup), (message, published));
        }
    }
}
