//! Takes snapshots and purges the log behind them, by bytes.

use std::sync::Arc;
use std::time::Duration;

use latchq_store::{Log, Types};
use openraft::RaftMetrics;

use crate::cluster::Cluster;
use crate::leadership::{matched_by, silence_of};
use crate::{Error, disk};

const INTERVAL: Duration = Duration::from_millis(250);
/// A follower that answered this recently is catching up, and worth keeping log for.
const RESPONSIVE: Duration = Duration::from_secs(5);
/// How many times the usual amount of log a leader keeps for one. Without that, a transfer could end behind the purge
/// point and start again, for ever.
const FOR_A_LAGGARD: usize = 32;

pub(crate) async fn run(cluster: Arc<Cluster>, log: Log) -> Result<(), Error> {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let metrics = cluster.metrics();
        let through = match slowest_responsive(&metrics).filter(|_| !disk::room(&cluster).is_low(0)) {
            Some(matched) => log.surplus(1).min(matched).max(log.surplus(FOR_A_LAGGARD)),
            None => log.surplus(1),
        };
        let (snapshot, purged) = (metrics.snapshot.map(|id| id.index), metrics.purged.map(|id| id.index));
        if through > snapshot && metrics.last_applied > metrics.snapshot {
            cluster.raft.trigger().snapshot().await.map_err(Error::new)?;
        }
        if let Some(through) = through.min(snapshot).filter(|through| Some(*through) > purged) {
            cluster.raft.trigger().purge_log(through).await.map_err(Error::new)?;
        }
    }
}

/// On a leader, how far the slowest follower that still answers has come.
fn slowest_responsive(metrics: &RaftMetrics<Types>) -> Option<Option<u64>> {
    let followers = metrics.heartbeat.as_ref()?.keys().copied();
    let responsive = followers.filter(|id| silence_of(metrics, *id).is_some_and(|silence| silence < RESPONSIVE));
    responsive.map(|id| matched_by(metrics, id)).min()
}
