use latchq_machine::{Refusal, Rules};
use latchq_store::Types;
use openraft::errors::Fatal;

use crate::Error;

/// Why a commit or a read did not succeed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum GroupError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The command was not logged.
    #[error(
        "this needs rules {needed}, and the cluster follows rules {in_force} until every node is upgraded; \
         see `latchq status`"
    )]
    NeedsUpgrade { needed: Rules, in_force: Rules },
    #[error("no quorum: node {node} is not in touch with a majority of the nodes; see `latchq status`")]
    NoQuorum { node: String },
    #[error("the leader did not answer in time; it may be overloaded, or its disk slow")]
    SlowLeader,
    #[error("this node does not lead")]
    NotLeader,
    #[error("this node is overloaded")]
    Overloaded,
    #[error("this node is stopping")]
    Stopping,
    /// The replica cannot go on.
    #[error("this node is stopping: {0}")]
    Failed(String),
    #[error("{0}")]
    Raft(String),
}

impl GroupError {
    pub(super) fn raft(cause: impl std::fmt::Display) -> GroupError {
        GroupError::Raft(cause.to_string())
    }
}

/// Why the node must stop, given why Raft has.
pub(super) fn fatal(fatal: Fatal<Types>) -> Error {
    match fatal {
        Fatal::StorageError(_) => Error::storage(fatal),
        _ => Error::internal(fatal),
    }
}
