//! The last two minutes, as this node saw them. The console draws them, and the doctor tells growth from size by them.
//! They are not replicated or stored, so they begin again with the node, and after it has been out of touch.

mod churn;
mod series;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use churn::Churn;
use latchq_machine::{QueueId, WorkerId};
use rustc_hash::FxHashMap;
pub(crate) use series::{Second, Series};
use tokio::time::MissedTickBehavior;

use super::Observer;
use crate::Error;
use crate::cluster::ThisNode;
use crate::group::Group;

pub(crate) const KEPT: Second = 120;
/// For all the queues that change, and again for all handlers. Past it, each is remembered for less time.
const POINTS: usize = 400_000;
const FEWEST_POINTS: usize = 6;
/// After a longer gap, all that happened in it would look like one second's work.
const LONGEST_GAP: Second = 3;

#[derive(Default)]
pub(crate) struct Trends {
    /// Of the first sample, and of the last.
    pub began: Option<Second>,
    pub now: Second,
    pub queues: FxHashMap<QueueId, Series<Flow>>,
    /// By worker and subscription.
    pub handlers: FxHashMap<(WorkerId, usize), HandlerTrend>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Flow {
    pub ready: u64,
    pub published: u64,
    pub done: u64,
    pub dead: u64,
}

pub(crate) struct HandlerTrend {
    pub first_seen: Second,
    /// How many messages it had handled, and how long they had taken.
    pub work: Series<(u64, Duration)>,
    pub churn: Churn,
}

impl Trends {
    pub fn ago(&self, seconds: Second) -> Second {
        self.now.saturating_sub(seconds)
    }

    /// How much a queue's counter rose in each of the last `seconds`, or of as many as are known.
    pub fn rate(&self, queue: QueueId, seconds: Second, counter: fn(Flow) -> u64) -> f64 {
        let ends = self
            .queues
            .get(&queue)
            .and_then(|flows| flows.from(self.ago(seconds)).zip(flows.at(self.now)));
        let Some(((since, then), now)) = ends.filter(|((since, _), _)| *since < self.now) else {
            return 0.0;
        };
        counter(now).saturating_sub(counter(then)) as f64 / f64::from(self.now - since)
    }

    fn sample(&mut self, now: Second, node: &ThisNode) {
        if now > self.now + LONGEST_GAP {
            self.began = None;
            self.queues.clear();
        }
        let previous = self.began.is_some().then_some(self.now);
        self.began.get_or_insert(now);
        self.now = now;
        self.sample_queues(&node.group, previous);
        self.sample_handlers(node);
    }

    /// `previous` is the time of the sample before this one.
    fn sample_queues(&mut self, group: &Group, previous: Option<Second>) {
        let oldest = self.ago(KEPT);
        let room = room_for(self.queues.values());
        let mut known = std::mem::take(&mut self.queues);
        for queue in group.queue_summaries(String::new()) {
            let mut flows = known.remove(&queue.id).unwrap_or_else(|| {
                let mut flows = Series::default();
                // A queue that is new since the last sample was empty then.
                if let Some(previous) = previous {
                    flows.record(previous, Flow::default(), oldest, room);
                }
                flows
            });
            let flow = Flow {
                ready: queue.counts.ready,
                published: queue.counts.published,
                done: queue.counts.done,
                dead: queue.counts.dead,
            };
            flows.record(self.now, flow, oldest, room);
            self.queues.insert(queue.id, flows);
        }
    }

    fn sample_handlers(&mut self, node: &ThisNode) {
        let now = self.now;
        let oldest = self.ago(KEPT);
        let mut known = std::mem::take(&mut self.handlers);
        let room = room_for(known.values().map(|trend| &trend.work));
        for (worker, stats) in node.telemetry.all() {
            for (index, used) in stats.handlers.iter().enumerate() {
                let mut trend = known.remove(&(worker, index)).unwrap_or_else(|| HandlerTrend {
                    first_seen: now,
                    work: Series::default(),
                    churn: Churn::new(used),
                });
                let work = (used.handled, Duration::from_micros(used.handler_time_us));
                trend.work.record(now, work, oldest, room);
                let limits = || node.group.view(|machine| machine.worker(worker))?.limits(Some(index));
                trend.churn.observe(now, used, limits);
                self.handlers.insert((worker, index), trend);
            }
        }
    }
}

fn room_for<'a, T: 'a>(all: impl Iterator<Item = &'a Series<T>>) -> usize {
    (POINTS / all.filter(|series| series.has_changed()).count().max(1)).max(FEWEST_POINTS)
}

impl Observer {
    pub async fn keep_sampling(self: Arc<Self>) -> Result<(), Error> {
        let started = Instant::now();
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            seconds.tick().await;
            if self.node.group.is_ready() {
                let observer = self.clone();
                let sample = move || {
                    let mut trends = observer.trends.lock();
                    trends.sample(started.elapsed().as_secs() as Second, &observer.node);
                };
                // With many queues it takes milliseconds. If it fails, the node is better off without it than stopped.
                drop(tokio::task::spawn_blocking(sample).await);
            }
        }
    }
}
