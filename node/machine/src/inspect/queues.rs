use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use crate::ids::SubscriptionId;
use crate::queue::Place;
use crate::*;

#[derive(Clone, Debug, PartialEq)]
pub struct QueueView {
    pub name: String,
    pub settings: Settings,
    pub ready: u64,
    pub behind_key: u64,
    pub delayed: u64,
    pub in_flight: u64,
    pub dead: u64,
    pub bytes: u64,
    pub published: u64,
    pub done: u64,
    /// Since when the oldest ready message has waited.
    pub oldest: Option<Time>,
    pub blocked_by: Vec<Blocker>,
    pub consumers: Vec<ConsumerView>,
}

/// The figures of a queue that cost nothing to read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct QueueCounts {
    pub ready: u64,
    pub in_flight: u64,
    pub delayed: u64,
    pub dead: u64,
    pub bytes: u64,
    pub published: u64,
    pub done: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConsumerView {
    pub name: String,
    pub workers: Vec<String>,
    pub in_flight: u64,
    pub blocked_by: Vec<Blocker>,
}

/// A reason why a message would not be granted now.
#[derive(Clone, Debug, PartialEq)]
pub enum Blocker {
    Hold { target: Target, name: String, hold: Hold },
    NoWorker,
    PoolFull,
    MaxInFlight,
    Rate,
    Purge,
}

impl Machine {
    pub fn queue(&self, name: &str) -> Result<QueueView, Refusal> {
        Ok(self.queue_view(self.queue_id(name)?))
    }

    /// The queues whose names follow `after`, in order.
    pub fn queue_names_after(&self, after: &str) -> impl Iterator<Item = (&str, QueueId)> {
        let later = self.index.queue_ids.range((Excluded(after.to_owned()), Unbounded));
        later.map(|(name, id)| (name.as_str(), *id))
    }

    /// Like [`Self::queue_names_after`], with all that there is to say of each.
    pub fn queues_after(&self, after: &str) -> impl Iterator<Item = QueueView> {
        self.queue_names_after(after).map(|(_, id)| self.queue_view(id))
    }

    /// Of a queue that exists.
    pub fn queue_counts(&self, id: QueueId) -> QueueCounts {
        let queue = &self.queues[&id];
        QueueCounts {
            ready: queue.ready(),
            in_flight: queue.in_flight,
            delayed: queue.count(MessageState::Delayed),
            dead: queue.count(MessageState::Dead),
            bytes: queue.bytes,
            published: queue.published,
            done: queue.done,
        }
    }

    /// The topics whose names follow `after`, in order.
    pub fn topic_names_after(&self, after: &str) -> impl Iterator<Item = &str> {
        let later = self.topics.range((Excluded(after.to_owned()), Unbounded));
        later.map(|(topic, _)| topic.as_str())
    }

    /// The names of a topic's queues. `None` if there is no such topic.
    pub fn subscribers(&self, topic: &String) -> Option<Vec<String>> {
        let queues = self.topics.get(topic)?;
        Some(queues.iter().map(|id| self.queues[id].name.clone()).collect())
    }

    pub fn job(&self, id: JobId) -> Option<JobProgress> {
        self.jobs.get(&id).map(|job| job.progress)
    }

    fn queue_view(&self, id: QueueId) -> QueueView {
        let queue = &self.queues[&id];
        let subscriptions: Vec<_> = self.gated_by(&Target::queue(&queue.name)).collect();
        let oldest = [MessageState::Suspect, MessageState::Ready].map(|state| self.oldest_in(id, state));
        QueueView {
            name: queue.name.clone(),
            settings: queue.settings.clone(),
            ready: queue.ready(),
            behind_key: queue.count(MessageState::Keyed),
            delayed: queue.count(MessageState::Delayed),
            in_flight: queue.in_flight,
            dead: queue.count(MessageState::Dead),
            bytes: queue.bytes,
            published: queue.published,
            done: queue.done,
            oldest: oldest.into_iter().flatten().min(),
            blocked_by: self.blockers(id, &subscriptions),
            consumers: self.consumer_views(id, &subscriptions),
        }
    }

    fn consumer_views(&self, queue: QueueId, subscriptions: &[SubscriptionId]) -> Vec<ConsumerView> {
        let mut by_consumer = BTreeMap::<&str, Vec<SubscriptionId>>::new();
        for id in subscriptions {
            let consumer = &self.subscription(*id).declared.consumer;
            by_consumer.entry(consumer).or_default().push(*id);
        }
        let views = by_consumer.into_iter().map(|(name, ids)| ConsumerView {
            name: name.to_owned(),
            workers: ids.iter().map(|id| self.workers[&id.worker].name.clone()).collect(),
            in_flight: ids.iter().map(|id| u64::from(self.subscription(*id).live)).sum(),
            blocked_by: self.blockers(queue, &ids),
        });
        views.collect()
    }

    /// Looks at the first message of each priority.
    fn oldest_in(&self, queue: QueueId, state: MessageState) -> Option<Time> {
        let start = Place::start(queue, state);
        let firsts = std::iter::successors(self.first_from(start), |(place, _)| {
            let rank = place.rank + 1;
            self.first_from(Place { rank, ..start })
        });
        firsts.map(|(_, span)| span.run.since).min()
    }

    /// Why none of these subscriptions of a queue would be granted a message.
    fn blockers(&self, id: QueueId, subscriptions: &[SubscriptionId]) -> Vec<Blocker> {
        let queue = &self.queues[&id];
        let mut attached = subscriptions.to_vec();
        attached.retain(|id| self.workers[&id.worker].attached);
        let mut open = attached.clone();
        open.retain(|id| self.subscription(*id).closed_gates == 0);

        let mut blockers = Vec::new();
        if open.is_empty() {
            blockers = self.blocking_holds(&queue.name, &attached);
        }
        if attached.is_empty() {
            blockers.push(Blocker::NoWorker);
        }
        if queue.purges > 0 {
            blockers.push(Blocker::Purge);
        }
        if queue.ready() > 0 && !open.is_empty() {
            let max_in_flight = queue.settings.max_in_flight;
            if max_in_flight.is_some_and(|max| queue.in_flight >= max.get().into()) {
                blockers.push(Blocker::MaxInFlight);
            } else if !open.iter().any(|id| self.has_room(*id)) {
                blockers.push(Blocker::PoolFull);
            } else if self.allowance(id) == 0 {
                blockers.push(Blocker::Rate);
            }
        }
        blockers
    }

    /// The holds on the cluster, on a queue, and on any other gate of these subscriptions.
    fn blocking_holds(&self, queue: &str, subscriptions: &[SubscriptionId]) -> Vec<Blocker> {
        let mut gates = BTreeSet::from([Target::CLUSTER, Target::queue(queue)]);
        for id in subscriptions {
            gates.extend(self.subscription(*id).declared.gates(&self.workers[&id.worker].name));
        }
        let mut blockers = Vec::new();
        for target in gates {
            for (name, hold) in self.holds(&target) {
                blockers.push(Blocker::Hold {
                    target: target.clone(),
                    name: name.clone(),
                    hold: hold.clone(),
                });
            }
        }
        blockers
    }
}
