//! The leader's watch over disks: the voters' free space, and its own fsync.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use latchq_machine::Command;
use latchq_store::Log;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::{leadership, peer};

const INTERVAL: Duration = Duration::from_millis(250);
/// A node that is low on space and silent for this long is down, and no longer keeps publishes out.
const GONE: Duration = Duration::from_secs(10);
/// An fsync that takes this many election timeouts is stuck.
const STUCK_TIMEOUTS: u32 = 10;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Room {
    pub free_bytes: u64,
    /// Room for the log and a checkpoint, and for a second copy of the state, which a compaction or a snapshot needs.
    pub reserve_bytes: u64,
}

impl Room {
    pub(crate) fn is_low(self, spare_eighths: u64) -> bool {
        self.free_bytes
            < self
                .reserve_bytes
                .saturating_add(self.reserve_bytes / 8 * spare_eighths)
    }
}

pub(crate) fn room(cluster: &Cluster) -> Room {
    let reserve_bytes = cluster
        .config
        .disk_reserve
        .saturating_add(cluster.state.file_bytes().unwrap_or(0));
    Room {
        free_bytes: cluster.directory.free_bytes().unwrap_or(0),
        reserve_bytes,
    }
}

/// The refusal goes through the log, so that it falls at one place in each producer's sequence.
pub(crate) async fn guard_reserve(cluster: &Arc<Cluster>) {
    let mut heard_low = Instant::now();
    loop {
        let membership = cluster.metrics().membership_config;
        let was_low = cluster.state.lock().machine().disk_low().map(str::to_owned);
        let voters: Vec<_> = membership
            .voter_ids()
            .filter_map(|id| Some((id, membership.get_node(&id)?)))
            .collect();
        // A frozen node must not slow the watch over the others.
        let probes: Vec<_> = voters
            .into_iter()
            .map(|voter| tokio::time::timeout(INTERVAL, peer::probe(cluster, voter)))
            .collect();
        let probed: Vec<_> = join_all(probes).await.into_iter().flatten().flatten().collect();
        // Publishing returns only with room to spare, so that it does not flap.
        let mut node = probed
            .iter()
            .find(|probed| probed.room.is_low(u64::from(was_low.is_some())))
            .map(|probed| probed.name.clone());
        if node.is_some() {
            heard_low = Instant::now();
        } else if heard_low.elapsed() < GONE && !probed.iter().any(|probed| Some(&probed.name) == was_low.as_ref()) {
            node = was_low.clone();
        }
        if node != was_low && cluster.commit(Command::DiskLow { node: node.clone() }).await.is_ok() {
            match node {
                Some(node) => tracing::warn!(node, "a disk is down to its reserve, so publishes are refused"),
                None => tracing::info!("every disk has room again"),
            }
        }
        sleep(INTERVAL).await;
    }
}

/// A leader whose disk hangs goes on sending heartbeats, so nobody else would replace it.
pub(crate) async fn watch_for_stall(cluster: &Cluster, log: &Log) {
    let stuck = STUCK_TIMEOUTS * cluster.config.election_timeout;
    loop {
        sleep(INTERVAL).await;
        if log.flushing_for() >= stuck {
            tracing::warn!(
                "an fsync has taken {:.0?}; handing the leadership on",
                log.flushing_for()
            );
            leadership::hand_over(cluster, None).await;
            sleep(stuck).await;
        }
    }
}
