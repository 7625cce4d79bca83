use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::backlog::{Place, Run};
use crate::grant::Delivery;
use crate::job::Job;
use crate::latch::Latch;
use crate::producer::Producer;
use crate::queue::Queue;
use crate::segment::Segment;
use crate::tables::{Paged, Rows, Sharded};
use crate::timer::Timer;
use crate::worker::{SubscriptionId, Worker};
use crate::*;

/// How many entries back a replica can still check the leader's witness.
const WITNESSES_KEPT: usize = 1024;

/// The replicated state of a cluster.
#[derive(Default)]
pub struct Machine {
    pub(crate) totals: Totals,
    pub(crate) queues: Rows<QueueId, Queue>,
    pub(crate) backlog: Paged<Place, Run>,
    /// By queue and first id.
    pub(crate) segments: Paged<(QueueId, u64), Segment>,
    /// The last error of each retrying or dead message.
    pub(crate) errors: Paged<(QueueId, u64), Box<str>>,
    /// By queue, time of publish and message id.
    pub(crate) dedup_ids: Paged<(QueueId, Time, u64), [u8; 16]>,
    pub(crate) topics: Rows<String, BTreeSet<QueueId>>,
    pub(crate) workers: Rows<WorkerId, Worker>,
    /// By worker and last token.
    pub(crate) deliveries: Paged<(WorkerId, u64), Delivery>,
    pub(crate) losses: Rows<crate::loss::LossId, Loss>,
    pub(crate) pool_overrides: Rows<(String, Option<String>), PoolOverride>,
    pub(crate) latches: Rows<Target, Latch>,
    pub(crate) history: Paged<u64, Event>,
    pub(crate) producers: Rows<u64, Producer>,
    /// Publishes are remembered apart, so that a flood of them cannot push out the id of a pause.
    pub(crate) requests: [Paged<RequestId, Answer>; 2],
    pub(crate) jobs: Rows<JobId, Job>,
    pub(crate) timers: Rows<Timer, Time>,

    pub(crate) index: Indexes,
    pub(crate) touched_queues: Touched,
    pub(crate) effects: Effects,
    witnesses: VecDeque<Witness>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub now: Time,
    pub witness: Witness,
    pub founded: bool,
    pub last_token: u64,
    pub last_queue: u32,
    pub last_job: u64,
    pub last_event: u64,
    /// New queues number their messages above this, so that a deleted queue's ids are never seen again.
    pub last_deleted_message: u64,
    pub forgotten_requests: [RequestId; 2],
    pub body_bytes: u64,
    pub error_bytes: usize,
    /// A voter that is down to its disk reserve.
    pub disk_low: Option<String>,
}

/// Lookups that follow from the stored tables.
#[derive(Default)]
pub(crate) struct Indexes {
    pub queue_ids: BTreeMap<String, QueueId>,
    /// The keys that have a message out of `Line::Keyed` and not yet finished.
    pub busy_keys: Sharded<[u32; 3], ()>,
    pub dedup: Sharded<(QueueId, [u8; 16]), (u64, Time)>,
    /// Delayed runs, by queue, due time and last id.
    pub wakings: Paged<(QueueId, Time, u64), ()>,
    pub expiries: BTreeSet<(QueueId, Time, Place)>,
    /// The subscriptions that each latch gates.
    pub gated: BTreeMap<Target, BTreeSet<SubscriptionId>>,
    /// The subscriptions that are attached, open and have room.
    pub hungry: BTreeSet<(QueueId, SubscriptionId)>,
    pub named_latches: usize,
    pub departed: BTreeSet<(Time, Target)>,
    pub idle_producers: BTreeSet<(Time, u64)>,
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

/// A replica's digest of all its grants after a number of entries. The leader puts its own in each entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Witness {
    pub entries: u64,
    pub digest: u64,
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
    pub fn apply(&mut self, entry: Entry) -> Result<Effects, Fault> {
        self.check_witness(entry.witness)?;
        self.totals.now = self.totals.now.max(entry.time);
        self.run_timers();
        for command in entry.commands {
            let answer = self.execute(command);
            self.effects.answers.push(answer);
        }
        for queue in self.touched_queues.take() {
            self.grant(queue);
            self.schedule_queue(queue);
        }
        self.touched_queues.clear();

        self.totals.witness.entries += 1;
        if self.witnesses.len() == WITNESSES_KEPT {
            self.witnesses.pop_front();
        }
        self.witnesses.push_back(self.totals.witness);
        Ok(std::mem::take(&mut self.effects))
    }

    fn execute(&mut self, command: Command) -> Answer {
        match command {
            Command::Found { start_paused } => self.found(start_paused),
            Command::OpenProducer { producer } => self.open_producer(producer),
            Command::DiskLow { node } => self.totals.disk_low = node,
            Command::Produce {
                producer,
                sequence,
                confirmed,
                parts,
            } => {
                return self.produce(producer, sequence, confirmed, parts);
            }
            Command::Attach(attach) => self.attach(attach)?,
            Command::Detach { worker, attachment } => self.detach(worker, attachment),
            Command::Report(report) => self.report(report)?,
            Command::Leave { worker, settlements } => return Ok(self.leave(worker, settlements)),
            Command::Receive { attach, most } => self.receive(attach, most)?,
            Command::Settle { worker, settlements } => return Ok(self.settle_received(worker, settlements)),
            Command::Expire { worker, renewal } => self.expire(worker, renewal),
            Command::Request { id, action } => return self.request(id, action),
        }
        Ok(Reply::Done)
    }

    fn check_witness(&self, leaders: Witness) -> Result<(), Fault> {
        match self
            .witnesses
            .binary_search_by_key(&leaders.entries, |witness| witness.entries)
        {
            Ok(at) if self.witnesses[at] != leaders => Err(Fault::Diverged(leaders.entries)),
            _ => Ok(()),
        }
    }

    pub fn now(&self) -> Time {
        self.totals.now
    }

    pub fn witness(&self) -> Witness {
        self.totals.witness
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

    /// The memory in use, in records. An error's text counts as one for each 64 bytes.
    pub fn records(&self) -> usize {
        let errors = self.errors.len() + self.totals.error_bytes / 64;
        self.backlog.len() + self.index.expiries.len() + self.segments.len() + self.dedup_ids.len() + errors
    }
}
