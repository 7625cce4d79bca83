//! Memory and disk under large backlogs.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use latchq::Signal;
use latchq_client::{Delivery, Message, Outcome, Subscription, Target};
use tokio::time::sleep;

use crate::rig::{LARGE_MESSAGES, QUEUE, Rig, mib, per_second, row};

const HOUR: Duration = Duration::from_secs(3600);

pub async fn backlog() -> Result<()> {
    const MESSAGES: u64 = 10_000_000;
    let mut rig = Rig::start().await?;
    let (_worker, _) = rig.counting_worker([Subscription::new(QUEUE)]).await?;
    let held = rig.client.pause([Target::queue(QUEUE)]).await?;
    let started = Instant::now();
    rig.fill(QUEUE, MESSAGES, |_, message| message).await?;
    row(
        "Fill a paused backlog of 10 million",
        per_second(MESSAGES as f64 / started.elapsed().as_secs_f64()),
    );
    row(
        "Memory of a node with that backlog",
        format_args!(
            "{}; {} at the peak",
            mib(rig.memory("VmRSS")?),
            mib(rig.memory("VmHWM")?)
        ),
    );

    let node = &mut rig.cluster.nodes[2];
    node.end(Signal::SIGKILL).await?;
    let started = Instant::now();
    node.start()?;
    while !node
        .client()
        .queue(QUEUE)
        .await
        .is_ok_and(|queue| queue.ready == MESSAGES)
    {}
    row(
        "A node killed on that backlog serves again after",
        format_args!("{:.2} s", started.elapsed().as_secs_f64()),
    );

    let started = Instant::now();
    held.release().await?;
    rig.settled(MESSAGES).await?;
    row(
        "Drain that backlog from disk",
        per_second(MESSAGES as f64 / started.elapsed().as_secs_f64()),
    );
    Ok(())
}

/// What a record costs: a node's memory with five million such messages, less its memory with as many plain ones.
pub async fn records() -> Result<()> {
    const MESSAGES: u64 = 5_000_000;
    async fn resident(shape: fn(u64, Message) -> Message) -> Result<u64> {
        let rig = Rig::start().await?;
        rig.fill(QUEUE, MESSAGES, shape).await?;
        sleep(Duration::from_secs(8)).await;
        rig.memory("VmRSS")
    }
    let plain = resident(|_, message| message).await?;
    let cost = |bytes: u64| format!("{} bytes each", bytes.saturating_sub(plain) / MESSAGES);
    row(
        "Memory of 5 million messages with random delays",
        cost(resident(|_, message| message.delay(HOUR + HOUR.mul_f64(rand::random()))).await?),
    );
    row(
        "Memory of 5 million messages over 10,000 keys",
        cost(resident(|nth, message| message.key((nth % 10_000).to_string())).await?),
    );
    row(
        "Memory of 5 million messages with a key each",
        cost(resident(|nth, message| message.key(nth.to_string())).await?),
    );
    Ok(())
}

pub async fn disk() -> Result<()> {
    let rig = Rig::start().await?;
    let client = &rig.client;
    client.publish("paused", "paused").await?;
    client.pause([Target::queue("paused")]).await?;
    client.publish(QUEUE, Message::new("delayed").delay(HOUR)).await?;
    client.publish(QUEUE, "dead").await?;
    let handle = async |message: Delivery| {
        if message.body == "dead" {
            Outcome::reject("on purpose")
        } else {
            Outcome::DONE
        }
    };
    let _worker = client.worker().handle(QUEUE, handle).start().await?;
    rig.publish_large().await?;
    rig.settled(LARGE_MESSAGES).await?;
    sleep(Duration::from_secs(15)).await;

    let stuck = client.peek("paused", 1).await?.len()
        + client.peek(QUEUE, 1).await?.len()
        + client.queue(QUEUE).await?.dead as usize;
    ensure!(stuck == 3, "a stuck message was lost");
    let most = rig
        .cluster
        .nodes
        .iter()
        .map(latchq::LocalNode::disk_bytes)
        .max()
        .unwrap_or(0);
    row(
        "A node's directory, 15 s after 5 GB passed three stuck messages",
        mib(most),
    );
    Ok(())
}
