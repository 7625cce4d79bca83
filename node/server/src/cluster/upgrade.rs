//! The leader puts newer rules in force once every member supports them.
//!
//! Until then every node follows the old rules, whatever its release, and any of them may go back to the old release.
//! A member that is down holds the upgrade up, since it may come back with either.

use std::time::Duration;

use futures::future::join_all;
use latchq_machine::{Command, Rules};
use tokio::time::sleep;

use super::ThisNode;

const INTERVAL: Duration = Duration::from_millis(500);

/// Returns once the newest rules of this release are in force.
pub(super) async fn when_all_support_it(node: &ThisNode) {
    // After this the rules that the replica has are those in force, and not those that the log started with.
    while node.group.catch_up().await.is_err() {
        sleep(INTERVAL).await;
    }
    while node.group.rules() < Rules::NEWEST {
        try_upgrade(node).await;
        sleep(INTERVAL).await;
    }
}

async fn try_upgrade(node: &ThisNode) {
    let members = node.group.members();
    let mut probes = Vec::new();
    for (id, member) in &members {
        probes.push(node.probe(*id, member));
    }
    let mut supported = Rules::NEWEST;
    for probed in join_all(probes).await {
        let Some(probed) = probed else { return };
        supported = supported.min(probed.release.newest_rules);
    }
    if supported <= node.group.rules() {
        return;
    }

    // A node that joined during the probes has not been asked. One that joins later is checked against the new rules.
    let _nobody_joins = node.membership_lock.lock().await;
    if node.group.members() == members && node.group.commit(Command::upgrade(supported)).await.is_ok() {
        tracing::info!(
            rules = supported.0,
            "every node supports newer rules, so they are now in force"
        );
    }
}
