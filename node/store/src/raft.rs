//! openraft's types as latchq sets them, and the forms in which they are stored and sent.
//!
//! Those forms are latchq's own, so that they do not change when openraft does.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, io};

use bytes::Bytes;
use minicbor::{Decode, Encode};
use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias;
use serde::{Deserialize, Serialize};

use crate::invalid;

openraft::declare_raft_types!(
    pub Types: D = Proposal, R = Vec<latchq_machine::Answer>, Node = Member
);

pub type NodeId = u64;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub type Snapshot = alias::SnapshotOf<Types, crate::SnapshotFiles>;
pub type Membership = openraft::Membership<NodeId, Member>;

/// Names a Raft group, in a data directory and in calls between nodes. A cluster has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupId(pub u32);

impl GroupId {
    pub const FIRST: GroupId = GroupId(1);
}

/// An encoded [`latchq_machine::Entry`].
#[derive(Clone, PartialEq)]
pub struct Proposal(pub Bytes);

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Member {
    #[n(0)]
    pub name: String,
    /// Where its peers reach it.
    #[n(1)]
    pub address: String,
}

/// Ordered as openraft orders log ids. The log's frame headers hold it by position, with serde.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, Serialize, Deserialize)]
pub struct StoredLogId {
    #[n(0)]
    pub term: u64,
    #[n(1)]
    pub node: NodeId,
    #[n(2)]
    pub index: u64,
}

impl From<LogId> for StoredLogId {
    fn from(id: LogId) -> Self {
        Self {
            term: id.leader_id.term,
            node: id.leader_id.node_id,
            index: id.index,
        }
    }
}

impl From<StoredLogId> for LogId {
    fn from(id: StoredLogId) -> Self {
        let leader = LeaderId {
            term: id.term,
            node_id: id.node,
        };
        LogId::new(leader, id.index)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode, Serialize, Deserialize)]
pub struct StoredVote {
    #[n(0)]
    pub term: u64,
    #[n(1)]
    pub node: NodeId,
    #[n(2)]
    pub committed: bool,
}

impl From<Vote> for StoredVote {
    fn from(vote: Vote) -> Self {
        Self {
            term: vote.leader_id.term,
            node: vote.leader_id.node_id,
            committed: vote.committed,
        }
    }
}

impl From<StoredVote> for Vote {
    fn from(vote: StoredVote) -> Self {
        Vote {
            leader_id: LeaderId {
                term: vote.term,
                node_id: vote.node,
            },
            committed: vote.committed,
        }
    }
}

#[derive(Encode, Decode)]
#[cbor(map)]
pub struct StoredMembers {
    /// Two sets while the membership changes, and one otherwise.
    #[n(0)]
    pub(crate) voters: Vec<BTreeSet<NodeId>>,
    #[n(1)]
    pub(crate) members: BTreeMap<NodeId, Member>,
}

impl From<&Membership> for StoredMembers {
    fn from(membership: &Membership) -> Self {
        Self {
            voters: membership.get_joint_config().clone(),
            members: membership.nodes().map(|(id, member)| (*id, member.clone())).collect(),
        }
    }
}

impl TryFrom<StoredMembers> for Membership {
    type Error = io::Error;

    fn try_from(stored: StoredMembers) -> io::Result<Self> {
        Membership::new(stored.voters, stored.members).map_err(invalid)
    }
}

/// Where in the log a checkpoint or a snapshot is.
#[derive(Encode, Decode)]
#[cbor(map)]
pub struct StoredMeta {
    #[n(0)]
    pub(crate) applied: Option<StoredLogId>,
    /// The entry that made these the members.
    #[n(1)]
    pub(crate) members_since: Option<StoredLogId>,
    #[n(2)]
    pub(crate) members: StoredMembers,
}

impl From<&SnapshotMeta> for StoredMeta {
    fn from(meta: &SnapshotMeta) -> Self {
        Self {
            applied: meta.last_log_id.map(Into::into),
            members_since: meta.last_membership.log_id().map(Into::into),
            members: meta.last_membership.membership().into(),
        }
    }
}

impl TryFrom<StoredMeta> for SnapshotMeta {
    type Error = io::Error;

    fn try_from(stored: StoredMeta) -> io::Result<Self> {
        let members_since = stored.members_since.map(Into::into);
        Ok(SnapshotMeta {
            last_log_id: stored.applied.map(Into::into),
            last_membership: openraft::StoredMembership::new(members_since, stored.members.try_into()?),
        })
    }
}
