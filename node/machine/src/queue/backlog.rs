//! Every message that is in no worker's hands, in one ordered table of runs.

use std::num::NonZeroU64;

use minicbor::{Decode, Encode};

use super::{DeadReason, Run, Span};
use crate::{Machine, MessageId, QueueId, Time};

/// Ready runs are stored under this less their priority, so it cannot change without converting them.
const TOP_PRIORITY: u8 = 9;
const _: () = assert!(latchq_limits::MAX_PRIORITY == TOP_PRIORITY);

/// Where in its queue a message waits. Messages move down this list, which is the order in which a purge clears it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum MessageState {
    /// Behind an earlier message with its key.
    #[n(0)]
    Keyed,
    #[n(1)]
    Delayed,
    /// Ready, and once lost with a worker.
    #[n(2)]
    Suspect,
    #[n(3)]
    Ready,
    #[n(4)]
    Dead,
}

impl MessageState {
    pub(crate) const COUNT: usize = MessageState::Dead as usize + 1;
}

/// A run's key in the backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) struct Place {
    #[n(0)]
    pub queue: QueueId,
    #[n(1)]
    pub state: MessageState,
    /// The order within the state: the key, or the inverted priority.
    #[n(2)]
    pub rank: u64,
    /// The run's last id, which stays the same as messages are taken from its front.
    #[n(3)]
    pub last: MessageId,
}

impl Place {
    /// Before every run of a queue in a state.
    pub fn start(queue: QueueId, state: MessageState) -> Place {
        Place {
            queue,
            state,
            rank: 0,
            last: MessageId::MIN,
        }
    }

    pub fn with_last(self, last: MessageId) -> Place {
        Place { last, ..self }
    }

    fn of(queue: QueueId, state: MessageState, span: &Span) -> Place {
        let rank = match state {
            MessageState::Keyed => span.run.key.map_or(0, NonZeroU64::get),
            MessageState::Suspect | MessageState::Ready => TOP_PRIORITY.saturating_sub(span.run.priority).into(),
            // In order of due time, random delays would rewrite every page at each checkpoint. So that order is kept
            // apart, in `Indexes::wakings`.
            MessageState::Delayed | MessageState::Dead => 0,
        };
        Place {
            queue,
            state,
            rank,
            last: span.last,
        }
    }

    fn is_beside(&self, other: &Place) -> bool {
        self.queue == other.queue && self.state == other.state
    }
}

/// A queue and a key, in twelve bytes with no padding, since there may be millions.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct BusyKey([u32; 3]);

impl BusyKey {
    pub fn new(queue: QueueId, key: NonZeroU64) -> BusyKey {
        BusyKey([queue.0, key.get() as u32, (key.get() >> 32) as u32])
    }
}

impl Machine {
    /// Adds new or redriven messages. A keyed one goes behind any other with its key.
    pub(crate) fn enqueue(&mut self, queue: QueueId, span: Span) {
        if let Some(key) = span.run.key {
            assert_eq!(span.count(), 1, "keyed messages never share a run");
            let was_busy = self.index.busy_keys.insert(BusyKey::new(queue, key), ()).is_some();
            if was_busy {
                return self.put(queue, MessageState::Keyed, span);
            }
        }
        self.requeue(queue, span);
    }

    /// Adds messages that already have their key's turn.
    pub(crate) fn requeue(&mut self, queue: QueueId, span: Span) {
        let state = if span.run.since > self.now() {
            MessageState::Delayed
        } else if span.run.losses > 0 {
            MessageState::Suspect
        } else {
            MessageState::Ready
        };
        self.put(queue, state, span);
    }

    /// Gives the turn of a finished message's key to the next message with that key.
    pub(crate) fn pass_key(&mut self, queue: QueueId, finished: &Run) {
        let Some(key) = finished.key else { return };
        let start = Place {
            rank: key.get(),
            ..Place::start(queue, MessageState::Keyed)
        };
        match self.first_from(start) {
            Some((place, _)) if place.rank == start.rank => {
                let next = self.take(place, 1);
                self.requeue(queue, next);
            }
            _ => self.index.busy_keys.remove(&BusyKey::new(queue, key)),
        }
    }

    /// Makes dead letters of messages whose key's turn, if they had it, is already passed on.
    pub(crate) fn bury(&mut self, queue: QueueId, mut span: Span, reason: DeadReason) {
        span.run.dead = Some(reason);
        span.run.since = self.now();
        self.put(queue, MessageState::Dead, span);
    }

    pub(super) fn put(&mut self, queue: QueueId, state: MessageState, span: Span) {
        let is_dead = state == MessageState::Dead;
        assert_eq!(is_dead, span.run.dead.is_some(), "only a dead letter has a reason");
        assert!(span.count() > 0, "a run is never empty");
        let place = Place::of(queue, state, &span);
        if !is_dead && let Some(expires) = span.run.expires() {
            self.index.expiries.insert((queue, expires, place));
        }
        if state == MessageState::Delayed {
            self.index.wakings.insert((queue, span.run.since, span.last), ());
        }
        self.backlog.insert(place, span.run);
        self.queues[&queue].waiting[state as usize] += span.count();
        self.touched_queues.insert(queue);
    }

    /// Takes up to `most` messages from the front of the run at `place`.
    pub(crate) fn take(&mut self, place: Place, most: u64) -> Span {
        let run = self.backlog.remove(&place).expect("the place was just read");
        let whole = Span::new(place.last, run);
        let taken = whole.part(0, most.min(whole.count()));
        let left = run.count - taken.run.count;
        if left > 0 {
            self.backlog.insert(place, run.with_count(left));
        } else {
            if let Some(expires) = run.expires() {
                self.index.expiries.remove(&(place.queue, expires, place));
            }
            if place.state == MessageState::Delayed {
                self.index.wakings.remove(&(place.queue, run.since, place.last));
            }
        }
        self.queues[&place.queue].waiting[place.state as usize] -= taken.count();
        self.touched_queues.insert(place.queue);
        taken
    }

    /// Takes the whole run at `place` out of the way of its key.
    pub(super) fn withdraw(&mut self, place: Place) -> Span {
        let span = self.take(place, u64::MAX);
        let had_its_turn = !matches!(place.state, MessageState::Keyed | MessageState::Dead);
        if had_its_turn {
            self.pass_key(place.queue, &span.run);
        }
        span
    }

    /// Joins fresh plain messages to the ready run just before them, so that single publishes stay a range.
    pub(crate) fn join_previous(&mut self, queue: QueueId, span: Span) -> Span {
        let is_plain = span.run.key.is_none() && span.run.expires().is_none() && span.run.since <= self.now();
        if !is_plain || self.queues[&queue].count(MessageState::Ready) == 0 {
            return span;
        }
        let place = Place::of(queue, MessageState::Ready, &span).with_last(span.first() - 1);
        let Some(&previous) = self.backlog.get(&place) else {
            return span;
        };
        let but_for_count_and_age = Run {
            count: previous.count,
            since: previous.since,
            ..span.run
        };
        if previous != but_for_count_and_age {
            return span;
        }
        self.take(place, u64::MAX);
        Span::new(span.last, previous.with_count(previous.count + span.run.count))
    }

    /// The runs from `start` on, in its queue and state.
    pub(crate) fn runs_from(&self, start: Place) -> impl Iterator<Item = (Place, Span)> {
        self.backlog
            .from(start)
            .take_while(move |(place, _)| place.is_beside(&start))
            .map(|(place, run)| (place, Span::new(place.last, *run)))
    }

    /// The first of [`Self::runs_from`], found faster.
    pub(crate) fn first_from(&self, start: Place) -> Option<(Place, Span)> {
        let (place, run) = self.backlog.ceiling(start)?;
        place.is_beside(&start).then(|| (place, Span::new(place.last, *run)))
    }

    /// A queue's delayed runs, by due time.
    pub(crate) fn delayed(&self, queue: QueueId) -> impl Iterator<Item = (Time, Place)> {
        let start = Place::start(queue, MessageState::Delayed);
        self.index
            .wakings
            .from((queue, Time::MIN, MessageId::MIN))
            .take_while(move |((other, ..), _)| *other == queue)
            .map(move |((_, due, last), _)| (due, start.with_last(last)))
    }

    /// Returns how many runs it woke.
    pub(super) fn wake_delayed(&mut self, queue: QueueId) -> usize {
        let mut woken = 0;
        while woken < self.limits().step_records {
            let first = self.delayed(queue).next();
            let Some((_, place)) = first.filter(|(due, _)| *due <= self.now()) else {
                break;
            };
            let span = self.take(place, u64::MAX);
            self.requeue(queue, span);
            woken += 1;
        }
        woken
    }

    pub(super) fn first_expiring(&self, queue: QueueId) -> Option<(Time, Place)> {
        let start = (queue, Time::MIN, Place::start(queue, MessageState::Keyed));
        let &(other, at, place) = self.index.expiries.range(start..).next()?;
        (other == queue).then_some((at, place))
    }

    /// Returns how many runs expired.
    pub(super) fn expire_waiting(&mut self, queue: QueueId) -> usize {
        let mut expired = 0;
        while expired < self.limits().step_records
            && let Some((at, place)) = self.first_expiring(queue)
            && at <= self.now()
        {
            let span = self.withdraw(place);
            self.bury(queue, span, DeadReason::Expired);
            expired += 1;
        }
        expired
    }

    pub(crate) fn index_backlog(&mut self) {
        for (place, run) in self.backlog.iter() {
            if place.state == MessageState::Dead {
                continue;
            }
            if let Some(expires) = run.expires() {
                self.index.expiries.insert((place.queue, expires, place));
            }
            if place.state == MessageState::Delayed {
                self.index.wakings.insert((place.queue, run.since, place.last), ());
            }
            if let Some(key) = run.key {
                self.index.busy_keys.insert(BusyKey::new(place.queue, key), ());
            }
        }
    }
}
