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

/// Each worker's last renewal, and when this leader first saw it.
#[derive(Default)]
pub struct LeaseWatch(HashMap<WorkerId, (u64, Instant)>);

impl LeaseWatch {
    /// The expiries that are due.
    pub fn scan(&mut self, leases: Vec<(WorkerId, u64, Duration)>, now: Instant) -> Vec<Command> {
        let mut expiries = Vec::new();
        let still_seen = leases.into_iter().map(|(worker, renewal, lease)| {
            let since = self
                .0
                .get(&worker)
                .filter(|(seen, _)| *seen == renewal)
                .map_or(now, |(_, since)| *since);
            if now - since > lease + lease / 10 + MARGIN {
                expiries.push(Command::Expire { worker, renewal });
            }
            (worker, (renewal, since))
        });
        self.0 = still_seen.collect();
        expiries
    }
}

pub(crate) async fn expire(cluster: &Arc<Cluster>) {
    let mut watch = LeaseWatch::default();
    loop {
        let leases = cluster.state.lock().machine().leases().collect();
        let expiries = watch.scan(leases, Instant::now());
        // One that fails is tried again by the next scan.
        futures::future::join_all(expiries.into_iter().map(|expiry| cluster.commit(expiry))).await;
        sleep(SCAN_INTERVAL).await;
    }
}
