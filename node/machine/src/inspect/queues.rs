use std::collections::{BTreeMap, BTreeSet};

use crate::backlog::Place;
use crate::queue::Queue;
use crate::worker::SubscriptionId;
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
    pub fn queues_after(&self, after: &str) -> impl Iterator<Item = QueueView> {
        let later = (std::ops::Bound::Excluded(after.to_owned()), std::ops::Bound::Unbounded);
        self.index.queue_ids.range(later).map(|(_, id)| self.queue_view(*id))
    }

    pub fn queue_counts(&self) -> impl Iterator<Item = (QueueId, &str, QueueCounts)> {
        self.queues
            .iter()
            .filter(|(_, queue)| !queue.deleted)
            .map(|(id, queue)| {
                let Queue {
                    in_flight,
                    bytes,
                    published,
                    done,
                    ..
                } = *queue;
                let (ready, delayed, dead) = (queue.ready(), queue.count(Line::Delayed), queue.count(Line::Dead));
                (
                    *id,
                    queue.name.as_str(),
                    QueueCounts {
                        ready,
                        in_flight,
                        delayed,
                        dead,
                        bytes,
                        published,
                        done,
                    },
                )
            })
    }

    /// Each topic with its queues.
    pub fn topics(&self) -> impl Iterator<Item = (String, Vec<String>)> {
        (self.topics.iter()).map(|(topic, queues)| {
            (
                topic.clone(),
                queues.iter().map(|id| self.queues[id].name.clone()).collect(),
            )
        })
    }

    pub fn job(&self, id: JobId) -> Option<JobProgress> {
        self.jobs.get(&id).map(|job| job.progress)
    }

    fn queue_view(&self, id: QueueId) -> QueueView {
        let queue = &self.queues[&id];
        let subscriptions: Vec<_> = self.gated_by(&Target::queue(&queue.name)).collect();
        let mut consumers = BTreeMap::<&str, Vec<SubscriptionId>>::new();
        for id in &subscriptions {
            consumers
                .entry(&self.subscription(*id).declared.consumer)
                .or_default()
                .push(*id);
        }
        let consumers = consumers.into_iter().map(|(name, subscriptions)| ConsumerView {
            name: name.to_owned(),
            workers: subscriptions
                .iter()
                .map(|id| self.workers[&id.worker].name.clone())
                .collect(),
            in_flight: subscriptions
                .iter()
                .map(|id| u64::from(self.subscription(*id).live))
                .sum(),
            blocked_by: self.blockers(id, &subscriptions),
        });
        QueueView {
            name: queue.name.clone(),
            settings: queue.settings.clone(),
            ready: queue.ready(),
            behind_key: queue.count(Line::Keyed),
            delayed: queue.count(Line::Delayed),
            in_flight: queue.in_flight,
            dead: queue.count(Line::Dead),
            bytes: queue.bytes,
            published: queue.published,
            done: queue.done,
            oldest: [Line::Suspect, Line::Ready]
                .into_iter()
                .filter_map(|line| self.oldest_in(id, line))
                .min(),
            blocked_by: self.blockers(id, &subscriptions),
            consumers: consumers.collect(),
        }
    }

    /// Looks at the first message of each priority.
    fn oldest_in(&self, queue: QueueId, line: Line) -> Option<Time> {
        let heads = std::iter::successors(self.first_from(Place::start(queue, line)), |(place, _)| {
            self.first_from(Place {
                rank: place.rank + 1,
                last: 0,
                ..*place
            })
        });
        heads.map(|(_, span)| span.run.since).min()
    }

    /// Why none of these subscriptions of a queue would be granted a message.
    fn blockers(&self, id: QueueId, subscriptions: &[SubscriptionId]) -> Vec<Blocker> {
        let queue = &self.queues[&id];
        let attached: Vec<_> = subscriptions
            .iter()
            .filter(|id| self.workers[&id.worker].attached)
            .collect();
        let open: Vec<_> = attached
            .iter()
            .filter(|id| self.subscription(***id).closed_gates == 0)
            .collect();
        let mut blockers = Vec::new();
        if open.is_empty() {
            let theirs = attached
                .iter()
                .flat_map(|id| self.subscription(**id).declared.gates(&self.workers[&id.worker].name));
            for target in theirs
                .chain([Target::CLUSTER, Target::queue(&queue.name)])
                .collect::<BTreeSet<_>>()
            {
                let holds = self.holds(&target).map(|(name, hold)| (name.clone(), hold.clone()));
                blockers.extend(holds.map(|(name, hold)| Blocker::Hold {
                    target: target.clone(),
                    name,
                    hold,
                }));
            }
        }
        if attached.is_empty() {
            blockers.push(Blocker::NoWorker);
        }
        if queue.purges > 0 {
            blockers.push(Blocker::Purge);
        }
        if queue.ready() > 0 && !open.is_empty() {
            if queue
                .settings
                .max_in_flight
                .is_some_and(|max| queue.in_flight >= max.get().into())
            {
                blockers.push(Blocker::MaxInFlight);
            } else if !open.iter().any(|id| self.has_room(***id)) {
                blockers.push(Blocker::PoolFull);
            } else if self.allowance(id) == 0 {
                blockers.push(Blocker::Rate);
            }
        }
        blockers
    }
}
