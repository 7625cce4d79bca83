//! Keeping this node's reading of cluster time in step with the others'.
//!
//! It steps forward only to a time that an entry carries or that a majority's wall clocks have reached. So one wrong
//! clock opens no hold early and stalls no timer.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use latchq_machine::Time;
use tokio::time::sleep;

use super::ThisNode;
use crate::Error;

const AGREEMENT_INTERVAL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(5);

pub(crate) fn wall_time() -> Time {
    Time::MIN + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[derive(PartialEq)]
enum WaitFor {
    Majority,
    All,
}

/// Reads the voters' wall clocks, and returns whether a majority answered.
async fn agree(node: &ThisNode, wait_for: WaitFor) -> bool {
    let voters = node.group.voters();
    let majority = voters.len() / 2 + 1;
    let mut probes = FuturesUnordered::new();
    for (id, member) in &voters {
        probes.push(node.probe(*id, member));
    }
    let mut times = Vec::new();
    while let Some(probed) = probes.next().await {
        times.extend(probed.map(|probed| probed.wall_time));
        times.sort_unstable();
        // If the first to answer differ, one may be behind, and the rest would step the clock after holds were timed
        // by it.
        if wait_for == WaitFor::Majority && times.len() >= majority && spread(&times) <= AGREEMENT_INTERVAL {
            break;
        }
    }
    let Some(reached_by_a_majority) = times.iter().nth_back(majority - 1) else {
        return false;
    };
    node.clock.advance_to(*reached_by_a_majority);
    true
}

fn spread(sorted: &[Time]) -> Duration {
    sorted[sorted.len() - 1].since(sorted[0])
}

pub(super) async fn agree_with_a_majority(node: &ThisNode) {
    while !agree(node, WaitFor::Majority).await {
        sleep(RETRY).await;
    }
}

/// It also keeps the connections between followers open, ready for an election.
pub(super) async fn keep_agreeing(node: Arc<ThisNode>) -> Result<(), Error> {
    loop {
        agree(&node, WaitFor::All).await;
        sleep(AGREEMENT_INTERVAL).await;
    }
}
