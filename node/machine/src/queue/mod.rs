//! Queues, and the messages that wait in them.

mod backlog;
mod chunk;
mod dedup;
mod errors;
mod job;
mod pace;
mod run;
mod segment;
mod settings;
mod topic;

pub use backlog::MessageState;
pub(crate) use backlog::{BusyKey, Place};
pub use chunk::Chunk;
pub use dedup::DedupId;
pub(crate) use dedup::Original;
pub use errors::headline;
pub(crate) use job::Job;
pub use job::{DeadFilter, JobKind, JobProgress};
use minicbor::{Decode, Encode};
pub(crate) use pace::Pace;
pub use pace::Rate;
pub use run::DeadReason;
pub(crate) use run::{Coarse, Run, Span, Ttl};
pub(crate) use segment::Segment;
pub use segment::{BodyChange, Survivors};
pub use settings::{Setting, Settings};

use crate::ids::SubscriptionId;
use crate::timer::Timer;
use crate::{Counted, Machine, MessageId, QueueId, Refusal, Target, Time};

#[derive(Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Queue {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub settings: Settings,
    #[n(2)]
    pub last_id: MessageId,
    /// The messages in each [`MessageState`].
    #[n(3)]
    pub waiting: [u64; MessageState::COUNT],
    #[n(4)]
    pub in_flight: u64,
    #[n(5)]
    pub bytes: u64,
    #[n(6)]
    pub published: u64,
    #[n(7)]
    pub done: u64,
    /// Who was granted last. The next in order goes first.
    #[n(8)]
    pub turn: SubscriptionId,
    #[n(9)]
    pub pace: Pace,
    /// Nothing is granted while a purge is under way.
    #[n(10)]
    pub purges: u32,
    /// The name is free again, and a job is clearing what is left.
    #[n(11)]
    pub deleted: bool,
}

impl Queue {
    pub fn count(&self, state: MessageState) -> u64 {
        self.waiting[state as usize]
    }

    pub fn ready(&self) -> u64 {
        self.count(MessageState::Ready) + self.count(MessageState::Suspect)
    }

    /// What `max_messages` counts. Dead letters are left out, so that they never block a queue.
    pub fn unfinished(&self) -> u64 {
        self.ready() + self.count(MessageState::Keyed) + self.count(MessageState::Delayed) + self.in_flight
    }
}

impl Machine {
    pub(crate) fn queue_id(&self, name: &str) -> Result<QueueId, Refusal> {
        match self.index.queue_ids.get(name) {
            Some(id) => Ok(*id),
            None => Err(Refusal::NoSuchTarget(Target::queue(name))),
        }
    }

    pub(crate) fn check_queue_room<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<(), Refusal> {
        let known = &self.index.queue_ids;
        let new = names.into_iter().filter(|name| !known.contains_key(*name)).count();
        Refusal::check_room(Counted::Queues, known.len() + new, self.limits().queues)
    }

    /// Finds or makes a queue. The caller has checked that there is room.
    pub(crate) fn ensure_queue(&mut self, name: &str) -> QueueId {
        if let Some(id) = self.index.queue_ids.get(name) {
            return *id;
        }
        self.totals.last_queue.0 += 1;
        let id = self.totals.last_queue;
        let queue = Queue {
            name: name.to_owned(),
            settings: self.limits().default_settings.clone(),
            last_id: self.totals.last_deleted_message,
            ..Queue::default()
        };
        self.queues.insert(id, queue);
        self.index.queue_ids.insert(name.to_owned(), id);
        id
    }

    pub(crate) fn set_queue(&mut self, name: &str, changes: Vec<Setting>) -> Result<(), Refusal> {
        self.check_queue_room([name])?;
        let id = self.ensure_queue(name);
        let queue = &mut self.queues[&id];
        let rate_before = queue.settings.rate;
        for change in changes {
            queue.settings.set(change);
        }
        if queue.settings.rate != rate_before {
            queue.pace = Pace::default();
        }
        self.touched_queues.insert(id);
        Ok(())
    }

    /// Frees the queue's name at once. A job clears its messages.
    fn unlist_queue(&mut self, id: QueueId) {
        let queue = &mut self.queues[&id];
        assert_eq!(
            queue.in_flight, 0,
            "a queue was deleted while a worker had its messages"
        );
        queue.deleted = true;
        self.index.queue_ids.remove(&queue.name);
        self.totals.last_deleted_message = self.totals.last_deleted_message.max(queue.last_id);
        self.unsubscribe_everywhere(id);
    }

    /// Takes one step of what is due in a queue, and returns how many records that was.
    pub(crate) fn step_queue(&mut self, id: QueueId) -> usize {
        let Some(queue) = self.queues.get(&id) else { return 0 };
        let dedup_cutoff = self.now() - queue.settings.dedup_window;
        self.touched_queues.insert(id);
        let woken = self.wake_delayed(id);
        let expired = self.expire_waiting(id);
        let forgotten = self.forget_dedup_ids(id, dedup_cutoff);
        woken + expired + forgotten
    }

    pub(crate) fn schedule_queue(&mut self, id: QueueId) {
        let due = self.queue_due(id).map(|due| due.max(self.now()));
        self.set_timer(Timer::Queue(id), due);
    }

    /// When time alone next changes something in a queue.
    fn queue_due(&self, id: QueueId) -> Option<Time> {
        let queue = self.queues.get(&id).filter(|queue| !queue.deleted)?;
        let waking = self.delayed(id).next().map(|(due, _)| due);
        let expiry = self.first_expiring(id).map(|(at, _)| at);
        let dedup_kept_for = queue.settings.dedup_window + self.limits().dedup_grace;
        let dedup_lapse = self.oldest_dedup_id(id).map(|published| published + dedup_kept_for);
        let waits_for_rate = queue.settings.rate.is_some() && queue.ready() > 0 && queue.pace.next() > self.now();
        let paced_grant = waits_for_rate.then(|| queue.pace.next());
        [waking, expiry, dedup_lapse, paced_grant].into_iter().flatten().min()
    }

    pub(crate) fn index_queues(&mut self) {
        for (id, queue) in self.queues.iter().filter(|(_, queue)| !queue.deleted) {
            self.index.queue_ids.insert(queue.name.clone(), *id);
        }
    }
}
