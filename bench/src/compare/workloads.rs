//! One run of one workload on one system.

use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::FutureExt;
use tokio::task::coop::unconstrained;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::bodies::{Bodies, Tally};
use super::failover;
use super::results::Sample;
use super::rows::Workload;
use super::systems::{Publisher, Publishing, Queue, System};
use super::usage::{Meter, quiet};
use crate::rig::SMALL;

/// How many messages a peer's consumer asks for ahead, where the workload has no window to match.
const PREFETCH: u16 = 2000;
const IDLE_PAUSE: Duration = Duration::from_millis(2);
const WARM_UP: u64 = 100;
const TICK: Duration = Duration::from_millis(1);
/// What a run may take beyond a multiple of its duration. One timer covers it all, so no message needs its own.
const PATIENCE: Duration = Duration::from_secs(40);

#[derive(Clone, Copy)]
pub struct Plan {
    pub workload: Workload,
    /// How long to publish.
    pub duration: Duration,
    /// Messages a second, for [`Workload::Paced`].
    pub pace: f64,
    pub batched: bool,
    /// Whether a backlog is drained before its queue is deleted.
    pub drains: bool,
}

pub struct Measured {
    pub sample: Sample,
    pub drain: Option<Sample>,
}

impl From<f64> for Measured {
    fn from(value: f64) -> Measured {
        Measured {
            sample: Sample { value, usage: None },
            drain: None,
        }
    }
}

/// Runs on a fresh queue, and leaves the cluster quiet and without it.
pub async fn run(system: &mut dyn System, plan: Plan) -> Result<Measured> {
    let queue = fresh_queue(system).await?;
    let measured = timeout(patience(plan.duration), measure(system, &queue, plan)).await;
    let cleared = clear(system, &queue).await;
    let measured = measured.context("the run timed out")??;
    cleared?;
    Ok(measured)
}

/// How long a run that publishes for this long may take.
pub fn patience(publishing: Duration) -> Duration {
    publishing * 5 + PATIENCE
}

pub async fn fresh_queue(system: &mut dyn System) -> Result<Queue> {
    static QUEUES: AtomicU64 = AtomicU64::new(0);
    let name = format!("q{}", QUEUES.fetch_add(1, Relaxed));
    let leader = timeout(PATIENCE, system.create_queue(&name))
        .await
        .context("making the queue timed out")??;
    Ok(Queue { name, leader })
}

/// Deletes the queue, and waits for the cluster to be quiet.
pub async fn clear(system: &mut dyn System, queue: &Queue) -> Result<()> {
    timeout(PATIENCE, system.delete_queue(queue))
        .await
        .context("deleting the queue timed out")??;
    quiet(system.nodes().process_ids()).await
}

async fn measure(system: &mut dyn System, queue: &Queue, plan: Plan) -> Result<Measured> {
    match plan.workload {
        Workload::Flow { size, .. } => flow(system, queue, plan, size).await,
        Workload::Backlog { .. } => backlog(system, queue, plan).await,
        Workload::Idle => idle(system, queue, plan).await,
        Workload::Paced => paced(system, queue, plan).await,
        Workload::Failover(fault) => Ok(failover::longest_gap(system, queue, fault).await?.into()),
    }
}

async fn flow(system: &mut dyn System, queue: &Queue, plan: Plan, size: usize) -> Result<Measured> {
    let tally = Tally::new(size, plan.duration);
    system
        .consume(queue, plan.workload.window().try_into()?, tally.clone())
        .await?;
    let mut window = Window::open(system, queue, plan, Bodies::new(size)).await?;
    let meter = Meter::start(system.nodes().process_ids())?;
    let started = Instant::now();
    let count = window.saturate(plan.duration).await?;
    tally.all_arrived(count).await?;
    system.acknowledged(queue, count).await?;
    Ok(Measured {
        sample: rate(count, started, meter)?,
        drain: None,
    })
}

async fn backlog(system: &mut dyn System, queue: &Queue, plan: Plan) -> Result<Measured> {
    let mut window = Window::open(system, queue, plan, Bodies::new(SMALL)).await?;
    let meter = Meter::start(system.nodes().process_ids())?;
    let started = Instant::now();
    let count = window.saturate(plan.duration).await?;
    let sample = rate(count, started, meter)?;
    if !plan.drains {
        return Ok(Measured { sample, drain: None });
    }

    // This lets a checkpoint that is under way end. latchq then holds only a small tail of the backlog in memory.
    quiet(system.nodes().process_ids()).await?;
    let tally = Tally::new(SMALL, plan.duration);
    let meter = Meter::start(system.nodes().process_ids())?;
    system.consume(queue, PREFETCH, tally.clone()).await?;
    tally.all_arrived(count).await?;
    system.acknowledged(queue, count).await?;
    // Timed from the first delivery, because making a consumer costs NATS an election.
    Ok(Measured {
        sample,
        drain: Some(rate(count, tally.first_arrival()?, meter)?),
    })
}

fn rate(count: u64, started: Instant, meter: Meter) -> Result<Sample> {
    Ok(Sample {
        value: count as f64 / started.elapsed().as_secs_f64(),
        usage: Some(meter.finish(count)?),
    })
}

async fn idle(system: &mut dyn System, queue: &Queue, plan: Plan) -> Result<Measured> {
    let tally = Tally::new(SMALL, plan.duration);
    system.consume(queue, PREFETCH, tally.clone()).await?;
    let mut window = Window::open(system, queue, plan, Bodies::timed(SMALL)).await?;
    let started = Instant::now();
    while started.elapsed() < plan.duration {
        window.send(1).await?;
        window.confirm().await?;
        sleep(IDLE_PAUSE).await;
        tally.all_arrived(window.confirmed).await?;
    }
    Ok(tally.latency_seconds(50)?.into())
}

async fn paced(system: &mut dyn System, queue: &Queue, plan: Plan) -> Result<Measured> {
    let tally = Tally::new(SMALL, plan.duration);
    system.consume(queue, PREFETCH, tally.clone()).await?;
    let mut window = Window::open(system, queue, plan, Bodies::timed(SMALL)).await?;
    // Connections and first allocations are not what this row measures.
    window.send(WARM_UP).await?;
    tally.all_arrived(WARM_UP).await?;
    tally.forget_latencies();

    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let started = Instant::now();
    while started.elapsed() < plan.duration {
        ticks.tick().await;
        if window.unconfirmed() > 0 {
            unconstrained(window.confirm()).now_or_never().transpose()?;
        }
        let due = WARM_UP + (started.elapsed().as_secs_f64() * plan.pace) as u64;
        window.send(due.saturating_sub(window.bodies.made())).await?;
    }
    tally.all_arrived(window.finish().await?).await?;
    Ok(tally.latency_seconds(99)?.into())
}

/// A publisher on the queue's leader that keeps a bounded number of messages unconfirmed.
struct Window {
    publisher: Box<dyn Publisher>,
    bodies: Bodies,
    size: u64,
    confirmed: u64,
}

impl Window {
    async fn open(system: &dyn System, queue: &Queue, plan: Plan, bodies: Bodies) -> Result<Window> {
        let size = plan.workload.window();
        let publishing = if plan.batched {
            Publishing::Batched { window: size }
        } else {
            Publishing::Plain
        };
        Ok(Window {
            publisher: system.publisher(queue, publishing).await?,
            bodies,
            size,
            confirmed: 0,
        })
    }

    fn unconfirmed(&self) -> u64 {
        self.bodies.made() - self.confirmed
    }

    /// Sends as many of `most` messages as there is room for.
    async fn send(&mut self, most: u64) -> Result<()> {
        let count = most.min(self.size - self.unconfirmed());
        self.publisher.send(&mut self.bodies, count).await
    }

    /// Waits for one confirmation, and takes all that have come.
    async fn confirm(&mut self) -> Result<()> {
        let count = poll_fn(|context| self.publisher.poll_confirmed(context)).await?;
        self.confirmed += count;
        Ok(())
    }

    /// Waits for every confirmation, and returns how many messages were published.
    async fn finish(&mut self) -> Result<u64> {
        self.publisher.end_batch().await?;
        while self.unconfirmed() > 0 {
            self.confirm().await?;
        }
        Ok(self.confirmed)
    }

    /// Keeps the window full for this long, then finishes. It reads the clock once for each refill.
    async fn saturate(&mut self, duration: Duration) -> Result<u64> {
        let started = Instant::now();
        while started.elapsed() < duration {
            self.send(u64::MAX).await?;
            self.confirm().await?;
        }
        self.finish().await
    }
}
