//! What the benchmarks share: a cluster, a workload, and the rows of the table.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use latchq::{LocalCluster, LocalNode, Noise, publish_windowed};
use latchq_client::{Client, Delivery, Destination, Message, Subscription, Worker, WorkerBuilder};
use tempfile::TempDir;

use crate::process;
use crate::wide::relay::{Relay, delay_peers};

pub const QUEUE: &str = "orders";
pub const SMALL: usize = 128;
pub const WINDOW: usize = 2000;
/// The window for filling a backlog.
const FILL_WINDOW: usize = 20_000;
const LARGE: usize = 64 * 1024;
const LARGE_WINDOW: usize = 200;
/// What [`Rig::publish_large`] publishes.
pub const LARGE_MESSAGES: u64 = 5_000_000_000 / LARGE as u64;
pub const LARGE_BYTES: u64 = LARGE_MESSAGES * LARGE as u64;

/// Where the nodes and the client are.
#[derive(Clone, Copy)]
pub struct Layout {
    pub nodes: u16,
    /// Whether the client talks to a follower, not to the leader.
    pub on_follower: bool,
    /// What is added to each round trip between two nodes.
    pub peer_delay: Duration,
}

impl Layout {
    pub const PLAIN: Layout = Layout {
        nodes: 3,
        on_follower: false,
        peer_delay: Duration::ZERO,
    };
}

pub struct Rig {
    pub cluster: LocalCluster,
    pub client: Client,
    /// The index of the node that `client` talks to. Left to the election, it would make rates vary from run to run.
    pub client_node: usize,
    _relays: Vec<Relay>,
    _dir: TempDir,
}

/// The `latchq` that was built beside this program.
pub fn latchq() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("latchq"))
}

/// Every node's address, as `--server` takes them. The order begins at the index `first`, and wraps around.
pub fn addresses_from(cluster: &LocalCluster, first: usize) -> String {
    let nodes = cluster.nodes.iter().cycle().skip(first).take(cluster.nodes.len());
    nodes.map(|node| node.address.to_string()).collect::<Vec<_>>().join(",")
}

/// A client with connections of its own, which talks to the node `first` for as long as that answers. Its
/// timeout is longer than the longest gap that is measured.
pub fn client_from(cluster: &LocalCluster, first: usize) -> Result<Client> {
    let client = Client::with_access(&addresses_from(cluster, first), &cluster.nodes[0].access)?;
    Ok(client.with_timeout(Duration::from_secs(60)))
}

/// Adds a handler that only counts.
pub fn counting(worker: WorkerBuilder, subscription: Subscription, handled: Arc<AtomicU64>) -> WorkerBuilder {
    worker.handle(subscription, move |_: Delivery| {
        std::future::ready(_ = handled.fetch_add(1, Relaxed))
    })
}

impl Rig {
    pub async fn start() -> Result<Rig> {
        Rig::laid_out(Layout::PLAIN).await
    }

    pub async fn laid_out(layout: Layout) -> Result<Rig> {
        Rig::start_with(layout, false).await
    }

    async fn start_with(layout: Layout, tls: bool) -> Result<Rig> {
        let dir = tempfile::Builder::new().prefix("latchq-bench-").tempdir()?;
        let mut cluster = LocalCluster::plan(
            &latchq()?,
            dir.path(),
            layout.nodes,
            LocalCluster::free_address(layout.nodes)?,
        );
        if tls {
            cluster.secure(&dir.path().join("credentials"))?;
        }
        let relays = if layout.peer_delay.is_zero() {
            Vec::new()
        } else {
            delay_peers(&mut cluster, layout.peer_delay)?
        };
        cluster.start().await?;
        let leader = cluster.leader().await?;
        let client_node = (leader + usize::from(layout.on_follower)) % cluster.nodes.len();
        Ok(Rig {
            client: client_from(&cluster, client_node)?,
            client_node,
            cluster,
            _relays: relays,
            _dir: dir,
        })
    }

    /// A worker with the default pool, whose handlers only count.
    pub async fn counting_worker(
        &self,
        subscriptions: impl IntoIterator<Item = Subscription>,
    ) -> Result<(Worker, Arc<AtomicU64>)> {
        let mut worker = self.client.worker();
        let handled = Arc::new(AtomicU64::new(0));
        for subscription in subscriptions {
            worker = counting(worker, subscription, handled.clone());
        }
        Ok((worker.start().await?, handled))
    }

    /// Publishes small messages to a queue as fast as it can.
    pub async fn fill(&self, queue: &str, count: u64, shape: impl Fn(u64, Message) -> Message) -> Result<()> {
        let noise = Noise::new(SMALL);
        Ok(publish_windowed(
            &self.client,
            FILL_WINDOW,
            (0..count).map(|nth| (Destination::Queue(queue), shape(nth, noise.message(nth)))),
        )
        .await?)
    }

    /// Publishes 5 GB of large messages to [`QUEUE`].
    pub async fn publish_large(&self) -> Result<()> {
        let noise = Noise::new(LARGE);
        let messages = (0..LARGE_MESSAGES).map(|nth| (Destination::Queue(QUEUE), noise.message(nth)));
        publish_windowed(&self.client, LARGE_WINDOW, messages).await?;
        Ok(())
    }

    /// Waits until exactly this many messages are done, across all queues.
    pub async fn settled(&self, count: u64) -> Result<()> {
        loop {
            let done: u64 = self.client.queues().await?.iter().map(|queue| queue.done).sum();
            ensure!(done <= count, "{done} messages are done, and {count} were published");
            if done == count {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    fn process_ids(&self) -> impl Iterator<Item = u32> {
        self.cluster.nodes.iter().filter_map(LocalNode::process_id)
    }

    /// The most that any node has of `VmRSS` (resident now) or `VmHWM` (resident at the peak), in bytes.
    pub fn memory(&self, field: &str) -> Result<u64> {
        let each = self
            .process_ids()
            .map(|id| process::memory(id, field))
            .collect::<Result<Vec<_>>>()?;
        each.into_iter().max().context("no node is running")
    }

    fn cpu_time(&self) -> Result<Duration> {
        self.process_ids().map(process::cpu_time).sum()
    }

    /// The share of one core that the nodes use together, over five seconds.
    pub async fn cpu_share(&self) -> Result<f64> {
        const SPAN: Duration = Duration::from_secs(5);
        let before = self.cpu_time()?;
        tokio::time::sleep(SPAN).await;
        Ok((self.cpu_time()? - before).div_duration_f64(SPAN))
    }
}

/// Messages that are published, handled and settled.
#[derive(Clone)]
pub struct Workload {
    pub messages: u64,
    pub queues: Vec<String>,
    /// Whether the queues get each message through a topic, or take turns.
    pub through_topic: bool,
    pub latches: usize,
    pub tls: bool,
    pub shape: fn(u64, Message) -> Message,
}

impl Workload {
    pub fn plain() -> Workload {
        Workload {
            messages: 2_000_000,
            queues: vec![QUEUE.into()],
            through_topic: false,
            latches: 0,
            tls: false,
            shape: |_, message| message,
        }
    }

    /// Deliveries a second, on a fresh cluster.
    pub async fn rate(&self) -> Result<f64> {
        let rig = Rig::start_with(Layout::PLAIN, self.tls).await?;
        let latches: Vec<_> = (0..self.latches).map(|nth| format!("latch-{nth}")).collect();
        for latch in &latches {
            rig.client.open_latch(latchq_client::Target::latch(latch)).await?;
        }
        let subscriptions: Vec<_> = self
            .queues
            .iter()
            .map(|queue| latches.iter().fold(Subscription::new(queue), Subscription::latch))
            .collect();
        let (_worker, handled) = rig.counting_worker(subscriptions).await?;
        let mut destinations: Vec<_> = self.queues.iter().map(Destination::from).collect();
        if self.through_topic {
            for queue in &self.queues {
                rig.client.subscribe("topic", queue).await?;
            }
            destinations = vec![Destination::Topic("topic")];
        }
        let deliveries = self.messages * (self.queues.len() / destinations.len()) as u64;

        let noise = Noise::new(SMALL);
        let started = Instant::now();
        let messages = (0..self.messages).map(|nth| {
            (
                destinations[nth as usize % destinations.len()],
                (self.shape)(nth, noise.message(nth)),
            )
        });
        publish_windowed(&rig.client, WINDOW, messages).await?;
        while handled.load(Relaxed) < deliveries {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        rig.settled(deliveries).await?;
        ensure!(handled.load(Relaxed) == deliveries, "some messages were handled twice");
        Ok(deliveries as f64 / started.elapsed().as_secs_f64())
    }
}

/// The median rate of each workload, over interleaved runs.
pub async fn median_rates(workloads: &[Workload], runs: usize) -> Result<Vec<f64>> {
    let mut rates = vec![Vec::new(); workloads.len()];
    for _ in 0..runs {
        for (workload, rates) in workloads.iter().zip(&mut rates) {
            rates.push(workload.rate().await?);
        }
    }
    Ok(rates.into_iter().map(|rates| percentile(rates, 50)).collect())
}

pub fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

pub fn per_second(rate: f64) -> String {
    if rate >= 100_000.0 {
        format!("{:.0}k a second", rate / 1000.0)
    } else {
        format!("{:.1}k a second", rate / 1000.0)
    }
}

pub fn mib(bytes: u64) -> String {
    format!("{} MiB", bytes >> 20)
}

pub fn row(measure: impl std::fmt::Display, result: impl std::fmt::Display) {
    println!("| {measure} | {result} |");
}
