//! How each worker's pool is used. That changes every second and decides nothing, so it stays out of the log.
//!
//! The node that a worker is attached to hears its statistics. Every other node follows that node's stream of them, so
//! any node can list the pools. They are kept in memory only, and a worker sends them again when it attaches.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt};
use latchq_machine::{WorkerId, WorkerView};
use latchq_proto::v1::PoolStats;
use latchq_store::{Member, NodeId};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::ThisNode;
use crate::Error;
use crate::peer::{PeerError, PoolReading, ReportNumber};

/// How often the members are looked at again, and the workers that have gone are forgotten.
const UPKEEP_INTERVAL: Duration = Duration::from_millis(250);
const RECONNECT: Duration = Duration::from_millis(250);
/// Readings that come within this time are sent together.
const GATHER: Duration = Duration::from_millis(20);
/// A reading can arrive before this replica has applied its worker's registration.
const UNKNOWN_WORKER_KEPT_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Telemetry {
    readings: Mutex<HashMap<WorkerId, Reading>>,
    /// Counts the readings that this node has heard from the workers themselves.
    heard: watch::Sender<u64>,
}

#[derive(Clone)]
struct Reading {
    report: ReportNumber,
    stats: Arc<PoolStats>,
    received: Instant,
    /// Its place in `Telemetry::heard`, or zero if it came from a peer.
    serial: u64,
}

/// A worker, with its latest statistics if this node has any.
pub(crate) struct Pool {
    pub worker: WorkerView,
    pub stats: Option<Arc<PoolStats>>,
}

impl Telemetry {
    /// Records what a worker has told this node.
    pub fn hear(&self, worker: WorkerId, report: ReportNumber, stats: PoolStats) {
        self.heard.send_modify(|serial| {
            *serial += 1;
            self.keep_if_newer(worker, report, stats, *serial);
        });
    }

    fn keep_if_newer(&self, worker: WorkerId, report: ReportNumber, stats: PoolStats, serial: u64) {
        let mut readings = self.readings.lock();
        if readings.get(&worker).is_none_or(|known| known.report < report) {
            let reading = Reading {
                report,
                stats: Arc::new(stats),
                received: Instant::now(),
                serial,
            };
            readings.insert(worker, reading);
        }
    }

    /// The latest of each worker, which may have gone since.
    pub fn all(&self) -> Vec<(WorkerId, Arc<PoolStats>)> {
        let readings = self.readings.lock();
        readings
            .iter()
            .map(|(worker, reading)| (*worker, reading.stats.clone()))
            .collect()
    }

    fn readings_from(&self, first_serial: u64) -> Vec<(WorkerId, Reading)> {
        let readings = self.readings.lock();
        let wanted = readings.iter().filter(|(_, reading)| reading.serial >= first_serial);
        wanted.map(|(worker, reading)| (*worker, reading.clone())).collect()
    }
}

impl ThisNode {
    /// A walk over the workers that have a pool, in the local replica.
    pub fn pools(&self) -> impl Iterator<Item = Pool> {
        self.group.workers().map(|worker| {
            let readings = self.telemetry.readings.lock();
            let stats = readings.get(&worker.id).map(|reading| reading.stats.clone());
            Pool { worker, stats }
        })
    }
}

/// For a peer: every reading that this node has, and from then on those that it hears from the workers themselves.
pub(super) fn stream(node: Arc<ThisNode>) -> impl Stream<Item = PoolReading> {
    async_stream::stream! {
        let mut heard = node.telemetry.heard.subscribe();
        let mut first_unsent = 0;
        loop {
            let last_heard = *heard.borrow_and_update();
            for (worker, reading) in node.telemetry.readings_from(first_unsent) {
                yield PoolReading {
                    worker,
                    report: reading.report,
                    stats: reading.stats.encode_to_vec().into(),
                };
            }
            first_unsent = last_heard + 1;
            sleep(GATHER).await;
            drop(heard.changed().await);
        }
    }
}

/// Keeps one stream open from each other member.
pub(super) async fn follow_peers(node: Arc<ThisNode>) -> Result<(), Error> {
    let mut followed: HashMap<NodeId, (Member, AbortOnDropHandle<()>)> = HashMap::new();
    loop {
        let mut peers = node.group.members();
        peers.remove(&node.id);
        followed.retain(|id, (member, _)| peers.get(id) == Some(member));
        for (id, member) in peers {
            followed.entry(id).or_insert_with(|| {
                let task = tokio::spawn(follow(node.clone(), id, member.clone()));
                (member, AbortOnDropHandle::new(task))
            });
        }
        forget_departed(&node);
        sleep(UPKEEP_INTERVAL).await;
    }
}

async fn follow(node: Arc<ThisNode>, id: NodeId, member: Member) {
    loop {
        if let Err(error) = read_stream(&node, id, &member).await {
            tracing::debug!(from = member.name, "no pool statistics: {error}");
        }
        sleep(RECONNECT).await;
    }
}

async fn read_stream(node: &ThisNode, id: NodeId, member: &Member) -> Result<(), PeerError> {
    let mut readings = node.group.links.to(id, member).watch_pools().await?;
    while let Some(reading) = readings.next().await {
        let PoolReading { worker, report, stats } = reading?;
        let stats = PoolStats::decode(stats).map_err(|error| PeerError::Other(error.to_string()))?;
        node.telemetry.keep_if_newer(worker, report, stats, 0);
    }
    Ok(())
}

fn forget_departed(node: &ThisNode) {
    // A replica that is behind would take the new workers for gone, and an idle one does not report again.
    if !node.group.is_ready() {
        return;
    }
    let mut readings = node.telemetry.readings.lock();
    node.group.view(|machine| {
        readings.retain(|worker, reading| {
            machine.is_registered(*worker) || reading.received.elapsed() < UNKNOWN_WORKER_KEPT_FOR
        });
    });
}
