//! Who leads, as far as this node can tell. openraft goes on naming a leader that has lost its quorum, or gone silent.

use std::sync::Arc;
use std::time::Duration;

use latchq_store::{Member, NodeId, Types};
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, RaftMetrics};
use tokio::time::timeout;

use crate::Error;
use crate::cluster::Cluster;

/// Raft's metrics change with every entry, so while there is a leader they are sampled instead.
const SAMPLE: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Leader {
    pub id: NodeId,
    pub term: u64,
    pub member: Member,
}

/// Keeps `Cluster::leader` current, until Raft stops.
pub(crate) async fn follow(cluster: Arc<Cluster>) -> Result<(), Error> {
    let (mut metrics, mut votes) = (cluster.raft.metrics(), cluster.raft.server_metrics());
    loop {
        let leader = {
            let metrics = metrics.borrow_watched();
            metrics.running_state.as_ref().map_err(Error::new)?;
            working_leader(&metrics, 2 * cluster.config.election_timeout)
        };
        cluster.clock.advance_to(cluster.state.lock().machine().now());
        if *cluster.leader.borrow() != leader {
            match &leader {
                Some(leader) => {
                    tracing::info!(
                        leader = leader.member.name,
                        term = leader.term,
                        "the cluster has a leader"
                    )
                }
                None => tracing::info!("the cluster has no leader"),
            }
            cluster.leader.send_replace(leader.clone());
        }
        match leader {
            Some(_) => drop(timeout(SAMPLE, votes.changed()).await),
            None => drop(timeout(SAMPLE, metrics.changed()).await),
        }
    }
}

fn working_leader(metrics: &RaftMetrics<Types>, silence: Duration) -> Option<Leader> {
    let id = metrics.current_leader?;
    let membership = &metrics.membership_config;
    let works = if id == metrics.id {
        // Until it has applied an entry of its own, its machine may lack what earlier leaders committed.
        let in_office = metrics.last_applied?.leader_id == metrics.vote.leader_id;
        in_office && (membership.voter_ids().count() == 1 || metrics.last_quorum_acked?.elapsed() < silence)
    } else {
        metrics.last_leader_contact?.elapsed() < silence
    };
    let member = membership.get_node(&id)?.clone();
    works.then_some(Leader {
        id,
        term: metrics.current_term,
        member,
    })
}

/// Runs the leader's duties afresh each time that this node takes office, and drops them when it leaves.
pub(crate) async fn while_leading<F: Future<Output = ()>>(
    cluster: Arc<Cluster>,
    duties: impl Fn(Arc<Cluster>) -> F,
) -> Result<(), Error> {
    let mut leader = cluster.leader.subscribe();
    loop {
        drop(leader.wait_for(|leader| cluster.own_term(leader).is_some()).await);
        tokio::select! {
            () = duties(cluster.clone()) => {}
            _ = leader.changed() => {}
        }
    }
}

/// On a leader, how long ago a follower last answered.
pub(crate) fn silence_of(metrics: &RaftMetrics<Types>, id: NodeId) -> Option<Duration> {
    Some(metrics.heartbeat.as_ref()?.get(&id).copied()??.elapsed())
}

/// On a leader, the last entry that a follower is known to have.
pub(crate) fn matched_by(metrics: &RaftMetrics<Types>, id: NodeId) -> Option<u64> {
    Some(metrics.replication.as_ref()?.get(&id).copied()??.index)
}

/// If this node leads, passes the leadership to a node, or to the follower with the most log, so that nobody waits for
/// an election. Returns the new leader.
pub(crate) async fn hand_over(cluster: &Cluster, to: Option<NodeId>) -> Option<Leader> {
    let metrics = cluster.metrics();
    let followers = metrics
        .membership_config
        .voter_ids()
        .filter(|id| *id != cluster.id && to.is_none_or(|to| to == *id));
    let alive = followers
        .filter(|id| silence_of(&metrics, *id).is_some_and(|silence| silence < cluster.config.election_timeout));
    cluster
        .raft
        .trigger()
        .transfer_leader(alive.max_by_key(|id| matched_by(&metrics, *id))?)
        .await
        .ok()?;
    let mut leader = cluster.leader.subscribe();
    let replaced = leader.wait_for(|leader| leader.as_ref().is_some_and(|leader| leader.id != cluster.id));
    timeout(3 * cluster.config.election_timeout, replaced)
        .await
        .ok()?
        .ok()?
        .clone()
}
