//! One Raft group: its log, its replica of the state, and committing and reading through its leader.
//!
//! A group knows nothing of the node's other parts, and of other nodes only through its links. Only a group takes the
//! lock that `apply` needs, and it reads a long list a page at a time.

mod clock;
mod commit;
mod compaction;
mod error;
mod failover;
mod leader;
mod leases;
mod pages;
mod proposer;
mod read;
mod relay;
mod serve;
mod start;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use clock::Clock;
pub(crate) use error::GroupError;
use latchq_store::{GroupId, Log, Member, NodeId, State, Types};
pub(crate) use leader::{Leader, matched_by, silence_of};
pub use leases::LeaseWatch;
use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, RaftMetrics};
pub(crate) use pages::QueueSummary;
use prometheus_client::metrics::histogram::Histogram;
pub(crate) use start::{GroupSetup, Host};
use tokio::sync::watch;

use crate::Error;
use crate::peer::{GroupLinks, Urgency};

type Raft = openraft::Raft<Types, State>;

/// A node that is no more entries behind than this has caught up.
pub(crate) const CAUGHT_UP_ENTRIES: u64 = 256;
const RETRY_PAUSE: Duration = Duration::from_millis(5);

pub(crate) struct Group {
    pub id: GroupId,
    pub links: GroupLinks,
    /// This node, as a member.
    own_id: NodeId,
    own_name: String,
    election_timeout: Duration,
    clock: Arc<Clock>,
    raft: Raft,
    log: Log,
    state: State,
    /// `None` while this node knows of no leader with a quorum.
    leader: watch::Sender<Option<Leader>>,
    relays: ByUrgency<relay::Relay>,
    proposer: proposer::Proposer,
    refusals: failover::Refusals,
    fault: watch::Sender<Option<Error>>,
}

struct ByUrgency<T> {
    urgent: T,
    bulk: T,
}

impl<T> ByUrgency<T> {
    fn get(&self, urgency: Urgency) -> &T {
        match urgency {
            Urgency::Urgent => &self.urgent,
            Urgency::Bulk => &self.bulk,
        }
    }
}

impl Group {
    pub fn metrics(&self) -> RaftMetrics<Types> {
        self.raft.metrics().borrow_watched().clone()
    }

    /// Voters and learners.
    pub fn members(&self) -> BTreeMap<NodeId, Member> {
        let membership = self.metrics().membership_config;
        membership.nodes().map(|(id, member)| (*id, member.clone())).collect()
    }

    pub fn voters(&self) -> BTreeMap<NodeId, Member> {
        let membership = self.metrics().membership_config;
        let voter = |id| Some((id, membership.get_node(&id)?.clone()));
        membership.voter_ids().filter_map(voter).collect()
    }

    /// A voter that knows a leader, and has applied about all that it knows to be committed.
    pub fn is_ready(&self) -> bool {
        let metrics = self.metrics();
        let within_reach = metrics.last_applied.map(|applied| applied.index + CAUGHT_UP_ENTRIES);
        let has_caught_up = within_reach >= metrics.cluster_committed.map(|id| id.index);
        let is_voter = metrics.membership_config.voter_ids().any(|id| id == self.own_id);
        self.leader.borrow().is_some() && has_caught_up && is_voter
    }

    /// On the leader: how many entries each member has yet to store.
    pub fn lags(&self, metrics: &RaftMetrics<Types>) -> BTreeMap<NodeId, u64> {
        let last = metrics.last_log_index.unwrap_or(0);
        let mut lags = BTreeMap::new();
        for (&id, stored) in metrics.replication.iter().flatten() {
            let stored = stored.map_or(0, |stored| stored.index);
            let lag = if id == self.own_id {
                0
            } else {
                last.saturating_sub(stored)
            };
            lags.insert(id, lag);
        }
        lags
    }

    /// Whether this node has taken any part in Raft. It does not answer while the disk hangs.
    pub async fn is_initialized(&self) -> Result<bool, GroupError> {
        self.raft.is_initialized().await.map_err(GroupError::raft)
    }

    /// Starts a new group, of these members.
    pub async fn initialize(&self, members: BTreeMap<NodeId, Member>) -> Result<(), GroupError> {
        self.raft.initialize(members).await.map_err(GroupError::raft)
    }

    /// On the leader. A voter that is taken out does not stay as a learner.
    pub async fn change_members(&self, change: ChangeMembers<NodeId, Member>) -> Result<(), GroupError> {
        let changed = self.raft.change_membership(change, false).await;
        changed.map(drop).map_err(GroupError::raft)
    }

    /// The size of the state on disk.
    pub fn state_bytes(&self) -> u64 {
        self.state.file_bytes().unwrap_or(0)
    }

    pub fn fsync_seconds(&self) -> Histogram {
        self.log.fsync_seconds()
    }

    /// Stops the node, because of a fault in its own replica. Returns the error for the call that met it.
    pub fn fail(&self, cause: impl std::fmt::Display) -> GroupError {
        self.fault.send_replace(Some(Error::storage(&cause)));
        GroupError::Failed(cause.to_string())
    }

    /// Resolves after [`Self::fail`].
    async fn fault(&self) -> Error {
        let mut faults = self.fault.subscribe();
        let fault = faults.wait_for(Option::is_some).await.expect("the sender is in self");
        fault.clone().expect("it was waited for")
    }
}
