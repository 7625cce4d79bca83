//! What the benchmarks share: a cluster, a workload, and readings from `/proc`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use latchq::{LocalCluster, Noise, publish_windowed};
use latchq_client::{Client, Delivery, Destination, Message, Subscription, Worker};
use tempfile::TempDir;

pub const QUEUE: &str = "orders";
pub const SMALL: usize = 128;
pub const WINDOW: usize = 2000;
/// The window for filling a backlog.
pub const FILL_WINDOW: usize = 20_000;

pub struct Rig {
    pub cluster: LocalCluster,
    pub client: Client,
    _dir: TempDir,
}

/// The `latchq` that was built beside this program.
pub fn latchq() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("latchq"))
}

impl Rig {
    pub async fn start() -> Result<Rig> {
        Rig::start_with(false).await
    }

    async fn start_with(tls: bool) -> Result<Rig> {
        let dir = tempfile::Builder::new().prefix("latchq-bench-").tempdir()?;
        let mut cluster = LocalCluster::plan(&latchq()?, dir.path(), 3, LocalCluster::free_address(3)?);
        if tls {
            cluster.secure(&dir.path().join("credentials"))?;
        }
        cluster.start().await?;
        Ok(Rig { client: cluster.client().with_timeout(Duration::from_secs(60)), cluster, _dir: dir })
    }

    /// A worker with the default pool, whose handlers only count.
    pub async fn counting_worker(
        &self,
        subscriptions: impl IntoIterator<Item = Subscription>,
    ) -> Result<(Worker, Arc<AtomicU64>)> {
        let (mut worker, handled) = (self.client.worker(), Arc::new(AtomicU64::new(0)));
        for subscription in subscriptions {
            let handled = handled.clone();
            worker =
                worker.handle(subscription, move |_: Delivery| std::future::ready(_ = handled.fetch_add(1, Relaxed)));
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

    fn read_proc(&self, file: &str) -> Result<Vec<String>> {
        let read = |id| std::fs::read_to_string(format!("/proc/{id}/{file}")).context("these benchmarks need Linux");
        self.cluster.nodes.iter().filter_map(|node| node.process_id()).map(read).collect()
    }

    /// The most that any node has of `VmRSS` (resident now) or `VmHWM` (resident at the peak), in bytes.
    pub fn memory(&self, field: &str) -> Result<u64> {
        let kib = |status: &String| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(field)?.trim_matches([':', ' ', '\t', 'k', 'B']).parse::<u64>().ok())
        };
        Ok(self.read_proc("status")?.iter().filter_map(kib).max().context("no node is running")? * 1024)
    }

    /// The share of one core that the nodes use together, over five seconds.
    pub async fn cpu_share(&self) -> Result<f64> {
        let ticks = || -> Result<u64> {
            let stats = self.read_proc("stat")?;
            Ok(stats
                .iter()
                .flat_map(|stat| stat.split(' ').skip(13).take(2))
                .map(str::parse::<u64>)
                .sum::<Result<u64, _>>()?)
        };
        let before = ticks()?;
        tokio::time::sleep(Duration::from_secs(5)).await;
        Ok((ticks()? - before) as f64 / 500.0)
    }
}

/// Messages that are published, handled and settled.
#[derive(Clone)]
pub struct Workload {
    pub messages: u64,
    pub size: usize,
    pub window: usize,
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
            size: SMALL,
            window: WINDOW,
            queues: vec![QUEUE.into()],
            through_topic: false,
            latches: 0,
            tls: false,
            shape: |_, message| message,
        }
    }

    /// Deliveries a second, on a fresh cluster.
    pub async fn rate(&self) -> Result<f64> {
        let rig = Rig::start_with(self.tls).await?;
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

        let (noise, started) = (Noise::new(self.size), Instant::now());
        let messages = (0..self.messages)
            .map(|nth| (destinations[nth as usize % destinations.len()], (self.shape)(nth, noise.message(nth))));
        publish_windowed(&rig.client, self.window, messages).await?;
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
