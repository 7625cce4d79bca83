//! The workload: its queues, and the tasks that publish, pause and consume.

pub mod handlers;
mod operators;
mod producers;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::Result;
use latchq_client::api::QueueSettings;
use latchq_client::{Client, Target};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::history::Recorder;
use crate::testbed::Testbed;

pub const PLAIN: &str = "plain";
pub const KEYED: &str = "keyed";
/// Its handlers outlast a lease.
pub const SLOW: &str = "slow";
/// Consumed with `Receive` and `Settle`.
pub const UNARY: &str = "unary";
/// It has no consumer, so its bodies live through every fault.
pub const PARKED: &str = "parked";
pub const TOPIC: &str = "fan-out";
/// The topic's queues. The first one's consumers declare the named latch.
pub const COPIES: [&str; 2] = ["copy-a", "copy-b"];
pub const QUEUES: [&str; 7] = [PLAIN, KEYED, SLOW, UNARY, PARKED, COPIES[0], COPIES[1]];
pub const NAMED_LATCH: &str = "ready";

pub const MAX_ATTEMPTS: u32 = 3;
pub const SLOW_IN_FLIGHT: u32 = 3;
pub const POOL_MAX: u32 = 4;
pub const LEASE: Duration = Duration::from_millis(1500);
/// Short enough for an outage to leave outcomes unknown.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// What a handler is to do with a message.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Plan {
    Succeed,
    FailOnce,
    FailAlways,
    Reject,
    SnoozeAtTimes,
}

#[derive(Serialize, Deserialize)]
struct Body {
    plan: Plan,
    millis: u64,
    filler: String,
}

/// What each task has.
struct Actor {
    client: Client,
    history: Recorder,
    rng: SmallRng,
    stop: CancellationToken,
    disk_refusals: Arc<AtomicU64>,
}

impl Actor {
    /// False once the traffic is to stop.
    async fn rest(&mut self, millis: std::ops::Range<u64>) -> bool {
        let nap = tokio::time::sleep(Duration::from_millis(self.rng.random_range(millis)));
        self.stop.run_until_cancelled(nap).await.is_some()
    }
}

pub struct Traffic {
    stop: CancellationToken,
    tasks: JoinSet<()>,
    /// They go on while the backlog drains.
    _consumers: JoinSet<()>,
}

impl Traffic {
    pub async fn start(testbed: &Testbed, rng: &mut SmallRng) -> Result<Traffic> {
        let client = testbed.cluster.client();
        for queue in QUEUES {
            let settings = QueueSettings {
                max_attempts: Some(MAX_ATTEMPTS),
                max_in_flight: (queue == SLOW).then_some(SLOW_IN_FLIGHT),
                backoff_ms: Some(20),
                ..Default::default()
            };
            client.set_queue(queue, settings).await?;
        }
        for queue in COPIES {
            client.subscribe(TOPIC, queue).await?;
        }
        client.open_latch(Target::latch(NAMED_LATCH)).await?;

        let stop = CancellationToken::new();
        let mut tasks = JoinSet::new();
        let mut consumers = JoinSet::new();
        let addresses: Vec<_> = testbed
            .cluster
            .nodes
            .iter()
            .map(|node| node.address.to_string())
            .collect();
        let mut actor = |first: usize| -> Result<Actor> {
            let mut addresses = addresses.clone();
            addresses.rotate_left(first % testbed.cluster.nodes.len());
            Ok(Actor {
                client: Client::new(&addresses.join(","))?.with_timeout(CALL_TIMEOUT),
                history: testbed.history.clone(),
                rng: SmallRng::from_rng(rng),
                stop: stop.clone(),
                disk_refusals: testbed.disk_refusals.clone(),
            })
        };
        for nth in 0..3 {
            tasks.spawn(producers::publish_mixed(actor(nth)?, nth));
            tasks.spawn(operators::share_latches(actor(nth)?, testbed.started));
        }
        tasks.spawn(producers::publish_slow(actor(0)?, 3));
        for nth in 0..3 {
            tasks.spawn(operators::pause_and_resume(actor(nth + 1)?, testbed.worker_names()));
        }
        for _ in 0..POOL_MAX {
            consumers.spawn(handlers::receive_unary(testbed.dir.clone(), addresses.clone()));
        }
        Ok(Traffic {
            stop,
            tasks,
            _consumers: consumers,
        })
    }

    /// Ends the publishing and the pausing, once each call has returned.
    pub async fn stop(&mut self) -> Result<()> {
        self.stop.cancel();
        while let Some(ended) = self.tasks.join_next().await {
            ended?;
        }
        Ok(())
    }
}
