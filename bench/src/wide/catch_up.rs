//! A follower that has lost its disk gets a large backlog back, while the cluster serves.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use latchq::Signal;
use latchq_client::Client;
use latchq_client::api::{Node, Role};
use tokio::time::{sleep, timeout};

use super::callers::random_body;
use crate::process;
use crate::rig::{LARGE_BYTES, LARGE_MESSAGES, QUEUE, Rig, mib, millis, row};

const OTHER_QUEUE: &str = "other";
const LONGEST_CATCH_UP: Duration = Duration::from_secs(900);

pub async fn catch_up() -> Result<()> {
    let mut rig = Rig::start().await?;
    let client = rig.client.clone();
    rig.publish_large().await?;
    client.publish(OTHER_QUEUE, random_body()).await?;

    let leader = rig.cluster.leader().await?;
    let leader_status = status_of(&client, &rig.cluster.nodes[leader].name).await?;
    let applied = leader_status
        .and_then(|node| node.applied)
        .context("the leader has applied nothing")?;
    let wiped = (leader + 1) % rig.cluster.nodes.len();
    let node = &mut rig.cluster.nodes[wiped];
    node.end(Signal::SIGKILL).await?;
    std::fs::remove_dir_all(&node.dir)?;
    let name = node.name.clone();
    let started = Instant::now();
    node.start()?;

    let caught_up = AtomicBool::new(false);
    let watching = futures::future::try_join(
        voter_again(&client, &name, applied, &caught_up),
        slowest_publish(&client, &caught_up),
    );
    let (finished, slowest) = tokio::select! {
        ended = rig.cluster.any_exit() => bail!("{}", ended?),
        watched = timeout(LONGEST_CATCH_UP, watching) => watched.context("the node did not catch up")??,
    };

    let node = &rig.cluster.nodes[wiped];
    let peak_memory = process::memory(node.process_id().context("the node is not running")?, "VmHWM")?;
    ensure!(
        node.disk_bytes() >= LARGE_BYTES,
        "the node's directory is smaller than the backlog"
    );
    let ready = client.queue(QUEUE).await?.ready;
    ensure!(ready == LARGE_MESSAGES, "{ready} messages are left of {LARGE_MESSAGES}");

    let seconds = (finished - started).as_secs_f64();
    row(
        "A wiped node is a caught-up voter again, with 5 GB, after",
        format_args!("{seconds:.1} s, {:.0} MB/s", LARGE_BYTES as f64 / 1e6 / seconds),
    );
    row("Its memory at the peak", mib(peak_memory));
    row(
        "Slowest publish on another queue meanwhile",
        format_args!("{:.0} ms", millis(slowest)),
    );
    Ok(())
}

/// A node that rejoins is not a member for a moment.
async fn status_of(client: &Client, name: &str) -> Result<Option<Node>> {
    let status = client.status().await?;
    Ok(status.nodes.into_iter().find(|node| node.name == name))
}

/// Returns when the node was first seen as a voter that has applied this much.
async fn voter_again(client: &Client, name: &str, applied: u64, caught_up: &AtomicBool) -> Result<Instant> {
    loop {
        let node = status_of(client, name).await?.unwrap_or_default();
        if matches!(node.role(), Role::Follower | Role::Leader) && node.applied >= Some(applied) {
            caught_up.store(true, Relaxed);
            return Ok(Instant::now());
        }
        sleep(Duration::from_millis(50)).await;
    }
}

/// It sees its last publish through, which the change of voters may make the slowest.
async fn slowest_publish(client: &Client, caught_up: &AtomicBool) -> Result<Duration> {
    let mut slowest = Duration::ZERO;
    while !caught_up.load(Relaxed) {
        let sent = Instant::now();
        client.publish(OTHER_QUEUE, random_body()).await?;
        slowest = slowest.max(sent.elapsed());
        sleep(Duration::from_millis(5)).await;
    }
    Ok(slowest)
}
