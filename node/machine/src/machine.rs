//! The state. The folders beside this file say what can happen to it.

use std::collections::{BTreeMap, BTreeSet};

use minicbor::{Decode, Encode};

use crate::delivery::{Delivery, Worker};
use crate::digest::RecentDigests;
use crate::ids::{LossId, SubscriptionId};
use crate::latch::{Latch, Swing};
use crate::publish::Producer;
use crate::queue::{BusyKey, Job, Original, Place, Queue, Run, Segment};
use crate::tables::{Paged, Rows, Sharded};
use crate::timer::Timer;
use crate::*;

/// The replicated state of a cluster.
#[derive(Default)]
pub struct Machine {
    pub(crate) totals: Totals,
    pub(crate) queues: Rows<QueueId, Queue>,
    pub(crate) backlog: Paged<Place, Run>,
    /// By queue and first id.
    pub(crate) segments: Paged<(QueueId, MessageId), Segment>,
    /// The last error of each retrying or dead message.
    pub(crate) errors: Paged<(QueueId, MessageId), Box<str>>,
    /// By queue, time of publish and message.
    pub(crate) dedup_ids: Paged<(QueueId, Time, MessageId), DedupId>,
    pub(crate) topics: Rows<String, BTreeSet<QueueId>>,
    pub(crate) workers: Rows<WorkerId, Worker>,
    /// By worker and last token.
    pub(crate) deliveries: Paged<(WorkerId, Token), Delivery>,
    pub(crate) losses: Rows<LossId, Loss>,
    /// By worker's name and consumer. With no consumer, it is of the whole pool.
    pub(crate) pool_overrides: Rows<(String, Option<String>), PoolOverride>,
    pub(crate) latches: Rows<Target, Latch>,
    pub(crate) history: Paged<Revision, Event>,
    pub(crate) producers: Rows<ProducerId, Producer>,
    pub(crate) requests: Paged<RequestId, Answer>,
    /// Apart from the other requests, so that a flood of publishes cannot push out the id of a pause.
    pub(crate) publish_requests: Paged<RequestId, Answer>,
    pub(crate) jobs: Rows<JobId, Job>,
    pub(crate) timers: Rows<Timer, Time>,

    pub(crate) index: Indexes,
    pub(crate) recent_digests: RecentDigests,

    // These three gather during one entry, and are empty between entries.
    pub(crate) touched_queues: Touched,
    pub(crate) swings: Vec<Swing>,
    pub(crate) effects: Effects,
}

/// What there is only one of.
#[derive(Encode, Decode)]
#[cbor(map)]
pub(crate) struct Totals {
    #[n(0)]
    pub rules: Rules,
    #[n(1)]
    pub limits: Limits,
    #[n(2)]
    pub now: Time,
    #[n(3)]
    pub digest: StateDigest,
    #[n(4)]
    pub founded: bool,
    #[n(5)]
    pub last_token: Token,
    #[n(6)]
    pub last_queue: QueueId,
    #[n(7)]
    pub last_job: JobId,
    #[n(8)]
    pub last_event: Revision,
    /// New queues number their messages above this, so that a deleted queue's ids are never seen again.
    #[n(9)]
    pub last_deleted_message: MessageId,
    /// The newest id that has been dropped from `Machine::requests`.
    #[n(10)]
    pub forgotten_request: RequestId,
    #[n(11)]
    pub forgotten_publish_request: RequestId,
    #[n(12)]
    pub body_bytes: u64,
    #[n(13)]
    pub error_bytes: usize,
    /// A voter that is down to its disk reserve.
    #[n(14)]
    pub disk_low: Option<String>,
}

impl Default for Totals {
    /// A node that has no checkpoint may have a log of any age, so the empty state is that of the first rules.
    fn default() -> Totals {
        Totals {
            rules: Rules::FIRST,
            limits: v1::limits(),
            now: Time::MIN,
            digest: StateDigest::default(),
            founded: false,
            last_token: Token::MIN,
            last_queue: QueueId::MIN,
            last_job: JobId::MIN,
            last_event: Revision::MIN,
            last_deleted_message: MessageId::MIN,
            forgotten_request: RequestId::default(),
            forgotten_publish_request: RequestId::default(),
            body_bytes: 0,
            error_bytes: 0,
            disk_low: None,
        }
    }
}

/// Lookups that follow from the stored tables.
#[derive(Default)]
pub(crate) struct Indexes {
    pub queue_ids: BTreeMap<String, QueueId>,
    /// The keys that have a message out of `MessageState::Keyed` and not yet finished.
    pub busy_keys: Sharded<BusyKey, ()>,
    pub dedup: Sharded<(QueueId, DedupId), Original>,
    /// Delayed runs, by queue, due time and last id.
    pub wakings: Paged<(QueueId, Time, MessageId), ()>,
    pub expiries: BTreeSet<(QueueId, Time, Place)>,
    /// The subscriptions that each latch gates.
    pub gated: BTreeMap<Target, BTreeSet<SubscriptionId>>,
    /// The subscriptions that are attached, open and have room.
    pub with_credit: BTreeSet<(QueueId, SubscriptionId)>,
    pub named_latches: usize,
    pub departed: BTreeSet<(Time, Target)>,
    pub idle_producers: BTreeSet<(Time, ProducerId)>,
    pub due: BTreeSet<(Time, Timer)>,
}

/// The queues that the current entry has changed.
#[derive(Default)]
pub(crate) struct Touched(Vec<QueueId>);

impl Touched {
    pub fn insert(&mut self, queue: QueueId) {
        if self.0.last() != Some(&queue) {
            self.0.push(queue);
        }
    }

    /// Each once, in order.
    pub fn take(&mut self) -> Vec<QueueId> {
        let mut queues = std::mem::take(&mut self.0);
        queues.sort_unstable();
        queues.dedup();
        queues
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// What the node must do after an entry.
#[derive(Debug, Default, PartialEq)]
pub struct Effects {
    /// One for each command.
    pub answers: Vec<Answer>,
    pub bodies: Vec<BodyChange>,
    /// Workers whose sender has something new to read.
    pub woken: BTreeSet<WorkerId>,
}

impl Machine {
    /// The rules in force.
    pub fn rules(&self) -> Rules {
        self.totals.rules
    }

    /// The limits in force.
    pub fn limits(&self) -> &Limits {
        &self.totals.limits
    }

    pub fn now(&self) -> Time {
        self.totals.now
    }

    pub fn digest(&self) -> StateDigest {
        self.totals.digest
    }

    pub fn is_founded(&self) -> bool {
        self.totals.founded
    }

    /// The node whose disk keeps publishes out, if any.
    pub fn disk_low(&self) -> Option<&str> {
        self.totals.disk_low.as_deref()
    }

    /// The bytes of all the messages that the store must keep.
    pub fn body_bytes(&self) -> u64 {
        self.totals.body_bytes
    }

    /// The memory in use, in records.
    pub fn records(&self) -> usize {
        let errors = self.errors.len() + self.totals.error_bytes / self.limits().error_bytes_per_record;
        self.backlog.len() + self.index.expiries.len() + self.segments.len() + self.dedup_ids.len() + errors
    }
}
