//! Taking messages in: room, fan-out and ids.

use std::collections::BTreeMap;
use std::sync::Arc;

use latchq_limits as limits;

use crate::backlog::{Run, Span, Ttl};
use crate::*;

/// Messages and bytes that earlier parts of an all-or-nothing publish will add to each queue.
type Promised<'a> = BTreeMap<&'a str, (u64, u64)>;

impl Machine {
    /// Publishes as many of a part's first messages as every queue it goes to has room for.
    pub(crate) fn publish(&mut self, mut part: Part) -> PartReply {
        let has_capacity = self.check_capacity().map_err(|refusal| (0, refusal));
        let (accepted, refusal) = match has_capacity.and_then(|()| self.check_part(&part, &Promised::new())) {
            Ok(()) => (part.chunk.len(), None),
            Err((fitting, refusal)) => (fitting, Some(refusal)),
        };
        part.chunk.truncate(accepted);
        let placements = if accepted == 0 { Vec::new() } else { self.place(part) };
        PartReply {
            accepted: accepted as u32,
            placements,
            refusal,
        }
    }

    /// Whether the cluster takes new messages. Follow-ups are exempt, since a full cluster must still drain.
    pub(crate) fn check_capacity(&self) -> Result<(), Refusal> {
        match &self.totals.disk_low {
            Some(node) => Err(Refusal::DiskLow(node.clone())),
            None if self.records() >= limits::MAX_RECORDS => Err(Refusal::OutOfRecords),
            None => Ok(()),
        }
    }

    /// Publishes all of the parts, or none.
    pub(crate) fn publish_all(&mut self, parts: Vec<Part>) -> Result<Arc<[PartReply]>, Refusal> {
        self.check_queue_room(parts.iter().flat_map(|part| self.receivers(&part.destination)))?;
        let mut promised = Promised::new();
        for part in &parts {
            self.check_part(part, &promised).map_err(|(_, refusal)| refusal)?;
            for queue in self.receivers(&part.destination) {
                let (messages, bytes) = promised.entry(queue).or_default();
                *messages += part.chunk.len() as u64;
                *bytes += part.chunk.bytes() as u64;
            }
        }
        let place = |part: Part| PartReply {
            accepted: part.chunk.len() as u32,
            placements: self.place(part),
            refusal: None,
        };
        Ok(parts.into_iter().map(place).collect())
    }

    fn receivers<'a>(&'a self, destination: &'a Destination) -> impl Iterator<Item = &'a str> {
        let (queue, subscribed) = match destination {
            Destination::Queue(queue) => (Some(queue.as_str()), None),
            Destination::Topic(topic) => (None, self.topics.get(topic)),
        };
        queue
            .into_iter()
            .chain(subscribed.into_iter().flatten().map(|id| self.queues[id].name.as_str()))
    }

    /// On a refusal, also says how many of the first messages do fit.
    fn check_part(&self, part: &Part, promised: &Promised) -> Result<(), (usize, Refusal)> {
        match &part.destination {
            Destination::Topic(topic) if self.topics.get(topic).is_none() => {
                return Err((0, Refusal::NoSubscriber(topic.clone())));
            }
            Destination::Topic(topic) if part.chunk.bytes() * self.topics[topic].len() > limits::MAX_FAN_OUT_BYTES => {
                return Err((0, Refusal::TooLargeForTopic(topic.clone())));
            }
            Destination::Topic(_) => {}
            Destination::Queue(queue) => self
                .check_queue_room([queue.as_str()])
                .map_err(|refusal| (0, refusal))?,
        }
        let overflows = self.receivers(&part.destination).filter_map(|name| {
            self.overflow(
                *self.index.queue_ids.get(name)?,
                part,
                promised.get(name).copied().unwrap_or_default(),
            )
        });
        overflows.min_by_key(|(fitting, _)| *fitting).map_or(Ok(()), Err)
    }

    /// The first message that would take the queue past a limit.
    fn overflow(&self, id: QueueId, part: &Part, promised: (u64, u64)) -> Option<(usize, Refusal)> {
        let queue = &self.queues[&id];
        let Settings {
            max_messages,
            max_bytes,
            ..
        } = queue.settings;
        max_messages.or(max_bytes)?;
        let (mut messages, mut bytes) = (queue.unfinished() + promised.0, queue.bytes + promised.1);
        (0..part.chunk.len()).find_map(|index| {
            if part
                .options
                .get(index)
                .is_some_and(|options| self.original(id, options).is_some())
            {
                return None;
            }
            messages += 1;
            bytes += part.chunk.message(index).len() as u64;
            let limit = match (max_messages, max_bytes) {
                (Some(max), _) if messages > max.get() => format!("max_messages of {max}"),
                (_, Some(max)) if bytes > max.get() => format!("max_bytes of {max}"),
                _ => return None,
            };
            Some((
                index,
                Refusal::QueueFull {
                    queue: queue.name.clone(),
                    limit,
                },
            ))
        })
    }

    fn place(&mut self, part: Part) -> Vec<Placement> {
        match &part.destination {
            Destination::Queue(name) => {
                let (id, created) = self.ensure_queue(name);
                vec![Placement {
                    created,
                    ..self.place_in(id, part.chunk, &part.options)
                }]
            }
            Destination::Topic(topic) => {
                let queues = self.topics[topic].clone();
                queues
                    .into_iter()
                    .map(|id| self.place_in(id, part.chunk.clone(), &part.options))
                    .collect()
            }
        }
    }

    fn place_in(&mut self, id: QueueId, chunk: Chunk, options: &[Options]) -> Placement {
        let count = chunk.len();
        let (first_id, continues_segment) = self.add_bodies(id, chunk);
        let queue_ttl_ms = self.queues[&id].settings.ttl.map_or(0, |ttl| ttl.as_millis() as u64);
        let now = self.now();
        let run_of = |options: &Options| Run {
            count: 1,
            attempts: 0,
            priority: options.priority,
            losses: 0,
            dead: None,
            key: options.key,
            since: Time(now.0 + options.delay_ms),
            ttl: Ttl::from_ms(if options.ttl_ms > 0 {
                options.ttl_ms
            } else {
                queue_ttl_ms
            }),
        };

        let (mut spans, mut duplicates) = (Vec::<Span>::new(), Vec::new());
        for (options, message) in options.iter().take(count).zip(first_id..) {
            if let Some(original) = self.original(id, options) {
                duplicates.push(((message - first_id) as u32, original));
                continue;
            }
            self.remember_dedup_id(id, message, options);
            let run = run_of(options);
            match spans.last_mut() {
                Some(span)
                    if span.last + 1 == message && run.key.is_none() && run == (Run { count: 1, ..span.run }) =>
                {
                    span.last = message;
                    span.run.count += 1;
                }
                _ => spans.push(Span { last: message, run }),
            }
        }

        let whole = Span {
            last: first_id + count as u64 - 1,
            run: Run {
                count: count as u16,
                ..run_of(&Options::PLAIN)
            },
        };
        for span in spans.into_iter().chain(options.is_empty().then_some(whole)) {
            let joinable = continues_segment && span.first() == first_id;
            let span = if joinable { self.join_previous(id, span) } else { span };
            self.enqueue(id, span);
        }
        for (index, _) in &duplicates {
            let message = first_id + u64::from(*index);
            self.free_bodies(id, message..message + 1);
        }
        let queue = &mut self.queues[&id];
        queue.published += (count - duplicates.len()) as u64;
        Placement {
            queue: queue.name.clone(),
            created: false,
            first_id,
            duplicates,
        }
    }
}
