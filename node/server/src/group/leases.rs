//! The leader's watch over workers' leases.
//!
//! A worker counts its lease from when it *sent* its last confirmed renewal. The leader counts from when it first
//! *saw* that renewal applied, or became the leader, which is later, and adds a margin. So the worker always
//! stops first.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use latchq_machine::{Command, Lease, WorkerId};
use tokio::time::sleep;

use super::Group;

const SCAN_INTERVAL: Duration = Duration::from_millis(100);
/// Time for a worker to end its handlers and say so. A tenth of the lease is added for clocks that differ in rate.
const MARGIN: Duration = Duration::from_millis(500);

/// Each worker's last renewal, and when this leader first saw it.
#[derive(Default)]
pub struct LeaseWatch(HashMap<WorkerId, Seen>);

struct Seen {
    renewal: u64,
    since: Instant,
}

impl LeaseWatch {
    /// The expiries that are due.
    pub fn scan(&mut self, leases: Vec<Lease>, now: Instant) -> Vec<Command> {
        let seen_before = std::mem::replace(&mut self.0, HashMap::with_capacity(leases.len()));
        let mut expiries = Vec::new();
        for Lease {
            worker,
            renewal,
            length,
        } in leases
        {
            let since = match seen_before.get(&worker) {
                Some(seen) if seen.renewal == renewal => seen.since,
                _ => now,
            };
            if now - since > length + length / 10 + MARGIN {
                expiries.push(Command::Expire { worker, renewal });
            }
            self.0.insert(worker, Seen { renewal, since });
        }
        expiries
    }
}

pub(super) async fn expire(group: &Arc<Group>) {
    let mut watch = LeaseWatch::default();
    loop {
        let leases = group.view(|machine| machine.leases().collect());
        let expiries = watch.scan(leases, Instant::now());
        // One that fails is tried again by the next scan.
        futures::future::join_all(expiries.into_iter().map(|expiry| group.commit(expiry))).await;
        sleep(SCAN_INTERVAL).await;
    }
}
