//! What the log holds, and what it answers. `encoding` says how these may change.

use bytes::Bytes;
use minicbor::{Decode, Encode};

use crate::*;

/// A change to the cluster. Each is safe to apply twice.
#[derive(Clone, Debug, Encode, Decode)]
#[cbor(map)]
pub enum Command {
    /// The first command of a new cluster.
    #[n(0)]
    Found {
        #[n(0)]
        start_paused: bool,
    },
    /// Puts newer rules in force, with their limits. The leader logs it once every member supports them.
    #[n(1)]
    Upgrade {
        #[n(0)]
        rules: Rules,
        #[n(1)]
        limits: Box<Limits>,
    },
    /// Refuses publishes for the sake of this node's disk, or with none, takes them again.
    #[n(2)]
    DiskLow {
        #[n(0)]
        node: Option<String>,
    },
    #[n(3)]
    OpenProducer {
        #[n(0)]
        producer: ProducerId,
    },
    /// A producer's next batch. It has seen the replies to all batches up to `confirmed`.
    #[n(4)]
    Produce {
        #[n(0)]
        producer: ProducerId,
        #[n(1)]
        sequence: u64,
        #[n(2)]
        confirmed: u64,
        #[n(3)]
        parts: Vec<Part>,
    },
    #[n(5)]
    Attach(#[n(0)] Attach),
    /// The worker's stream broke. This stops its grants and frees nothing.
    #[n(6)]
    Detach {
        #[n(0)]
        worker: WorkerId,
        #[n(1)]
        attachment: u64,
    },
    #[n(7)]
    Report(#[n(0)] Report),
    /// Every handler of the worker has ended. What it does not settle here goes back free of charge.
    #[n(8)]
    Leave {
        #[n(0)]
        worker: WorkerId,
        #[n(1)]
        settlements: Vec<Settlement>,
    },
    /// Registers a worker with one subscription, which is granted messages once.
    #[n(9)]
    Receive {
        #[n(0)]
        attach: Attach,
        #[n(1)]
        most: u32,
    },
    /// The outcomes of such a worker. It leaves with its last.
    #[n(10)]
    Settle {
        #[n(0)]
        worker: WorkerId,
        #[n(1)]
        settlements: Vec<Settlement>,
    },
    /// The leader saw no renewal after this one for a whole lease.
    #[n(11)]
    Expire {
        #[n(0)]
        worker: WorkerId,
        #[n(1)]
        renewal: u64,
    },
    /// An action that runs once however often its id is sent.
    #[n(12)]
    Request {
        #[n(0)]
        id: RequestId,
        #[n(1)]
        action: Action,
    },
}

impl Command {
    /// An upgrade to `rules`, with this release's limits.
    pub fn upgrade(rules: Rules) -> Command {
        let limits = Box::new(Limits::of_this_release());
        Command::Upgrade { rules, limits }
    }

    /// The oldest rules under which every replica can decode this, and applies it alike.
    ///
    /// A node must not send a command to the log until these are in force.
    pub fn needed_rules(&self) -> Rules {
        match self {
            Command::Found { .. }
            | Command::Upgrade { .. }
            | Command::DiskLow { .. }
            | Command::OpenProducer { .. }
            | Command::Produce { .. }
            | Command::Attach(_)
            | Command::Detach { .. }
            | Command::Report(_)
            | Command::Leave { .. }
            | Command::Receive { .. }
            | Command::Settle { .. }
            | Command::Expire { .. } => Rules::FIRST,
            Command::Request { action, .. } => action.needed_rules(),
        }
    }

    pub fn encode(&self) -> Bytes {
        let mut buffer = Vec::with_capacity(encoding::encoded_bytes(self));
        encoding::encode_into(self, &mut buffer);
        buffer.into()
    }
}

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(map)]
pub enum Action {
    /// Takes all of the messages or none.
    #[n(0)]
    Publish(#[n(0)] Part),
    #[n(1)]
    Pause(#[n(0)] Pause),
    #[n(2)]
    Resume {
        #[n(0)]
        targets: Vec<Target>,
        #[n(1)]
        holds: Vec<String>,
        #[n(2)]
        by: String,
    },
    #[n(3)]
    CreateLatch {
        #[n(0)]
        latch: String,
        #[n(1)]
        arming: Arming,
        #[n(2)]
        by: String,
    },
    #[n(4)]
    OpenLatch {
        #[n(0)]
        target: Target,
        #[n(1)]
        by: String,
    },
    #[n(5)]
    Arrive {
        #[n(0)]
        latch: String,
        #[n(1)]
        party: String,
        #[n(2)]
        by: String,
    },
    #[n(6)]
    ResetLatch {
        #[n(0)]
        latch: String,
        #[n(1)]
        by: String,
    },
    #[n(7)]
    DeleteLatch {
        #[n(0)]
        latch: String,
        #[n(1)]
        by: String,
    },
    #[n(8)]
    SetQueue {
        #[n(0)]
        queue: String,
        #[n(1)]
        changes: Vec<Setting>,
    },
    #[n(9)]
    StartJob {
        #[n(0)]
        queue: String,
        #[n(1)]
        kind: JobKind,
    },
    #[n(10)]
    Subscribe {
        #[n(0)]
        topic: String,
        #[n(1)]
        queue: String,
    },
    #[n(11)]
    Unsubscribe {
        #[n(0)]
        topic: String,
        #[n(1)]
        queue: String,
    },
    #[n(12)]
    DeleteTopic {
        #[n(0)]
        topic: String,
    },
    #[n(13)]
    SetPool {
        #[n(0)]
        worker: String,
        #[n(1)]
        consumer: Option<String>,
        #[n(2)]
        reset: bool,
        #[n(3)]
        change: PoolOverride,
    },
}

impl Action {
    fn needed_rules(&self) -> Rules {
        match self {
            Action::Publish(_)
            | Action::Pause(_)
            | Action::Resume { .. }
            | Action::CreateLatch { .. }
            | Action::OpenLatch { .. }
            | Action::Arrive { .. }
            | Action::ResetLatch { .. }
            | Action::DeleteLatch { .. }
            | Action::StartJob { .. }
            | Action::Subscribe { .. }
            | Action::Unsubscribe { .. }
            | Action::DeleteTopic { .. }
            | Action::SetPool { .. } => Rules::FIRST,
            Action::SetQueue { changes, .. } => changes.iter().map(Setting::needed_rules).max().unwrap_or(Rules::FIRST),
        }
    }
}

pub type Answer = Result<Reply, Refusal>;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub enum Reply {
    #[n(0)]
    Done,
    #[n(1)]
    Published(#[n(0)] PartReplies),
    /// `revision` is the history's last event after the change.
    #[n(2)]
    LatchesChanged {
        #[n(0)]
        revision: Revision,
        #[n(1)]
        changed: bool,
    },
    #[n(3)]
    Job(#[n(0)] JobId),
    /// The worker was no longer registered, or a delivery no longer live, so settlements were ignored.
    #[n(4)]
    AlreadyGone,
}
