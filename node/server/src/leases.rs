//! The leader's watch over workers' leases.
//!
//! A worker counts its lease from when it *sent* its last confirmed renewal. The leader counts from when it first
//! *saw* that renewal applied, or took office, which is later, and adds a margin. So the worker always stops first.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use latchq_machine::{Command, WorkerId};
use tokio::time::sleep;

use crate::cluster::Cluster;

const SCAN_INTERVAL: Duration = Duration::from_millis(100);
/// Time for a worker to end its handlers and say so. A tenth of the lease is added for clocks that differ in rate.
const MARGIN: Duration = Duration::from_millis(500);

pub(crate) async fn expire(cluster: &Arc<Cluster>) {
    let mut seen: HashMap<WorkerId, (u64, Instant)> = HashMap::new();
    loop {
        let leases: Vec<_> = cluster.state.lock().machine().leases().collect();
        let (now, mut expiries) = (Instant::now(), Vec::new());
        let still_seen = leases.into_iter().map(|(worker, renewal, lease)| {
            let since = seen.get(&worker).filter(|(seen, _)| *seen == renewal).map_or(now, |(_, since)| *since);
            if now - since > lease + lease / 10 + MARGIN {
                expiries.push(cluster.commit(Command::Expire { worker, renewal }));
            }
            (worker, (renewal, since))
        });
        seen = still_seen.collect();
        // One that fails is tried again by the next scan.
        futures::future::join_all(expiries).await;
        sleep(SCAN_INTERVAL).await;
    }
}
