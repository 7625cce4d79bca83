//! Replacing a leader whose process has gone, without waiting out the election timeout.
//!
//! A follower keeps its vote for a silent leader during a lease, since the leader may only be slow. One that refuses
//! connections is not slow. Once a majority have been refused, each gives up the lease and asks for votes. No read
//! relies on that lease, so this risks only a needless election.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use latchq_store::{Member, NodeId};
use openraft::raft::TransferLeaderRequest;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::error::fatal;
use super::{Group, RETRY_PAUSE};
use crate::Error;

/// The relay tries again far more often, so an older refusal has been followed by something else.
const FRESH: Duration = Duration::from_millis(100);

/// The last time that a leader refused this node's connection.
#[derive(Default)]
pub(super) struct Refusals(watch::Sender<Option<Refused>>);

#[derive(Clone, Copy)]
struct Refused {
    by: NodeId,
    at: Instant,
}

impl Refusals {
    pub fn note(&self, leader: NodeId) {
        self.0.send_replace(Some(Refused {
            by: leader,
            at: Instant::now(),
        }));
    }

    /// The leader that is refusing this node's connections, if one is.
    pub fn current(&self) -> Option<NodeId> {
        let last = (*self.0.borrow())?;
        (last.at.elapsed() < FRESH).then_some(last.by)
    }
}

pub(super) async fn run(group: Arc<Group>) -> Result<(), Error> {
    let mut refusals = group.refusals.0.subscribe();
    while refusals.changed().await.is_ok() {
        let vote = group.metrics().vote;
        let leader = vote.leader_id.node_id;
        if !vote.committed || timeout(FRESH, has_refused_a_majority(&group, leader)).await != Ok(true) {
            continue;
        }
        // A transfer to another node is openraft's way to end this one's lease.
        let ending = TransferLeaderRequest::new(vote, leader, None);
        drop(group.raft.handle_transfer_leader(ending).await.map_err(fatal)?);
        // Followers that campaign at the same moment could spoil each other's chance.
        sleep(RETRY_PAUSE.mul_f32(rand::random_range(0.0..3.0))).await;
        if group.metrics().vote == vote {
            group.raft.trigger().elect(true).await.map_err(fatal)?;
        }
    }
    Ok(())
}

async fn has_refused_a_majority(group: &Group, leader: NodeId) -> bool {
    let voters = group.voters();
    let mut answers = FuturesUnordered::new();
    for (&id, member) in &voters {
        if id != leader {
            answers.push(refused_by(group, id, member));
        }
    }
    let mut refused = 0;
    while let Some(answer) = answers.next().await {
        refused += usize::from(answer == Some(leader));
        if refused > voters.len() / 2 {
            return true;
        }
    }
    false
}

/// The leader that is refusing a member's connections, if one is.
async fn refused_by(group: &Group, id: NodeId, member: &Member) -> Option<NodeId> {
    if id == group.own_id {
        return group.refusals.current();
    }
    group.links.to(id, member).check_leader().await.ok()?.refused_by
}
