//! Every message that is in no worker's hands, in one ordered table of runs.

use std::num::NonZeroU64;

use latchq_limits as limits;
use serde::{Deserialize, Serialize};

use crate::timer::STEP_RECORDS;
use crate::{Machine, QueueId, Time};

/// Where in its queue a message waits. Messages move down this list, which is the order in which a purge clears it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Line {
    /// Behind an earlier message with its key.
    Keyed,
    Delayed,
    /// Ready, and once lost with a worker.
    Suspect,
    Ready,
    Dead,
}

pub(crate) const LINES: usize = Line::Dead as usize + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeadReason {
    Exhausted,
    Rejected,
    Expired,
    WorkerLost,
}

impl DeadReason {
    pub fn word(self) -> &'static str {
        match self {
            DeadReason::Exhausted => "exhausted",
            DeadReason::Rejected => "rejected",
            DeadReason::Expired => "expired",
            DeadReason::WorkerLost => "worker_lost",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    pub queue: QueueId,
    pub line: Line,
    /// The order within the line: the key, or the inverted priority.
    pub rank: u64,
    /// The run's last id, which stays the same as messages are taken from its front.
    pub last: u64,
}

impl Place {
    pub fn start(queue: QueueId, line: Line) -> Place {
        Place {
            queue,
            line,
            rank: 0,
            last: 0,
        }
    }

    fn of(queue: QueueId, line: Line, span: &Span) -> Place {
        let rank = match line {
            Line::Keyed => span.run.key.map_or(0, NonZeroU64::get),
            Line::Suspect | Line::Ready => u64::from(limits::MAX_PRIORITY.saturating_sub(span.run.priority)),
            // In order of due time, random delays would rewrite every page at each checkpoint. So that order is kept
            // apart, in `Indexes::wakings`.
            Line::Delayed | Line::Dead => 0,
        };
        Place {
            queue,
            line,
            rank,
            last: span.last,
        }
    }
}

/// Messages with consecutive ids, in one segment, that are alike in all that the machine knows of them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub count: u16,
    /// The attempts that have failed.
    pub attempts: u16,
    pub priority: u8,
    pub losses: u8,
    pub dead: Option<DeadReason>,
    pub key: Option<NonZeroU64>,
    /// When it is or was due; for a dead letter, when it died.
    pub since: Time,
    /// How long after `since` it expires. A retry moves `since` and not the expiry, so it shortens this.
    pub ttl: Ttl,
}

/// A TTL and how much of it is left, packed, since there may be millions. Zero is no TTL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ttl {
    whole: Coarse,
    left: Coarse,
}

/// Milliseconds up to 24 days, and seconds beyond, rounded up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Coarse(u32);

impl Coarse {
    const SECONDS: u32 = 1 << 31;

    fn from_ms(ms: u64) -> Coarse {
        Coarse(if ms < Self::SECONDS.into() {
            ms as u32
        } else {
            Self::SECONDS | ms.div_ceil(1000) as u32
        })
    }

    fn ms(self) -> u64 {
        if self.0 < Self::SECONDS {
            self.0.into()
        } else {
            u64::from(self.0 - Self::SECONDS) * 1000
        }
    }
}

impl Ttl {
    pub fn from_ms(ms: u64) -> Ttl {
        Ttl {
            whole: Coarse::from_ms(ms),
            left: Coarse::from_ms(ms),
        }
    }

    pub fn renewed(self) -> Ttl {
        Ttl {
            left: self.whole,
            ..self
        }
    }
}

impl Run {
    pub fn expires(&self) -> Option<Time> {
        (self.ttl.whole.0 > 0).then(|| Time(self.since.0 + self.ttl.left.ms()))
    }

    /// Makes the run due at `due`, or at its expiry if that comes first.
    pub fn postpone(&mut self, due: Time) {
        let expires = self.expires();
        self.since = expires.map_or(due, |expires| expires.min(due));
        self.ttl.left = Coarse::from_ms(expires.map_or(0, |expires| expires.0 - self.since.0));
    }
}

/// A run with its ids.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Span {
    pub last: u64,
    pub run: Run,
}

impl Span {
    pub fn count(&self) -> u64 {
        self.run.count.into()
    }

    pub fn first(&self) -> u64 {
        self.last + 1 - self.count()
    }

    /// The `count` messages that follow the first `skip`.
    pub fn part(&self, skip: u64, count: u64) -> Span {
        assert!(count > 0 && skip + count <= self.count());
        Span {
            last: self.first() + skip + count - 1,
            run: Run {
                count: count as u16,
                ..self.run
            },
        }
    }

    pub fn singles(self) -> impl Iterator<Item = Span> {
        (0..self.count()).map(move |skip| self.part(skip, 1))
    }
}

fn busy_key(queue: QueueId, key: NonZeroU64) -> [u32; 3] {
    [queue.0, key.get() as u32, (key.get() >> 32) as u32]
}

impl Machine {
    /// Adds new or redriven messages. A keyed one goes behind any other with its key.
    pub(crate) fn enqueue(&mut self, queue: QueueId, span: Span) {
        match span.run.key {
            Some(key) if self.index.busy_keys.insert(busy_key(queue, key), ()).is_some() => {
                self.put(queue, Line::Keyed, span);
            }
            _ => self.requeue(queue, span),
        }
    }

    /// Adds messages that already have their key's turn.
    pub(crate) fn requeue(&mut self, queue: QueueId, span: Span) {
        let line = match span.run {
            run if run.since > self.now() => Line::Delayed,
            run if run.losses > 0 => Line::Suspect,
            _ => Line::Ready,
        };
        self.put(queue, line, span);
    }

    /// Gives the turn of a finished message's key to the next message with that key.
    pub(crate) fn pass_key(&mut self, queue: QueueId, finished: &Run) {
        let Some(key) = finished.key else { return };
        let start = Place {
            rank: key.get(),
            ..Place::start(queue, Line::Keyed)
        };
        match self.first_from(start).filter(|(place, _)| place.rank == start.rank) {
            Some((place, _)) => {
                let next = self.take(place, 1);
                self.requeue(queue, next);
            }
            None => self.index.busy_keys.remove(&busy_key(queue, key)),
        }
    }

    /// Makes dead letters of messages whose key's turn, if they had it, is already passed on.
    pub(crate) fn bury(&mut self, queue: QueueId, mut span: Span, reason: DeadReason) {
        span.run.dead = Some(reason);
        span.run.since = self.now();
        self.put(queue, Line::Dead, span);
    }

    pub(crate) fn put(&mut self, queue: QueueId, line: Line, span: Span) {
        let place = Place::of(queue, line, &span);
        if let Some(expires) = span.run.expires().filter(|_| line != Line::Dead) {
            self.index.expiries.insert((queue, expires, place));
        }
        if line == Line::Delayed {
            self.index.wakings.insert((queue, span.run.since, span.last), ());
        }
        self.backlog.insert(place, span.run);
        self.queues[&queue].waiting[line as usize] += span.count();
        self.touched_queues.insert(queue);
    }

    /// Takes up to `most` messages from the front of the run at `place`.
    pub(crate) fn take(&mut self, place: Place, most: u64) -> Span {
        let run = self.backlog.remove(&place).expect("the place was just read");
        let whole = Span { last: place.last, run };
        let taken = whole.part(0, most.min(whole.count()));
        if taken.last != whole.last {
            self.backlog.insert(
                place,
                Run {
                    count: run.count - taken.run.count,
                    ..run
                },
            );
        } else {
            if let Some(expires) = run.expires() {
                self.index.expiries.remove(&(place.queue, expires, place));
            }
            if place.line == Line::Delayed {
                self.index.wakings.remove(&(place.queue, run.since, place.last));
            }
        }
        self.queues[&place.queue].waiting[place.line as usize] -= taken.count();
        self.touched_queues.insert(place.queue);
        taken
    }

    /// Takes the whole run at `place` out of the way of its key.
    pub(crate) fn withdraw(&mut self, place: Place) -> Span {
        let span = self.take(place, u64::MAX);
        if !matches!(place.line, Line::Keyed | Line::Dead) {
            self.pass_key(place.queue, &span.run);
        }
        span
    }

    /// Joins fresh plain messages to the ready run just before them, so that single publishes stay a range.
    pub(crate) fn join_previous(&mut self, queue: QueueId, span: Span) -> Span {
        let plain = span.run.key.is_none() && span.run.expires().is_none() && span.run.since <= self.now();
        if !plain || self.queues[&queue].count(Line::Ready) == 0 {
            return span;
        }
        let place = Place {
            last: span.first() - 1,
            ..Place::of(queue, Line::Ready, &span)
        };
        match self.backlog.get(&place).copied() {
            Some(before)
                if before
                    == (Run {
                        count: before.count,
                        since: before.since,
                        ..span.run
                    }) =>
            {
                self.take(place, u64::MAX);
                Span {
                    last: span.last,
                    run: Run {
                        count: before.count + span.run.count,
                        ..before
                    },
                }
            }
            _ => span,
        }
    }

    /// The runs from `start` to the end of its line.
    pub(crate) fn line_from(&self, start: Place) -> impl Iterator<Item = (Place, Span)> {
        let runs = self.backlog.from(start).map(|(place, run)| {
            (
                place,
                Span {
                    last: place.last,
                    run: *run,
                },
            )
        });
        runs.take_while(move |(place, _)| (place.queue, place.line) == (start.queue, start.line))
    }

    pub(crate) fn first_from(&self, start: Place) -> Option<(Place, Span)> {
        let (place, run) = self.backlog.ceiling(start)?;
        ((place.queue, place.line) == (start.queue, start.line)).then_some((
            place,
            Span {
                last: place.last,
                run: *run,
            },
        ))
    }

    /// A queue's delayed runs, by due time.
    pub(crate) fn delayed(&self, queue: QueueId) -> impl Iterator<Item = (Time, Place)> {
        let wakings = self
            .index
            .wakings
            .from((queue, Time(0), 0))
            .take_while(move |((other, ..), _)| *other == queue);
        wakings.map(move |((_, due, last), _)| {
            (
                due,
                Place {
                    last,
                    ..Place::start(queue, Line::Delayed)
                },
            )
        })
    }

    pub(crate) fn wake_delayed(&mut self, queue: QueueId) -> usize {
        for woken in 0..STEP_RECORDS {
            let Some((_, place)) = self.delayed(queue).next().filter(|(due, _)| *due <= self.now()) else {
                return woken;
            };
            let span = self.take(place, u64::MAX);
            self.requeue(queue, span);
        }
        STEP_RECORDS
    }

    fn first_expiring(&self, queue: QueueId) -> Option<(Time, Place)> {
        let first = self
            .index
            .expiries
            .range((queue, Time(0), Place::start(queue, Line::Keyed))..)
            .next();
        first
            .filter(|(other, ..)| *other == queue)
            .map(|(_, at, place)| (*at, *place))
    }

    pub(crate) fn first_expiry(&self, queue: QueueId) -> Option<Time> {
        self.first_expiring(queue).map(|(at, _)| at)
    }

    pub(crate) fn expire_waiting(&mut self, queue: QueueId) -> usize {
        for expired in 0..STEP_RECORDS {
            let Some((_, place)) = self.first_expiring(queue).filter(|(at, _)| *at <= self.now()) else {
                return expired;
            };
            let span = self.withdraw(place);
            self.bury(queue, span, DeadReason::Expired);
        }
        STEP_RECORDS
    }

    pub(crate) fn index_backlog(&mut self) {
        for (place, run) in self.backlog.iter().filter(|(place, _)| place.line != Line::Dead) {
            self.index
                .expiries
                .extend(run.expires().map(|expires| (place.queue, expires, place)));
            if place.line == Line::Delayed {
                self.index.wakings.insert((place.queue, run.since, place.last), ());
            }
            if let Some(key) = run.key {
                self.index.busy_keys.insert(busy_key(place.queue, key), ());
            }
        }
        for (_, delivery) in self.deliveries.iter() {
            if let Some(key) = delivery.span.run.key {
                self.index.busy_keys.insert(busy_key(delivery.queue, key), ());
            }
        }
    }
}
