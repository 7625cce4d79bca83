//! Replacing a leader whose process has gone, without waiting out the election timeout.
//!
//! A follower keeps its vote for a silent leader during a lease, since the leader may only be slow. One that refuses
//! connections is not slow. Once a majority have been refused, each gives up the lease and asks for votes. No read
//! relies on that lease, so this risks only a needless election.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use latchq_store::NodeId;
use openraft::raft::TransferLeaderRequest;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::cluster::{Cluster, RETRY_PAUSE};
use crate::{Error, peer};

/// The relay tries again far more often, so an older refusal has been followed by something else.
const FRESH: Duration = Duration::from_millis(100);

/// The last leader that refused this node's connection, and when.
#[derive(Default)]
pub(crate) struct Refusals(watch::Sender<Option<(NodeId, Instant)>>);

impl Refusals {
    pub fn note(&self, leader: NodeId, failure: &Status) {
        let mut causes = std::iter::successors(std::error::Error::source(failure), |error| (*error).source());
        let is_refusal = |error: &std::io::Error| error.kind() == std::io::ErrorKind::ConnectionRefused;
        if causes.any(|cause| cause.downcast_ref().is_some_and(is_refusal)) {
            self.0.send_replace(Some((leader, Instant::now())));
        }
    }

    pub fn current(&self) -> Option<NodeId> {
        self.0
            .borrow()
            .filter(|(_, at)| at.elapsed() < FRESH)
            .map(|(leader, _)| leader)
    }
}

pub(crate) async fn run(cluster: Arc<Cluster>) -> Result<(), Error> {
    let mut refusals = cluster.refusals.0.subscribe();
    while refusals.changed().await.is_ok() {
        let vote = cluster.metrics().vote;
        let leader = vote.leader_id.node_id;
        if vote.committed && timeout(FRESH, has_refused_a_majority(&cluster, leader)).await == Ok(true) {
            // A transfer to another node is openraft's way to end this one's lease.
            let ending = TransferLeaderRequest::new(vote, leader, None);
            drop(cluster.raft.handle_transfer_leader(ending).await.map_err(Error::new)?);
            // Followers that campaign at the same moment could spoil each other's chance.
            sleep(RETRY_PAUSE.mul_f32(rand::random_range(0.0..3.0))).await;
            if cluster.metrics().vote == vote {
                cluster.raft.trigger().elect(true).await.map_err(Error::new)?;
            }
        }
    }
    Ok(())
}

async fn has_refused_a_majority(cluster: &Cluster, leader: NodeId) -> bool {
    let membership = cluster.metrics().membership_config;
    let followers = membership.voter_ids().filter(|id| *id != leader);
    let probes: FuturesUnordered<_> = followers
        .filter_map(|id| Some(peer::probe(cluster, (id, membership.get_node(&id)?))))
        .collect();
    let refused =
        probes.filter(|probed| std::future::ready(probed.as_ref().is_some_and(|it| it.refused_by == Some(leader))));
    refused.skip(membership.voter_ids().count() / 2).next().await.is_some()
}
