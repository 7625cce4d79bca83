//! Ten minutes at saturation, in which the rate, memory and disk should stay flat, and the leader should stay.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use latchq::LocalNode;
use tokio::time::sleep_until;

use super::consumers::Consumers;
use super::streams::saturate;
use crate::rig::{QUEUE, Rig, mib, per_second, row};

const MINUTES: u64 = 10;
const REPORTED_MINUTES: [usize; 3] = [2, 5, 10];

/// Memory and disk rise and fall between checkpoints, so each is the most that any node had at any second.
#[derive(Clone, Copy, Default)]
struct Minute {
    rate: f64,
    memory_bytes: u64,
    disk_bytes: u64,
}

impl Minute {
    fn least(self, other: Minute) -> Minute {
        Minute {
            rate: self.rate.min(other.rate),
            memory_bytes: self.memory_bytes.min(other.memory_bytes),
            disk_bytes: self.disk_bytes.min(other.disk_bytes),
        }
    }

    fn most(self, other: Minute) -> Minute {
        Minute {
            rate: self.rate.max(other.rate),
            memory_bytes: self.memory_bytes.max(other.memory_bytes),
            disk_bytes: self.disk_bytes.max(other.disk_bytes),
        }
    }
}

impl fmt::Display for Minute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, {} resident, {} on disk",
            per_second(self.rate),
            mib(self.memory_bytes),
            mib(self.disk_bytes)
        )
    }
}

pub async fn steady() -> Result<()> {
    let rig = Rig::start().await?;
    let consumers = Consumers::one(&rig).await?;
    let first_term = term(&rig).await?;
    let load = saturate(&rig.client, Duration::from_secs(60 * MINUTES));
    let (published, minutes) = futures::future::try_join(load, watch(&rig, &consumers)).await?;
    let elections = term(&rig).await? - first_term;

    // The rows come before the check, since they may explain its failure.
    for nth in REPORTED_MINUTES {
        row(format_args!("At saturation, minute {nth}"), minutes[nth - 1]);
    }
    let warm = &minutes[1..];
    row(
        format_args!("The least of each, minutes 2 to {MINUTES}"),
        warm.iter().copied().fold(warm[0], Minute::least),
    );
    row(
        format_args!("The most of each, minutes 2 to {MINUTES}"),
        warm.iter().copied().fold(warm[0], Minute::most),
    );
    row("Elections meanwhile", elections);
    consumers.finish(&rig, published).await?;
    row("Messages done exactly once", published);
    Ok(())
}

async fn watch(rig: &Rig, consumers: &Consumers) -> Result<Vec<Minute>> {
    let mut next_reading = tokio::time::Instant::now();
    let mut minutes = Vec::new();
    for nth in 1..=MINUTES {
        let mut minute = Minute::default();
        let began = Instant::now();
        let handled_before = consumers.handled();
        for _ in 0..60 {
            next_reading += Duration::from_secs(1);
            sleep_until(next_reading).await;
            minute.memory_bytes = minute.memory_bytes.max(rig.memory("VmRSS")?);
            minute.disk_bytes = rig
                .cluster
                .nodes
                .iter()
                .map(LocalNode::disk_bytes)
                .fold(minute.disk_bytes, u64::max);
        }
        minute.rate = (consumers.handled() - handled_before) as f64 / began.elapsed().as_secs_f64();
        // A worker that falls behind would explain a growing disk.
        let ready = rig.client.queue(QUEUE).await?.ready;
        eprintln!("minute {nth}: {minute}, {ready} messages waiting");
        minutes.push(minute);
    }
    Ok(minutes)
}

async fn term(rig: &Rig) -> Result<u64> {
    let status = rig.client.status().await?;
    status
        .nodes
        .iter()
        .map(|node| node.term)
        .max()
        .context("the status lists no node")
}
