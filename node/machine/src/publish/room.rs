//! Whether the cluster and its queues have room for a publish.

use std::collections::BTreeMap;

use crate::{Destination, Machine, Part, QueueId, QueueLimit, Refusal};

/// Why a part does not fit, and how many of its first messages do.
pub(super) struct Overflow {
    pub fitting: usize,
    pub refusal: Refusal,
}

impl From<Refusal> for Overflow {
    fn from(refusal: Refusal) -> Overflow {
        Overflow { fitting: 0, refusal }
    }
}

/// What earlier parts of an all-or-nothing publish will add to each queue, by its name.
pub(super) type Promised<'a> = BTreeMap<&'a str, Load>;

#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    messages: u64,
    bytes: u64,
}

impl Machine {
    /// Whether the cluster takes new messages. Follow-ups are exempt, since a full cluster must still drain.
    pub(crate) fn check_capacity(&self) -> Result<(), Refusal> {
        if let Some(node) = &self.totals.disk_low {
            return Err(Refusal::DiskLow(node.clone()));
        }
        if self.records() >= self.limits().records {
            return Err(Refusal::OutOfRecords);
        }
        Ok(())
    }

    pub(super) fn check_room_for_all(&self, parts: &[Part]) -> Result<(), Refusal> {
        self.check_queue_room(parts.iter().flat_map(|part| self.receivers(&part.destination)))?;
        let mut promised = Promised::new();
        for part in parts {
            self.check_part(part, &promised).map_err(|overflow| overflow.refusal)?;
            for queue in self.receivers(&part.destination) {
                let load = promised.entry(queue).or_default();
                load.messages += part.chunk.len() as u64;
                load.bytes += part.chunk.bytes() as u64;
            }
        }
        Ok(())
    }

    /// The names of the queues that a destination stands for.
    fn receivers<'a>(&'a self, destination: &'a Destination) -> impl Iterator<Item = &'a str> {
        let (named, subscribed) = match destination {
            Destination::Queue(queue) => (Some(queue.as_str()), None),
            Destination::Topic(topic) => (None, self.topics.get(topic)),
        };
        let subscribed = subscribed.into_iter().flatten();
        named
            .into_iter()
            .chain(subscribed.map(|id| self.queues[id].name.as_str()))
    }

    pub(super) fn check_part(&self, part: &Part, promised: &Promised) -> Result<(), Overflow> {
        match &part.destination {
            Destination::Queue(queue) => self.check_queue_room([queue.as_str()])?,
            Destination::Topic(topic) => self.check_fan_out(topic, part.chunk.bytes())?,
        }
        let overflows = self.receivers(&part.destination).filter_map(|name| {
            // A queue that does not exist yet has no limits.
            let queue = *self.index.queue_ids.get(name)?;
            self.overflow(queue, part, promised.get(name).copied().unwrap_or_default())
        });
        match overflows.min_by_key(|overflow| overflow.fitting) {
            Some(tightest) => Err(tightest),
            None => Ok(()),
        }
    }

    fn check_fan_out(&self, topic: &String, bytes: usize) -> Result<(), Refusal> {
        let Some(queues) = self.topics.get(topic) else {
            return Err(Refusal::NoSubscriber(topic.clone()));
        };
        let limit_bytes = self.limits().fan_out_bytes;
        if bytes * queues.len() > limit_bytes {
            return Err(Refusal::TooLargeForTopic {
                topic: topic.clone(),
                limit_bytes,
            });
        }
        Ok(())
    }

    /// Finds the first message that would take the queue past a limit.
    fn overflow(&self, id: QueueId, part: &Part, promised: Load) -> Option<Overflow> {
        let queue = &self.queues[&id];
        let max_messages = queue.settings.max_messages;
        let max_bytes = queue.settings.max_bytes;
        if max_messages.is_none() && max_bytes.is_none() {
            return None;
        }
        let mut messages = queue.unfinished() + promised.messages;
        let mut bytes = queue.bytes + promised.bytes;
        for index in 0..part.chunk.len() {
            let dedup = part.options.get(index).and_then(|options| options.dedup);
            if self.original(id, dedup).is_some() {
                continue;
            }
            messages += 1;
            bytes += part.chunk.message(index).len() as u64;
            let limit = match (max_messages, max_bytes) {
                (Some(max), _) if messages > max.get() => QueueLimit::Messages(max.get()),
                (_, Some(max)) if bytes > max.get() => QueueLimit::Bytes(max.get()),
                _ => continue,
            };
            let queue = queue.name.clone();
            return Some(Overflow {
                fitting: index,
                refusal: Refusal::QueueFull { queue, limit },
            });
        }
        None
    }
}
