//! openraft's types as latchq sets them, and their stored forms, which must not change when openraft does.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, io};

use bytes::Bytes;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias;
use serde::{Deserialize, Serialize};

openraft::declare_raft_types!(
    pub Types: D = Proposal, R = Vec<latchq_machine::Answer>, Node = Member
);

pub type NodeId = u64;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub type Snapshot = alias::SnapshotOf<Types, crate::SnapshotFiles>;
pub(crate) type Membership = openraft::Membership<NodeId, Member>;

/// An encoded [`latchq_machine::Entry`].
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Proposal(#[serde(deserialize_with = "latchq_machine::sharing::bytes")] pub Bytes);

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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    /// Where its peers reach it.
    pub address: String,
}

/// Ordered as openraft orders log ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct StoredLogId {
    pub term: u64,
    pub node: NodeId,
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
        LogId::new(
            LeaderId {
                term: id.term,
                node_id: id.node,
            },
            id.index,
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredVote {
    pub term: u64,
    pub node: NodeId,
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

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredMembers {
    voters: Vec<BTreeSet<NodeId>>,
    members: BTreeMap<NodeId, Member>,
}

impl From<&Membership> for StoredMembers {
    fn from(membership: &Membership) -> Self {
        let members = membership.nodes().map(|(id, member)| (*id, member.clone())).collect();
        Self {
            voters: membership.get_joint_config().clone(),
            members,
        }
    }
}

impl TryFrom<StoredMembers> for Membership {
    type Error = io::Error;

    fn try_from(stored: StoredMembers) -> io::Result<Self> {
        Membership::new(stored.voters, stored.members).map_err(invalid)
    }
}

pub(crate) fn encode_meta(meta: &SnapshotMeta) -> Vec<u8> {
    let (applied, changed) = (meta.last_log_id, *meta.last_membership.log_id());
    encode(&(
        applied.map(StoredLogId::from),
        changed.map(StoredLogId::from),
        StoredMembers::from(meta.last_membership.membership()),
    ))
}

pub(crate) fn decode_meta(bytes: &[u8]) -> io::Result<SnapshotMeta> {
    let (applied, changed, members): (Option<StoredLogId>, Option<StoredLogId>, StoredMembers) = decode(bytes)?;
    let last_membership = openraft::StoredMembership::new(changed.map(Into::into), members.try_into()?);
    Ok(SnapshotMeta {
        last_log_id: applied.map(Into::into),
        last_membership,
    })
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("stored types always encode")
}

pub(crate) fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(invalid)
}

pub(crate) fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
