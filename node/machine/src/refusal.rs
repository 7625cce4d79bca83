use std::fmt;

use minicbor::{Decode, Encode};

use crate::{Rules, Target};

/// Why a command changed nothing. Every replica refuses alike, and carries on.
///
/// A refusal is stored and sent as its number and its fields. `apply` never words one, so the words may change in any
/// release.
#[derive(Clone, Debug, PartialEq, Encode, Decode, thiserror::Error)]
#[cbor(map)]
pub enum Refusal {
    #[n(0)]
    #[error("there is no {0}")]
    NoSuchTarget(#[n(0)] Target),
    #[n(1)]
    #[error("there is no topic {0}")]
    NoSuchTopic(#[n(0)] String),
    #[n(2)]
    #[error("topic {0} has no subscriber; add one with `latchq topic subscribe {0} QUEUE`")]
    NoSubscriber(#[n(0)] String),
    #[n(3)]
    #[error("queue {queue} is not subscribed to topic {topic}")]
    NotSubscribed {
        #[n(0)]
        topic: String,
        #[n(1)]
        queue: String,
    },
    #[n(4)]
    #[error("queue {queue} is full: it is at its {limit}; try again when it has drained")]
    QueueFull {
        #[n(0)]
        queue: String,
        #[n(1)]
        limit: QueueLimit,
    },
    #[n(5)]
    #[error("the cluster keeps too many delayed, keyed, retrying or dead messages and dedup ids; drain or purge some")]
    OutOfRecords,
    #[n(6)]
    #[error("the limit of {limit} {what} is reached")]
    TooMany {
        #[n(0)]
        what: Counted,
        #[n(1)]
        limit: usize,
    },
    #[n(7)]
    #[error("{target} has no hold named {}; it is held by {}", wanted.join(" or "), held_by.join(", "))]
    NoSuchHold {
        #[n(0)]
        target: Target,
        #[n(1)]
        wanted: Vec<String>,
        #[n(2)]
        held_by: Vec<String>,
    },
    #[n(8)]
    #[error("hold {hold} on {target} has expired or was released")]
    HoldLost {
        #[n(0)]
        target: Target,
        #[n(1)]
        hold: String,
    },
    #[n(9)]
    #[error("the hold name {hold} belongs to the start of {target}; choose another")]
    ReservedHold {
        #[n(0)]
        target: Target,
        #[n(1)]
        hold: String,
    },
    #[n(10)]
    #[error("latch {latch} has no party {party}; it waits for {}", parties.join(", "))]
    NoSuchParty {
        #[n(0)]
        latch: String,
        #[n(1)]
        party: String,
        #[n(2)]
        parties: Vec<String>,
    },
    #[n(11)]
    #[error("latch {0} was created with other parties or another timer; use those, or a new name")]
    LatchDiffers(#[n(0)] String),
    #[n(12)]
    #[error("{target} is in use by worker {worker}; stop its workers first")]
    InUse {
        #[n(0)]
        target: Target,
        #[n(1)]
        worker: String,
    },
    #[n(13)]
    #[error("worker {worker} runs no consumer {consumer}; see `latchq pool list`")]
    NoSuchConsumer {
        #[n(0)]
        worker: String,
        #[n(1)]
        consumer: String,
    },
    #[n(14)]
    #[error("the worker's lease has run out")]
    WorkerGone,
    #[n(15)]
    #[error("the worker has attached elsewhere")]
    StaleAttachment,
    #[n(16)]
    #[error("number {got} is out of sequence; the next is {expected}")]
    OutOfSequence {
        #[n(0)]
        expected: u64,
        #[n(1)]
        got: u64,
    },
    #[n(17)]
    #[error("the producer is forgotten, so the outcome of its unconfirmed batches is unknown")]
    ProducerForgotten,
    #[n(18)]
    #[error("the request id is older than any remembered, so its outcome is unknown; check the caller's clock")]
    RequestForgotten,
    #[n(19)]
    #[error(
        "the publish is too large for topic {topic}: its copies in all the queues may total {} MiB",
        limit_bytes >> 20
    )]
    TooLargeForTopic {
        #[n(0)]
        topic: String,
        #[n(1)]
        limit_bytes: usize,
    },
    #[n(20)]
    #[error("node {0} is down to its disk reserve, so publishes are refused; drain or purge a queue, or free space")]
    DiskLow(#[n(0)] String),
    #[n(21)]
    #[error("max is {max}; it must be from 1 to {limit}")]
    BadPoolMax {
        #[n(0)]
        max: u32,
        #[n(1)]
        limit: u32,
    },
    #[n(22)]
    #[error("min ({min}) is above max ({max})")]
    BadPoolMin {
        #[n(0)]
        min: u32,
        #[n(1)]
        max: u32,
    },
}

impl Refusal {
    pub(crate) fn check_room(what: Counted, wanted: usize, limit: usize) -> Result<(), Refusal> {
        if wanted > limit {
            return Err(Refusal::TooMany { what, limit });
        }
        Ok(())
    }
}

/// The setting that a full queue has reached.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum QueueLimit {
    #[n(0)]
    Messages(#[n(0)] u64),
    #[n(1)]
    Bytes(#[n(0)] u64),
}

impl fmt::Display for QueueLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            QueueLimit::Messages(max) => write!(f, "max_messages of {max}"),
            QueueLimit::Bytes(max) => write!(f, "max_bytes of {max}"),
        }
    }
}

/// What there may be too many of.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[cbor(index_only)]
pub enum Counted {
    #[n(0)]
    Queues,
    #[n(1)]
    Topics,
    #[n(2)]
    TopicQueues,
    #[n(3)]
    Workers,
    #[n(4)]
    PoolOverrides,
    #[n(5)]
    NamedLatches,
    #[n(6)]
    Holds,
    #[n(7)]
    Jobs,
}

impl fmt::Display for Counted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Counted::Queues => "queues",
            Counted::Topics => "topics",
            Counted::TopicQueues => "queues on one topic",
            Counted::Workers => "workers",
            Counted::PoolOverrides => "pool settings",
            Counted::NamedLatches => "named latches",
            Counted::Holds => "holds on one latch",
            Counted::Jobs => "purges and redrives in a minute",
        })
    }
}

/// A fault of this replica alone. The node must stop.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(
        "the cluster follows rules {0}, and this latchq supports only rules up to {newest}; use a newer latchq",
        newest = Rules::NEWEST
    )]
    UnknownRules(Rules),
    #[error("found an entry of format {0}, which this latchq cannot read; use a newer latchq")]
    UnknownFormat(u8),
    #[error("found a record of an unknown kind")]
    UnknownRecord,
    #[error("cannot decode a record: {0}")]
    Undecodable(#[from] minicbor::decode::Error),
    #[error("cannot decode a record of format 1: {0}")]
    UndecodableFormat1(#[from] postcard::Error),
    #[error("this replica's grants or answers differ from the leader's after entry {entries}")]
    Diverged { entries: u64 },
}
