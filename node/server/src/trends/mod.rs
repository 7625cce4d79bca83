//! The last two minutes, as this node saw them. The console draws them, and the doctor tells growth from size by them.
//! They are not replicated or stored, so they begin again with the node, and after it has been out of touch.

mod churn;
mod series;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use churn::Churn;
use latchq_machine::{Machine, QueueCounts, QueueId, WorkerId};
use rustc_hash::FxHashMap;
pub(crate) use series::{Second, Series};
use tokio::time::MissedTickBehavior;

use crate::Error;
use crate::cluster::Cluster;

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

    fn sample(&mut self, now: Second, cluster: &Cluster) {
        if now > self.now + LONGEST_GAP {
            (self.began, self.queues) = Default::default();
        }
        let before = self.began.map(|_| self.now);
        (self.began, self.now) = (self.began.or(Some(now)), now);
        let counts = cluster
            .state
            .lock()
            .machine()
            .queue_counts()
            .map(|(id, _, counts)| (id, counts))
            .collect();
        self.sample_queues(counts, before);
        self.sample_handlers(cluster.state.lock().machine());
    }

    fn sample_queues(&mut self, counts: Vec<(QueueId, QueueCounts)>, before: Option<Second>) {
        let (oldest, room) = (self.ago(KEPT), room_for(self.queues.values()));
        let mut known = std::mem::take(&mut self.queues);
        let recorded = counts.into_iter().map(
            |(
                id,
                QueueCounts {
                    ready,
                    published,
                    done,
                    dead,
                    ..
                },
            )| {
                let mut flows = known.remove(&id).unwrap_or_else(|| {
                    // A queue that is new since the last sample was empty then.
                    let mut flows = Series::default();
                    before
                        .into_iter()
                        .for_each(|before| flows.record(before, Flow::default(), oldest, room));
                    flows
                });
                flows.record(
                    self.now,
                    Flow {
                        ready,
                        published,
                        done,
                        dead,
                    },
                    oldest,
                    room,
                );
                (id, flows)
            },
        );
        self.queues = recorded.collect();
    }

    fn sample_handlers(&mut self, machine: &Machine) {
        let (mut known, now, oldest) = (std::mem::take(&mut self.handlers), self.now, self.ago(KEPT));
        let room = room_for(known.values().map(|trend| &trend.work));
        for (worker, stats) in machine.pool_stats() {
            for (index, used) in stats.handlers.iter().enumerate() {
                let new = || HandlerTrend {
                    first_seen: now,
                    work: Series::default(),
                    churn: Churn::new(used),
                };
                let mut trend = known.remove(&(worker, index)).unwrap_or_else(new);
                trend.work.record(now, (used.handled, used.handler_time), oldest, room);
                trend
                    .churn
                    .observe(now, used, || machine.worker(worker)?.limits(Some(index)));
                self.handlers.insert((worker, index), trend);
            }
        }
    }
}

fn room_for<'a, T: 'a>(all: impl Iterator<Item = &'a Series<T>>) -> usize {
    (POINTS / all.filter(|series| series.has_changed()).count().max(1)).max(FEWEST_POINTS)
}

pub(crate) async fn keep_sampling(cluster: Arc<Cluster>) -> Result<(), Error> {
    let (started, mut seconds) = (Instant::now(), tokio::time::interval(Duration::from_secs(1)));
    seconds.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        seconds.tick().await;
        if cluster.is_ready() {
            let cluster = cluster.clone();
            let sample = move || {
                cluster
                    .trends
                    .lock()
                    .sample(started.elapsed().as_secs() as Second, &cluster)
            };
            // With many queues it takes milliseconds. If it fails, the node is better off without it than stopped.
            drop(tokio::task::spawn_blocking(sample).await);
        }
    }
}
