//! Who leads, as far as this node can tell. openraft goes on naming a leader that has lost its quorum, or gone silent.

use std::sync::Arc;
use std::time::Duration;

use latchq_machine::Machine;
use latchq_store::{Member, NodeId, Types};
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, RaftMetrics};
use tokio::time::{sleep, timeout};

use super::Group;
use super::error::fatal;
use crate::Error;

/// Raft's metrics change with every entry, so while there is a leader they are sampled instead.
const SAMPLE: Duration = Duration::from_millis(20);
const STALL_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// An fsync that takes this many election timeouts is stuck.
const STUCK_TIMEOUTS: u32 = 10;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Leader {
    pub id: NodeId,
    pub term: u64,
    pub member: Member,
}

impl Group {
    /// `None` while this node knows of no leader with a quorum.
    pub fn leader(&self) -> Option<Leader> {
        self.leader.borrow().clone()
    }

    /// The leader's term, if this node is the leader.
    pub fn own_term(&self, leader: &Option<Leader>) -> Option<u64> {
        let leader = leader.as_ref()?;
        (leader.id == self.own_id).then_some(leader.term)
    }

    /// Runs the leader's duties afresh each time that this node becomes the leader, and drops them when that ends.
    /// It never returns.
    pub async fn while_leading<F: Future<Output = ()>>(&self, duties: impl Fn() -> F) {
        let mut leader = self.leader.subscribe();
        loop {
            drop(leader.wait_for(|leader| self.own_term(leader).is_some()).await);
            tokio::select! {
                () = duties() => {}
                _ = leader.changed() => {}
            }
        }
    }

    /// If this node leads, passes the leadership to a node, or to the follower with the most log, so that nobody waits
    /// for an election. Returns the new leader.
    pub async fn hand_over(&self, to: Option<NodeId>) -> Option<Leader> {
        let metrics = self.metrics();
        let is_alive = |id: &NodeId| silence_of(&metrics, *id).is_some_and(|silence| silence < self.election_timeout);
        let successor = metrics
            .membership_config
            .voter_ids()
            .filter(|id| *id != self.own_id && to.is_none_or(|to| to == *id))
            .filter(is_alive)
            .max_by_key(|id| matched_by(&metrics, *id))?;
        self.raft.trigger().transfer_leader(successor).await.ok()?;

        let mut leader = self.leader.subscribe();
        let replaced = leader.wait_for(|leader| leader.as_ref().is_some_and(|leader| leader.id != self.own_id));
        match timeout(3 * self.election_timeout, replaced).await {
            Ok(Ok(new)) => new.clone(),
            _ => None,
        }
    }
}

/// Keeps [`Group::leader`] current, until Raft stops.
pub(super) async fn follow(group: Arc<Group>) -> Result<(), Error> {
    let mut metrics = group.raft.metrics();
    let mut votes = group.raft.server_metrics();
    loop {
        let leader = {
            let metrics = metrics.borrow_watched();
            metrics.running_state.clone().map_err(fatal)?;
            working_leader(&metrics, 2 * group.election_timeout)
        };
        group.clock.advance_to(group.view(Machine::now));
        if *group.leader.borrow() != leader {
            match &leader {
                Some(Leader { member, term, .. }) => {
                    tracing::info!(leader = member.name, term, "the cluster has a leader");
                }
                None => tracing::info!("the cluster has no leader"),
            }
            group.leader.send_replace(leader.clone());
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
        let is_current = metrics.last_applied?.leader_id == metrics.vote.leader_id;
        is_current && (membership.voter_ids().count() == 1 || metrics.last_quorum_acked?.elapsed() < silence)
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

/// A leader whose disk hangs goes on sending heartbeats, so nobody else would replace it.
pub(super) async fn step_down_if_disk_stalls(group: &Group) {
    let stuck = STUCK_TIMEOUTS * group.election_timeout;
    loop {
        sleep(STALL_CHECK_INTERVAL).await;
        let flushing_for = group.log.flushing_for();
        if flushing_for >= stuck {
            tracing::warn!("an fsync has taken {flushing_for:.0?}; handing the leadership on");
            group.hand_over(None).await;
            sleep(stuck).await;
        }
    }
}

/// On a leader, how long ago a follower last answered.
pub(crate) fn silence_of(metrics: &RaftMetrics<Types>, id: NodeId) -> Option<Duration> {
    let answered = metrics.heartbeat.as_ref()?.get(&id)?.as_ref()?;
    Some(answered.elapsed())
}

/// On a leader, the last entry that a follower is known to have.
pub(crate) fn matched_by(metrics: &RaftMetrics<Types>, id: NodeId) -> Option<u64> {
    let matched = metrics.replication.as_ref()?.get(&id)?.as_ref()?;
    Some(matched.index)
}
