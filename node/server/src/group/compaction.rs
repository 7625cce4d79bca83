//! Takes snapshots and drops the log behind them, by bytes.

use std::sync::Arc;
use std::time::Duration;

use latchq_store::{Log, Types};
use openraft::RaftMetrics;

use super::error::fatal;
use super::{Group, Host, matched_by, silence_of};
use crate::Error;

const INTERVAL: Duration = Duration::from_millis(250);
/// A follower that answered this recently is catching up, and worth keeping log for.
const RESPONSIVE: Duration = Duration::from_secs(5);
/// How many times the usual amount of log a leader keeps for one. Without that, a transfer could end behind the
/// compacted log and start again, for ever.
const TIMES_FOR_A_LAGGARD: usize = 32;

/// What the followers that still answer have of the leader's log.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Followers {
    /// One of them is not known to have any.
    Unknown,
    AllHave(u64),
    /// There is none, or this node does not lead.
    NeedNothing,
}

pub(super) async fn run(group: Arc<Group>, host: Arc<impl Host>) -> Result<(), Error> {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let metrics = group.metrics();
        let mut followers = slowest_responsive(&metrics);
        if followers != Followers::NeedNothing && host.is_disk_low() {
            followers = Followers::NeedNothing;
        }
        let Some(droppable) = last_droppable(&group.log, followers) else {
            continue;
        };

        let in_snapshot = metrics.snapshot.map(|id| id.index);
        let is_snapshot_behind = in_snapshot.is_none_or(|in_snapshot| in_snapshot < droppable);
        if is_snapshot_behind && metrics.last_applied > metrics.snapshot {
            group.raft.trigger().snapshot().await.map_err(fatal)?;
        }
        // Only what a snapshot has can go. One that was asked for just now counts in the next round.
        let Some(in_snapshot) = in_snapshot else { continue };
        let through = droppable.min(in_snapshot);
        if metrics.purged.is_none_or(|purged| purged.index < through) {
            group.raft.trigger().purge_log(through).await.map_err(fatal)?;
        }
    }
}

/// The index of the last entry that need not be kept, if there is one.
fn last_droppable(log: &Log, followers: Followers) -> Option<u64> {
    let usually = log.surplus(1)?;
    let at_the_latest = log.surplus(TIMES_FOR_A_LAGGARD);
    match followers {
        Followers::NeedNothing => Some(usually),
        Followers::AllHave(index) => Some(usually.min(index).max(at_the_latest.unwrap_or(0))),
        Followers::Unknown => at_the_latest,
    }
}

fn slowest_responsive(metrics: &RaftMetrics<Types>) -> Followers {
    let mut slowest = Followers::NeedNothing;
    for &id in metrics.heartbeat.iter().flat_map(|heartbeats| heartbeats.keys()) {
        if silence_of(metrics, id).is_some_and(|silence| silence < RESPONSIVE) {
            let has = matched_by(metrics, id).map_or(Followers::Unknown, Followers::AllHave);
            slowest = slowest.min(has);
        }
    }
    slowest
}
