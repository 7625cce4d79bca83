//! openraft's messages in forms of latchq's own, so that a new openraft does not change what goes over the wire.

use std::io;

use bytes::Bytes;
use latchq_machine::encoding::shared_bytes;
use latchq_store::{Proposal, StoredLogId, StoredMembers, StoredMeta, StoredVote, Types};
use minicbor::{Decode, Encode};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderError, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::EntryOf;
use openraft::{Entry, EntryPayload};

#[derive(Encode, Decode)]
#[cbor(map)]
pub struct Ballot {
    #[n(0)]
    vote: StoredVote,
    #[n(1)]
    last_log_id: Option<StoredLogId>,
    /// The leader that asked this candidate to take over.
    #[n(2)]
    transfer_from: Option<StoredVote>,
    #[n(3)]
    pub pre_vote: bool,
}

impl Ballot {
    pub fn new(request: VoteRequest<Types>, pre_vote: bool) -> Ballot {
        Ballot {
            vote: request.vote.into(),
            last_log_id: request.last_log_id.map(Into::into),
            transfer_from: request.leadership_transfer_from.map(Into::into),
            pre_vote,
        }
    }
}

impl From<Ballot> for VoteRequest<Types> {
    fn from(ballot: Ballot) -> Self {
        VoteRequest {
            vote: ballot.vote.into(),
            last_log_id: ballot.last_log_id.map(Into::into),
            leadership_transfer_from: ballot.transfer_from.map(Into::into),
        }
    }
}

#[derive(Encode, Decode)]
#[cbor(map)]
pub struct Voted {
    #[n(0)]
    vote: StoredVote,
    #[n(1)]
    granted: bool,
    #[n(2)]
    last_log_id: Option<StoredLogId>,
}

impl From<VoteResponse<Types>> for Voted {
    fn from(response: VoteResponse<Types>) -> Self {
        Voted {
            vote: response.vote.into(),
            granted: response.vote_granted,
            last_log_id: response.last_log_id.map(Into::into),
        }
    }
}

impl From<Voted> for VoteResponse<Types> {
    fn from(voted: Voted) -> Self {
        VoteResponse {
            vote: voted.vote.into(),
            vote_granted: voted.granted,
            last_log_id: voted.last_log_id.map(Into::into),
        }
    }
}

#[derive(Encode, Decode)]
#[cbor(map)]
pub struct Append {
    #[n(0)]
    vote: StoredVote,
    #[n(1)]
    previous: Option<StoredLogId>,
    #[n(2)]
    entries: Vec<SentEntry>,
    #[n(3)]
    committed: Option<StoredLogId>,
}

impl From<AppendEntriesRequest<Types>> for Append {
    fn from(request: AppendEntriesRequest<Types>) -> Self {
        Append {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(SentEntry::new).collect(),
            committed: request.leader_commit.map(Into::into),
        }
    }
}

impl TryFrom<Append> for AppendEntriesRequest<Types> {
    type Error = io::Error;

    fn try_from(append: Append) -> io::Result<Self> {
        let entries = append.entries.into_iter().map(SentEntry::into_entry);
        Ok(AppendEntriesRequest {
            vote: append.vote.into(),
            prev_log_id: append.previous.map(Into::into),
            entries: entries.collect::<io::Result<_>>()?,
            leader_commit: append.committed.map(Into::into),
        })
    }
}

#[derive(Encode, Decode)]
#[cbor(map)]
pub struct SentEntry {
    #[n(0)]
    id: StoredLogId,
    #[n(1)]
    payload: SentPayload,
}

#[derive(Encode, Decode)]
#[cbor(flat)]
enum SentPayload {
    #[n(0)]
    Blank,
    #[n(1)]
    Commands(#[cbor(n(0), with = "shared_bytes")] Bytes),
    #[n(2)]
    Membership(#[n(0)] StoredMembers),
}

impl SentEntry {
    fn new(entry: EntryOf<Types>) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => SentPayload::Blank,
            EntryPayload::Normal(Proposal(bytes)) => SentPayload::Commands(bytes),
            EntryPayload::Membership(membership) => SentPayload::Membership((&membership).into()),
        };
        SentEntry {
            id: entry.log_id.into(),
            payload,
        }
    }

    fn into_entry(self) -> io::Result<EntryOf<Types>> {
        let payload = match self.payload {
            SentPayload::Blank => EntryPayload::Blank,
            SentPayload::Commands(bytes) => EntryPayload::Normal(Proposal(bytes)),
            SentPayload::Membership(members) => EntryPayload::Membership(members.try_into()?),
        };
        Ok(Entry {
            log_id: self.id.into(),
            payload,
        })
    }
}

#[derive(Encode, Decode)]
#[cbor(map)]
pub enum Appended {
    #[n(0)]
    Through(#[n(0)] Option<StoredLogId>),
    /// With the ids that the follower offers in its place.
    #[n(1)]
    Conflict(#[n(0)] StoredLogId, #[n(1)] Option<Vec<StoredLogId>>),
    #[n(2)]
    HigherVote(#[n(0)] StoredVote),
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(last) => Appended::Through(last.map(Into::into)),
            Err(AppendError::Conflict { log_id, hint }) => {
                let hint = hint.map(|hint| hint.log_ids.into_iter().map(Into::into).collect());
                Appended::Conflict(log_id.into(), hint)
            }
            Err(AppendError::HigherVote(vote)) => Appended::HigherVote(vote.into()),
        }
    }
}

impl From<Appended> for AppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::Through(last) => Ok(last.map(Into::into)),
            Appended::Conflict(log_id, hint) => Err(AppendError::Conflict {
                log_id: log_id.into(),
                hint: hint.map(|ids| ConflictHint::new(ids.into_iter().map(Into::into).collect())),
            }),
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote.into())),
        }
    }
}

#[derive(Encode, Decode)]
#[cbor(map)]
pub struct Replicated {
    #[n(0)]
    pub appended: Appended,
    /// Whether the follower has calls or workers that wait for commits.
    #[n(1)]
    pub has_clients: bool,
}

#[derive(Encode, Decode)]
#[cbor(map)]
pub enum SnapshotPiece {
    /// The first.
    #[n(0)]
    Header(#[n(0)] StoredVote, #[n(1)] Box<StoredMeta>),
    #[n(1)]
    Archive(#[cbor(n(0), with = "shared_bytes")] Bytes),
}

#[derive(Encode, Decode)]
#[cbor(map)]
pub struct Installed {
    #[n(0)]
    pub vote: StoredVote,
}

#[derive(Encode, Decode)]
#[cbor(map)]
pub struct Handover {
    #[n(0)]
    from: StoredVote,
    #[n(1)]
    to: u64,
    #[n(2)]
    last_log_id: Option<StoredLogId>,
}

impl From<TransferLeaderRequest<Types>> for Handover {
    fn from(request: TransferLeaderRequest<Types>) -> Self {
        Handover {
            from: (*request.from_leader()).into(),
            to: *request.to_node_id(),
            last_log_id: request.last_log_id().copied().map(Into::into),
        }
    }
}

impl From<Handover> for TransferLeaderRequest<Types> {
    fn from(handover: Handover) -> Self {
        TransferLeaderRequest::new(handover.from.into(), handover.to, handover.last_log_id.map(Into::into))
    }
}

/// Each failure has what was expected, and then what was found.
#[derive(Encode, Decode)]
#[cbor(map)]
pub enum HandedOver {
    #[n(0)]
    Accepted,
    #[n(1)]
    VoteChanged(#[n(0)] StoredVote, #[n(1)] StoredVote),
    #[n(2)]
    LogNotFlushed(#[n(0)] Option<StoredLogId>, #[n(1)] Option<StoredLogId>),
}

impl From<TransferLeaderResponse<Types>> for HandedOver {
    fn from(response: TransferLeaderResponse<Types>) -> Self {
        match response {
            Ok(()) => HandedOver::Accepted,
            Err(TransferLeaderError::VoteChanged { expected, actual }) => {
                HandedOver::VoteChanged(expected.into(), actual.into())
            }
            Err(TransferLeaderError::LogNotFlushed { expected, actual }) => {
                HandedOver::LogNotFlushed(expected.map(Into::into), actual.map(Into::into))
            }
        }
    }
}

impl From<HandedOver> for TransferLeaderResponse<Types> {
    fn from(handed_over: HandedOver) -> Self {
        match handed_over {
            HandedOver::Accepted => Ok(()),
            HandedOver::VoteChanged(expected, actual) => Err(TransferLeaderError::VoteChanged {
                expected: expected.into(),
                actual: actual.into(),
            }),
            HandedOver::LogNotFlushed(expected, actual) => Err(TransferLeaderError::LogNotFlushed {
                expected: expected.map(Into::into),
                actual: actual.map(Into::into),
            }),
        }
    }
}
