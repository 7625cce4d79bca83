//! The leader's watch over the voters' free space.

use std::time::{Duration, Instant};

use futures::future::join_all;
use latchq_machine::Command;
use tokio::time::{sleep, timeout};

use super::ThisNode;
use crate::peer::{Probed, Room};

const INTERVAL: Duration = Duration::from_millis(250);
/// A node that is low on space and silent for this long is down, and no longer keeps publishes out.
const GONE: Duration = Duration::from_secs(10);

pub(crate) fn room(node: &ThisNode) -> Room {
    Room {
        free_bytes: node.directory.free_bytes().unwrap_or(0),
        reserve_bytes: node.config.disk_reserve.saturating_add(node.group.state_bytes()),
    }
}

pub(super) fn is_low(room: Room) -> bool {
    room.free_bytes < room.reserve_bytes
}

/// Publishing returns only with an eighth to spare, so that it does not flap.
fn has_recovered(room: Room) -> bool {
    room.free_bytes >= room.reserve_bytes.saturating_add(room.reserve_bytes / 8)
}

/// The refusal goes through the log, so that it falls at one place in each producer's sequence.
pub(super) async fn guard_reserve(node: &ThisNode) {
    let mut heard_low = Instant::now();
    loop {
        let was_low = node.group.view(|machine| machine.disk_low().map(str::to_owned));
        let voters = probe_voters(node).await;
        let keeps_publishes_out = |voter: &&Probed| match was_low {
            Some(_) => !has_recovered(voter.room),
            None => is_low(voter.room),
        };
        let low = if let Some(voter) = voters.iter().find(keeps_publishes_out) {
            heard_low = Instant::now();
            Some(voter.name.clone())
        } else {
            let has_answered = voters.iter().any(|voter| Some(&voter.name) == was_low.as_ref());
            let may_still_be_low = !has_answered && heard_low.elapsed() < GONE;
            was_low.clone().filter(|_| may_still_be_low)
        };

        if low != was_low && node.group.commit(Command::DiskLow { node: low.clone() }).await.is_ok() {
            match low {
                Some(node) => tracing::warn!(node, "a disk is down to its reserve, so publishes are refused"),
                None => tracing::info!("every disk has room again"),
            }
        }
        sleep(INTERVAL).await;
    }
}

/// Those that answer soon. A frozen node must not slow the watch over the others.
async fn probe_voters(node: &ThisNode) -> Vec<Probed> {
    let voters = node.group.voters();
    let mut probes = Vec::new();
    for (id, member) in &voters {
        probes.push(timeout(INTERVAL, node.probe(*id, member)));
    }
    let answers = join_all(probes).await;
    answers.into_iter().filter_map(|answer| answer.ok()?).collect()
}
