//! latchq's own messages between nodes.

use std::collections::BTreeMap;

use bytes::Bytes;
use latchq_machine::encoding::shared_bytes;
use latchq_machine::{Answer, Rules, Time, WorkerId};
use latchq_store::{Member, NodeId};
use minicbor::{Decode, Encode};

#[derive(Encode, Decode)]
#[cbor(map)]
pub struct Nothing {}

/// Who is probing. It is how a node that has moved tells its peers, even while there is no quorum.
#[derive(Encode, Decode)]
#[cbor(map)]
pub struct Hello {
    #[n(0)]
    pub id: NodeId,
    #[n(1)]
    pub cluster: Option<u64>,
    #[n(2)]
    pub address: String,
    #[n(3)]
    pub has_moved: bool,
}

/// What a node says of itself.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[cbor(map)]
pub struct Probed {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub id: NodeId,
    #[n(2)]
    pub release: Release,
    #[n(3)]
    pub cluster: Option<u64>,
    /// Whether it has taken any part in Raft.
    #[n(4)]
    pub formed: bool,
    #[n(5)]
    pub alone: bool,
    #[n(6)]
    pub address: String,
    #[n(7)]
    pub leader: Option<(NodeId, Member)>,
    #[n(8)]
    pub room: Room,
    #[n(9)]
    pub start_paused: bool,
    #[n(10)]
    pub wall_time: Time,
    #[n(11)]
    pub term: u64,
    #[n(12)]
    pub applied: Option<u64>,
    #[n(13)]
    pub purged: Option<u64>,
    /// From a leader: how many entries each member has yet to store.
    #[n(14)]
    pub lags: BTreeMap<NodeId, u64>,
    #[n(15)]
    pub certificate_expires: Option<Time>,
    /// A field that the release before does not know.
    #[cfg(feature = "made-up-rules")]
    #[n(1000)]
    pub made_up: Option<bool>,
}

/// A release, and the rules that it can run a cluster under.
#[derive(Clone, Debug, Encode, Decode)]
#[cbor(map)]
pub struct Release {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub oldest_rules: Rules,
    #[n(2)]
    pub newest_rules: Rules,
}

impl Default for Release {
    /// This one.
    fn default() -> Release {
        Release {
            name: super::release::RELEASE.to_owned(),
            oldest_rules: Rules::OLDEST,
            newest_rules: Rules::NEWEST,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Encode, Decode)]
#[cbor(map)]
pub struct Room {
    #[n(0)]
    pub free_bytes: u64,
    /// Room for the log and a checkpoint, and for a second copy of the state, which a compaction or a snapshot needs.
    #[n(1)]
    pub reserve_bytes: u64,
}

/// The founder's offer of a new cluster.
#[derive(Clone, Encode, Decode)]
#[cbor(map)]
pub struct Founding {
    #[n(0)]
    pub id: u64,
    #[n(1)]
    pub members: BTreeMap<NodeId, Member>,
    #[n(2)]
    pub start_paused: bool,
}

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(map)]
pub enum MembershipRequest {
    #[n(0)]
    Join(#[n(0)] Joiner),
    #[n(1)]
    Remove(#[n(0)] String),
    /// Passes the leadership to a node, or to any.
    #[n(2)]
    Transfer(#[n(0)] Option<String>),
    #[n(3)]
    CanStop(#[n(0)] String),
}

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(map)]
pub struct Joiner {
    #[n(0)]
    pub id: NodeId,
    #[n(1)]
    pub member: Member,
    /// Until it has seen itself in a committed membership.
    #[n(2)]
    pub fresh: bool,
    #[n(3)]
    pub release: Release,
}

/// The leader's name, if it has done what was asked.
pub type MembershipResponse = Result<String, Denial>;

#[derive(Debug, Encode, Decode)]
#[cbor(map)]
pub enum Denial {
    /// Ask again later, or another leader.
    #[n(0)]
    NotYet(#[n(0)] String),
    #[n(1)]
    Unknown(#[n(0)] String),
    #[n(2)]
    Refused(#[n(0)] String),
}

/// Each has its own budget and its own connection, so that an overloaded cluster still drains and still pauses.
#[derive(Clone, Copy, Debug, Encode, Decode)]
#[cbor(index_only)]
pub enum Urgency {
    #[n(0)]
    Urgent,
    /// Publishes.
    #[n(1)]
    Bulk,
}

#[derive(Encode, Decode)]
#[cbor(map)]
pub struct Forwarded {
    #[n(0)]
    pub urgency: Urgency,
    /// An encoded command.
    #[cbor(n(1), with = "shared_bytes")]
    pub command: Bytes,
}

#[derive(Debug, Encode, Decode)]
#[cbor(map)]
pub struct Committed {
    /// Of the entry.
    #[n(0)]
    pub index: u64,
    #[n(1)]
    pub answer: Answer,
}

#[derive(Encode, Decode)]
#[cbor(map)]
pub struct ReadIndex {
    #[n(0)]
    pub index: u64,
}

#[derive(Encode, Decode)]
#[cbor(map)]
pub struct LeaderCheck {
    /// The leader that is refusing this node's connections, if one is.
    #[n(0)]
    pub refused_by: Option<NodeId>,
}

/// Orders one worker's reports, whichever nodes they went to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct ReportNumber {
    #[n(0)]
    pub attachment: u64,
    #[n(1)]
    pub sequence: u64,
}

/// A worker's statistics, from one of its reports.
#[derive(Clone, Encode, Decode)]
#[cbor(map)]
pub struct PoolReading {
    #[n(0)]
    pub worker: WorkerId,
    #[n(1)]
    pub report: ReportNumber,
    /// The API's `PoolStats`, in protobuf.
    #[cbor(n(2), with = "shared_bytes")]
    pub stats: Bytes,
}
