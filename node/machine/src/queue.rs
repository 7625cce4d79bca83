//! A queue's settings, counters and timer.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use latchq_limits as limits;
use serde::{Deserialize, Serialize};

use crate::backlog::LINES;
use crate::pace::Pace;
use crate::timer::{STEP_RECORDS, Timer};
use crate::worker::SubscriptionId;
use crate::{Line, Machine, Rate, Refusal, Target, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueId(pub u32);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Queue {
    pub name: String,
    pub settings: Settings,
    pub last_id: u64,
    /// The messages in each [`Line`].
    pub waiting: [u64; LINES],
    pub in_flight: u64,
    pub bytes: u64,
    pub published: u64,
    pub done: u64,
    /// Who was granted last. The next in order goes first.
    pub turn: SubscriptionId,
    pub pace: Pace,
    /// Nothing is granted while a purge is under way.
    pub purges: u32,
    /// The name is free again, and a job is clearing what is left.
    pub deleted: bool,
}

impl Queue {
    pub fn count(&self, line: Line) -> u64 {
        self.waiting[line as usize]
    }

    pub fn ready(&self) -> u64 {
        self.count(Line::Ready) + self.count(Line::Suspect)
    }

    /// What `max_messages` counts. Dead letters are left out, so that they never block a queue.
    pub fn unfinished(&self) -> u64 {
        self.ready() + self.count(Line::Keyed) + self.count(Line::Delayed) + self.in_flight
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub max_attempts: u16,
    pub backoff: Duration,
    pub max_backoff: Duration,
    pub max_in_flight: Option<NonZeroU32>,
    pub rate: Option<Rate>,
    pub max_messages: Option<NonZeroU64>,
    pub max_bytes: Option<NonZeroU64>,
    pub ttl: Option<Duration>,
    pub dedup_window: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_attempts: 25,
            backoff: Duration::from_secs(1),
            max_backoff: Duration::from_secs(600),
            max_in_flight: None,
            rate: None,
            max_messages: None,
            max_bytes: None,
            ttl: None,
            dedup_window: Duration::from_secs(120),
        }
    }
}

impl Settings {
    /// A limited queue grants only to free slots, since a prefetched message would use up the limit without running.
    pub(crate) fn is_limited(&self) -> bool {
        self.max_in_flight.is_some() || self.rate.is_some()
    }
}

/// `None` keeps a setting, and `Some(None)` clears a limit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SettingsChange {
    pub max_attempts: Option<u16>,
    pub backoff: Option<Duration>,
    pub max_backoff: Option<Duration>,
    pub max_in_flight: Option<Option<NonZeroU32>>,
    pub rate: Option<Option<Rate>>,
    pub max_messages: Option<Option<NonZeroU64>>,
    pub max_bytes: Option<Option<NonZeroU64>>,
    pub ttl: Option<Option<Duration>>,
    pub dedup_window: Option<Duration>,
}

impl Machine {
    pub(crate) fn queue_id(&self, name: &str) -> Result<QueueId, Refusal> {
        self.index
            .queue_ids
            .get(name)
            .copied()
            .ok_or_else(|| Refusal::NoSuchTarget(Target::queue(name)))
    }

    pub(crate) fn check_queue_room<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<(), Refusal> {
        let new = names
            .into_iter()
            .filter(|name| !self.index.queue_ids.contains_key(*name))
            .count();
        Refusal::check_room("queues", self.index.queue_ids.len() + new, limits::MAX_QUEUES)
    }

    /// Finds or makes a queue, and says whether it is new. The caller has checked that there is room.
    pub(crate) fn ensure_queue(&mut self, name: &str) -> (QueueId, bool) {
        if let Some(id) = self.index.queue_ids.get(name) {
            return (*id, false);
        }
        self.totals.last_queue += 1;
        let id = QueueId(self.totals.last_queue);
        let queue = Queue {
            name: name.to_owned(),
            last_id: self.totals.last_deleted_message,
            ..Queue::default()
        };
        self.queues.insert(id, queue);
        self.index.queue_ids.insert(name.to_owned(), id);
        (id, true)
    }

    pub(crate) fn set_queue(&mut self, name: &str, change: SettingsChange) -> Result<(), Refusal> {
        self.check_queue_room([name])?;
        let (id, _) = self.ensure_queue(name);
        let queue = &mut self.queues[&id];
        let old = &queue.settings;
        if change.rate.is_some_and(|rate| rate != old.rate) {
            queue.pace = Pace::default();
        }
        queue.settings = Settings {
            max_attempts: change.max_attempts.unwrap_or(old.max_attempts),
            backoff: change.backoff.unwrap_or(old.backoff),
            max_backoff: change.max_backoff.unwrap_or(old.max_backoff),
            max_in_flight: change.max_in_flight.unwrap_or(old.max_in_flight),
            rate: change.rate.unwrap_or(old.rate),
            max_messages: change.max_messages.unwrap_or(old.max_messages),
            max_bytes: change.max_bytes.unwrap_or(old.max_bytes),
            ttl: change.ttl.unwrap_or(old.ttl),
            dedup_window: change.dedup_window.unwrap_or(old.dedup_window),
        };
        self.touched_queues.insert(id);
        self.refresh_gated(&Target::queue(name));
        Ok(())
    }

    /// Frees the queue's name at once. A job clears its messages.
    pub(crate) fn unlist_queue(&mut self, id: QueueId) -> Result<(), Refusal> {
        self.check_unused(&Target::queue(&self.queues[&id].name))?;
        let queue = &mut self.queues[&id];
        queue.deleted = true;
        self.index.queue_ids.remove(&queue.name);
        self.totals.last_deleted_message = self.totals.last_deleted_message.max(queue.last_id);
        self.unsubscribe_everywhere(id);
        Ok(())
    }

    /// Takes one step of what is due in a queue, and returns how many records that was.
    pub(crate) fn step_queue(&mut self, id: QueueId) -> usize {
        if self.queues.get(&id).is_none() {
            return 0;
        }
        self.touched_queues.insert(id);
        let cutoff = Time(
            self.now()
                .0
                .saturating_sub(self.queues[&id].settings.dedup_window.as_millis() as u64),
        );
        self.wake_delayed(id) + self.expire_waiting(id) + self.forget_dedup_ids(id, cutoff, STEP_RECORDS)
    }

    pub(crate) fn schedule_queue(&mut self, id: QueueId) {
        let due = self.queues.get(&id).filter(|queue| !queue.deleted).and_then(|queue| {
            let paced = queue.settings.rate.is_some() && queue.ready() > 0 && queue.pace.next() > self.now();
            // Old dedup ids only take up room, so they go in batches.
            let dedup = self
                .oldest_dedup_id(id)
                .map(|at| at + queue.settings.dedup_window + Duration::from_secs(1));
            let times = [
                self.delayed(id).next().map(|(due, _)| due),
                self.first_expiry(id),
                dedup,
                paced.then(|| queue.pace.next()),
            ];
            times.into_iter().flatten().min()
        });
        self.set_timer(Timer::Queue(id), due.map(|due| due.max(self.now())));
    }

    pub(crate) fn index_queues(&mut self) {
        for (id, queue) in self.queues.iter().filter(|(_, queue)| !queue.deleted) {
            self.index.queue_ids.insert(queue.name.clone(), *id);
        }
    }
}
