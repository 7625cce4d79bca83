//! The client library's streams, in other layouts and over many connections.

use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use latchq::{Noise, publish_windowed};
use latchq_client::{Client, Destination};

use super::callers::{Caller, keep_calling, random_body};
use super::consumers::Consumers;
use super::{RUN, relay};
use crate::rig::{Layout, QUEUE, Rig, SMALL, WINDOW, client_from, per_second, row};

pub async fn layouts() -> Result<()> {
    const PEER_DELAY: Duration = Duration::from_millis(2);
    let measured = tokio::task::spawn_blocking(|| relay::measured_millis(PEER_DELAY)).await??;
    let distant = format!("{PEER_DELAY:?} between nodes (a round trip measured {measured:.2} ms)");
    layout_row("Plain: three nodes, one client on the leader", Layout::PLAIN).await?;
    layout_row(
        "The client on a follower",
        Layout {
            on_follower: true,
            ..Layout::PLAIN
        },
    )
    .await?;
    layout_row(
        "Five nodes",
        Layout {
            nodes: 5,
            ..Layout::PLAIN
        },
    )
    .await?;
    layout_row(
        &distant,
        Layout {
            peer_delay: PEER_DELAY,
            ..Layout::PLAIN
        },
    )
    .await
}

async fn layout_row(measure: &str, layout: Layout) -> Result<()> {
    let rig = Rig::laid_out(layout).await?;
    let consumers = Consumers::one(&rig).await?;
    saturated_row(measure, &rig, consumers).await
}

pub async fn many_workers() -> Result<()> {
    const WORKERS: usize = 1000;
    let rig = Rig::start().await?;
    let mut consumers = Consumers::default();
    for nth in 0..WORKERS {
        let client = client_from(&rig.cluster, nth)?;
        consumers.add_worker(&client).await?;
    }
    saturated_row("1,000 workers on one queue, spread over the nodes", &rig, consumers).await
}

async fn saturated_row(measure: &str, rig: &Rig, consumers: Consumers) -> Result<()> {
    let started = Instant::now();
    let published = saturate(&rig.client, RUN).await?;
    let finished = consumers.finish(rig, published).await?;
    row(
        measure,
        per_second(published as f64 / (finished - started).as_secs_f64()),
    );
    Ok(())
}

/// Keeps the window full of small messages for this long, and returns how many it published.
pub async fn saturate(client: &Client, duration: Duration) -> Result<u64> {
    let noise = Noise::new(SMALL);
    let deadline = Instant::now() + duration;
    let mut published = 0;
    let messages = (0..u64::MAX).map_while(|nth| {
        published = nth;
        (Instant::now() < deadline).then(|| (Destination::Queue(QUEUE), noise.message(nth)))
    });
    publish_windowed(client, WINDOW, messages).await?;
    Ok(published)
}

struct Producer(Client);

#[async_trait]
impl Caller for Producer {
    async fn call(&mut self) -> Result<u64> {
        self.0.publish(QUEUE, random_body()).await?;
        Ok(1)
    }
}

pub async fn many_producers() -> Result<()> {
    const PRODUCERS: usize = 500;
    let rig = Rig::start().await?;
    let consumers = Consumers::one(&rig).await?;
    let mut producers = Vec::new();
    let mut untimed = 0;
    for nth in 0..PRODUCERS {
        let mut producer = Producer(client_from(&rig.cluster, nth)?);
        // A client connects on first use.
        untimed += producer.call().await?;
        producers.push(producer);
    }
    let started = Instant::now();
    let published = keep_calling(producers).await?;
    let finished = consumers.finish(&rig, untimed + published).await?;
    row(
        "500 producers spread over the nodes, one publish in flight each",
        per_second(published as f64 / (finished - started).as_secs_f64()),
    );
    Ok(())
}
