//! What nodes say to each other. Every call but `Probe` and `Accept` names the cluster and the target's Raft id.

mod codec;
mod gathering;
mod links;
mod replication;
mod service;
mod snapshot;

use bytes::Bytes;
use codec::Postcard;
use latchq_machine::{Answer, Time};
use latchq_store::{LogId, Member, NodeId, SnapshotMeta, Types, Vote};
pub(crate) use links::{Links, endpoint};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize};
pub(crate) use service::{probe, service, try_probe};

use crate::membership::{Petition, Ruling};

include!(concat!(env!("OUT_DIR"), "/latchq.peer.v1.Peer.rs"));

const ADDRESSEE: &str = "latchq-to";
/// Well above an entry of two largest commands.
const MESSAGE_BYTES: usize = 64 << 20;

fn addressee(cluster: Option<u64>, node: NodeId) -> String {
    format!("{:x}/{node:x}", cluster.unwrap_or(0))
}

type Nothing = ();
type ReadIndex = u64;
type Append = AppendEntriesRequest<Types>;
type Voted = VoteResponse<Types>;
type Installed = SnapshotResponse<Types>;
type Handover = TransferLeaderRequest<Types>;
type HandedOver = TransferLeaderResponse<Types>;

/// Who is probing. It is how a node that has moved tells its peers, even while there is no quorum.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    id: NodeId,
    cluster: Option<u64>,
    address: String,
    has_moved: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Founding {
    pub id: u64,
    pub members: std::collections::BTreeMap<NodeId, Member>,
    pub start_paused: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probed {
    pub name: String,
    pub id: NodeId,
    pub cluster: Option<u64>,
    /// Whether it has taken any part in Raft.
    pub formed: bool,
    pub alone: bool,
    pub address: String,
    pub leader: Option<(NodeId, Member)>,
    /// The leader that is refusing its connections, if one is.
    pub refused_by: Option<NodeId>,
    pub room: crate::disk::Room,
    pub start_paused: bool,
    pub wall_time: Time,
    pub term: u64,
    pub applied: Option<u64>,
    pub purged: Option<u64>,
    /// From a leader: how many entries each member has yet to store.
    pub lags: std::collections::BTreeMap<NodeId, u64>,
    pub certificate_expires: Option<Time>,
}

#[derive(Serialize, Deserialize)]
pub struct Ballot {
    request: VoteRequest<Types>,
    pre_vote: bool,
}

/// openraft's `AppendResult`, which has no encoding of its own.
#[derive(Serialize, Deserialize)]
pub enum Appended {
    Through(Option<LogId>),
    Conflict(LogId, Option<Vec<LogId>>),
    HigherVote(Vote),
}

#[derive(Serialize, Deserialize)]
pub struct Replicated {
    appended: Appended,
    /// Whether the follower has calls or workers that wait for commits.
    has_clients: bool,
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(last) => Appended::Through(last),
            Err(AppendError::Conflict { log_id, hint }) => Appended::Conflict(log_id, hint.map(|hint| hint.log_ids)),
            Err(AppendError::HigherVote(vote)) => Appended::HigherVote(vote),
        }
    }
}

impl From<Appended> for AppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::Through(last) => Ok(last),
            Appended::Conflict(log_id, hint) => Err(AppendError::Conflict {
                log_id,
                hint: hint.map(ConflictHint::new),
            }),
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum SnapshotPiece {
    /// The first.
    Head(Box<(Vote, SnapshotMeta)>),
    Archive(#[serde(deserialize_with = "latchq_machine::sharing::bytes")] Bytes),
}

#[derive(Serialize, Deserialize)]
pub struct Forwarded {
    pub(crate) lane: crate::relay::Lane,
    /// An encoded command.
    #[serde(deserialize_with = "latchq_machine::sharing::bytes")]
    pub command: Bytes,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Committed {
    pub index: u64,
    pub answer: Answer,
}
