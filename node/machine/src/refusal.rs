use serde::{Deserialize, Serialize};

use crate::Target;

/// Why a command changed nothing. Every replica refuses alike, and carries on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("there is no {0}")]
    NoSuchTarget(Target),
    #[error("there is no topic {0}")]
    NoSuchTopic(String),
    #[error("topic {0} has no subscriber; add one with `latchq topic subscribe {0} QUEUE`")]
    NoSubscriber(String),
    #[error("queue {queue} is not subscribed to topic {topic}")]
    NotSubscribed { topic: String, queue: String },
    #[error("queue {queue} is full: it is at its {limit}; try again when it has drained")]
    QueueFull { queue: String, limit: String },
    #[error("the cluster keeps too many delayed, keyed, retrying or dead messages and dedup ids; drain or purge some")]
    OutOfRecords,
    #[error("the limit of {limit} {what} is reached")]
    TooMany { what: String, limit: usize },
    #[error("{target} has no hold named {wanted}; it is held by {}", held_by.join(", "))]
    NoSuchHold {
        target: Target,
        wanted: String,
        held_by: Vec<String>,
    },
    #[error("hold {hold} on {target} has expired or was released")]
    HoldLost { target: Target, hold: String },
    #[error("the hold name {hold} belongs to the start of {target}; choose another")]
    ReservedHold { target: Target, hold: String },
    #[error("latch {latch} has no party {party}; it waits for {}", parties.join(", "))]
    NoSuchParty {
        latch: String,
        party: String,
        parties: Vec<String>,
    },
    #[error("latch {0} was created with other parties or another timer; use those, or a new name")]
    LatchDiffers(String),
    #[error("{target} is in use by worker {worker}; stop its workers first")]
    InUse { target: Target, worker: String },
    #[error("{0}")]
    BadPool(String),
    #[error("the worker's lease has run out")]
    WorkerGone,
    #[error("the worker has attached elsewhere")]
    StaleAttachment,
    #[error("number {got} is out of sequence; the next is {expected}")]
    OutOfSequence { expected: u64, got: u64 },
    #[error("the producer is forgotten, so the outcome of its unconfirmed batches is unknown")]
    ProducerForgotten,
    #[error("the request id is older than any remembered, so its outcome is unknown; check the caller's clock")]
    RequestForgotten,
    #[error("the publish is too large for topic {0}: its copies in all the queues may total 256 MiB")]
    TooLargeForTopic(String),
    #[error("node {0} is down to its disk reserve, so publishes are refused; drain or purge a queue, or free space")]
    DiskLow(String),
}

impl Refusal {
    pub(crate) fn check_room(what: &str, wanted: usize, limit: usize) -> Result<(), Refusal> {
        if wanted > limit {
            Err(Refusal::TooMany {
                what: what.to_owned(),
                limit,
            })
        } else {
            Ok(())
        }
    }
}

/// A fault of this replica alone. The node must stop.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(
        "found rules of version {0}, and this latchq knows only version {known}; upgrade it",
        known = crate::VERSION
    )]
    UnknownVersion(u8),
    #[error("found a record of an unknown kind")]
    UnknownRecord,
    #[error("cannot decode a record: {0}")]
    Undecodable(#[from] postcard::Error),
    #[error("this replica's grants differ from the leader's after entry {0}")]
    Diverged(u64),
}
