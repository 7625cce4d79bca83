//! What the log holds, and what it answers. Variants and fields are stored by position: add new ones last.

use std::num::NonZeroU64;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::tables::encode;
use crate::*;

/// One Raft entry: whatever commands gathered at the leader, under one time.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Entry {
    pub time: Time,
    pub witness: Witness,
    pub commands: Vec<Command>,
}

impl Entry {
    /// Packs commands that are already encoded, so that the leader need not decode what followers forward.
    pub fn encode<'a>(
        time: Time,
        witness: Witness,
        commands: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
    ) -> Bytes {
        let mut entry = encode(&(VERSION, time, witness, commands.len()));
        entry.reserve_exact(commands.clone().map(<[u8]>::len).sum());
        commands.for_each(|command| entry.extend_from_slice(command));
        entry.into()
    }

    pub fn decode(bytes: &Bytes) -> Result<Entry, Fault> {
        match bytes.split_first() {
            Some((&VERSION, _)) => Ok(sharing::decode(&bytes.slice(1..))?),
            other => Err(Fault::UnknownVersion(other.map_or(0, |(version, _)| *version))),
        }
    }
}

/// A change to the cluster. Each is safe to apply twice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// The first command of a new cluster.
    Found {
        start_paused: bool,
    },
    /// The id is random, so that no client can guess another's.
    OpenProducer {
        producer: u64,
    },
    /// A producer's next batch. It has seen the replies to all batches up to `confirmed`.
    Produce {
        producer: u64,
        sequence: u64,
        confirmed: u64,
        parts: Vec<Part>,
    },
    Attach(Attach),
    /// The worker's stream broke. This stops its grants and frees nothing.
    Detach {
        worker: WorkerId,
        attachment: u64,
    },
    Report(Report),
    /// Every handler of the worker has ended. What it does not settle here goes back free of charge.
    Leave {
        worker: WorkerId,
        settlements: Vec<Settlement>,
    },
    /// The leader saw no renewal after this one for a whole lease.
    Expire {
        worker: WorkerId,
        renewal: u64,
    },
    /// An action that runs once however often its id is sent.
    Request {
        id: RequestId,
        action: Action,
    },
    /// Refuses publishes for the sake of this node's disk, or with none, takes them again.
    DiskLow {
        node: Option<String>,
    },
    /// Registers a worker with one subscription, which is granted messages once.
    Receive {
        attach: Attach,
        most: u32,
    },
    /// The outcomes of such a worker. It leaves with its last.
    Settle {
        worker: WorkerId,
        settlements: Vec<Settlement>,
    },
}

impl Command {
    pub fn encode(&self) -> Bytes {
        let buffer = Vec::with_capacity(sharing::encoded_bytes(self));
        postcard::to_io(self, buffer).expect("a command always encodes").into()
    }
}

/// Ids sort by the time that their sender gave them, so the machine can tell a forgotten one from a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RequestId {
    pub made: Time,
    pub nonce: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// Takes all of the messages or none.
    Publish(Part),
    Pause(Pause),
    Resume {
        targets: Vec<Target>,
        holds: Vec<String>,
        by: String,
    },
    CreateLatch {
        latch: String,
        arming: Arming,
        by: String,
    },
    OpenLatch {
        target: Target,
        by: String,
    },
    Arrive {
        latch: String,
        party: String,
        by: String,
    },
    ResetLatch {
        latch: String,
        by: String,
    },
    DeleteLatch {
        latch: String,
        by: String,
    },
    SetQueue {
        queue: String,
        change: SettingsChange,
    },
    StartJob {
        queue: String,
        kind: JobKind,
    },
    Subscribe {
        topic: String,
        queue: String,
    },
    Unsubscribe {
        topic: String,
        queue: String,
    },
    DeleteTopic {
        topic: String,
    },
    SetPool {
        worker: String,
        consumer: Option<String>,
        reset: bool,
        change: PoolOverride,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pause {
    pub targets: Vec<Target>,
    pub hold: String,
    pub owner: String,
    pub reason: String,
    pub lasts: Option<Duration>,
    /// Only extend the hold, and refuse if it is gone.
    pub renew: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Destination {
    Queue(String),
    Topic(String),
}

/// Messages for one destination.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub destination: Destination,
    pub chunk: Chunk,
    /// One for each message, or empty if all are plain.
    pub options: Vec<Options>,
}

/// What the machine must know of a message. Keys and dedup ids arrive as hashes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub priority: u8,
    /// Two keys with one hash only lose their parallelism.
    pub key: Option<NonZeroU64>,
    pub dedup: Option<[u8; 16]>,
    pub delay_ms: u64,
    /// Zero takes the queue's.
    pub ttl_ms: u64,
}

impl Options {
    pub const PLAIN: Options = Options {
        priority: latchq_limits::DEFAULT_PRIORITY,
        key: None,
        dedup: None,
        delay_ms: 0,
        ttl_ms: 0,
    };

    pub fn hash_key(key: &str) -> Option<NonZeroU64> {
        (!key.is_empty()).then(|| NonZeroU64::MIN | xxhash_rust::xxh3::xxh3_64(key.as_bytes()))
    }

    pub fn hash_dedup_id(id: &str) -> Option<[u8; 16]> {
        (!id.is_empty()).then(|| xxhash_rust::xxh3::xxh3_128(id.as_bytes()).to_le_bytes())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attach {
    pub worker: WorkerId,
    /// Rises with each stream that the worker opens.
    pub attachment: u64,
    /// Whether to register the worker if it is unknown. A worker that has ever been attached says no.
    pub register: bool,
    pub name: String,
    pub lease: Duration,
    pub subscriptions: Vec<Subscribe>,
}

/// What a worker has to say. Every report renews its lease.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub worker: WorkerId,
    pub attachment: u64,
    /// From 1 in each attachment. Only the next is accepted.
    pub sequence: u64,
    pub settlements: Vec<Settlement>,
    pub recalls: Vec<Recall>,
    pub credits: Vec<Credit>,
    pub stats: Option<PoolStats>,
}

/// How many live deliveries a subscription takes, in all.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Credit {
    pub subscription: u16,
    /// How many could run at once.
    pub slots: u32,
    /// The slots and the prefetch.
    pub window: u32,
}

/// Gives back a subscription's deliveries from a token on, with those still on their way to the worker.
/// The worker drops whatever was sent under an earlier epoch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Recall {
    pub subscription: u16,
    pub from_token: u64,
    pub epoch: u64,
}

/// One outcome for deliveries with consecutive tokens.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settlement {
    pub first_token: u64,
    pub count: u32,
    pub outcome: Outcome,
    /// The work may be going on elsewhere, so it is reported as a loss.
    pub abandoned: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    /// Done, and these are published in the same step. It settles one delivery.
    DoneThen(Vec<Part>),
    Retry {
        after: Option<Duration>,
        error: String,
    },
    Snooze {
        after: Option<Duration>,
    },
    Reject {
        error: String,
    },
    GiveBack,
}

pub type Answer = Result<Reply, Refusal>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Published(std::sync::Arc<[PartReply]>),
    /// `revision` is the history's last event after the change.
    LatchesChanged {
        revision: u64,
        changed: bool,
    },
    Job(JobId),
    /// The worker was no longer registered, or a delivery no longer live, so settlements were ignored.
    AlreadyGone,
}

/// What became of a part. A queue with too little room takes the first `accepted` messages and refuses the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartReply {
    pub accepted: u32,
    pub placements: Vec<Placement>,
    pub refusal: Option<Refusal>,
}

/// Where messages went. Message `i` has the id `first_id + i`, unless it is among the duplicates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub queue: String,
    pub created: bool,
    pub first_id: u64,
    /// The index of each duplicate, and the id of the message that it repeats.
    pub duplicates: Vec<(u32, u64)>,
}
