//! Purges, redrives and deletions, which advance a bounded step in each entry so that other queues never wait long.

use std::time::Duration;

use minicbor::{Decode, Encode};

use super::{Pace, Place, Run, Span, headline};
use crate::timer::Timer;
use crate::{Counted, DeadReason, JobId, Machine, MessageId, MessageState, QueueId, Rate, Refusal, Time};

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(map)]
pub enum JobKind {
    /// Removes the messages that wait. Those in a worker's hands and the dead letters stay.
    #[n(0)]
    Purge,
    #[n(1)]
    Delete,
    #[n(2)]
    PurgeDead(#[n(0)] DeadFilter),
    #[n(3)]
    Redrive(#[n(0)] DeadFilter, #[n(1)] Option<Rate>),
}

#[derive(Clone, Debug, Default, Encode, Decode)]
#[cbor(map)]
pub struct DeadFilter {
    #[n(0)]
    pub id: Option<MessageId>,
    /// Text that the error or the reason contains.
    #[n(1)]
    pub text: Option<String>,
    /// Only what died at most this long ago.
    #[n(2)]
    pub within: Option<Duration>,
    #[n(3)]
    pub limit: Option<u64>,
    #[n(4)]
    pub reason: Option<DeadReason>,
    /// The [`headline`] of the error.
    #[n(5)]
    pub error: Option<String>,
    /// Only what had died by then.
    #[n(6)]
    pub until: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct JobProgress {
    #[n(0)]
    pub messages: u64,
    #[n(1)]
    pub finished: bool,
}

#[derive(Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Job {
    #[n(0)]
    pub kind: JobKind,
    #[n(1)]
    pub started: Time,
    /// Messages published after the start are left alone.
    #[n(2)]
    pub last_id: MessageId,
    #[n(3)]
    pub cursor: Place,
    #[n(4)]
    pub pace: Pace,
    #[n(5)]
    pub progress: JobProgress,
}

impl Machine {
    pub(crate) fn check_job_room(&self) -> Result<(), Refusal> {
        Refusal::check_room(Counted::Jobs, self.jobs.len() + 1, self.limits().jobs)
    }

    /// The caller has checked that there is room, and that a queue to be deleted has no worker.
    pub(crate) fn start_job(&mut self, queue: QueueId, kind: JobKind) -> JobId {
        let cursor = match &kind {
            JobKind::Purge => {
                self.queues[&queue].purges += 1;
                Place::start(queue, MessageState::Keyed)
            }
            JobKind::Delete => {
                self.unlist_queue(queue);
                Place::start(queue, MessageState::Keyed)
            }
            JobKind::PurgeDead(filter) | JobKind::Redrive(filter, _) => {
                Place::start(queue, MessageState::Dead).with_last(filter.id.unwrap_or(MessageId::MIN))
            }
        };
        let job = Job {
            kind,
            started: self.now(),
            last_id: self.queues[&queue].last_id,
            cursor,
            pace: Pace::default(),
            progress: JobProgress::default(),
        };
        self.totals.last_job.0 += 1;
        let id = self.totals.last_job;
        self.jobs.insert(id, job);
        self.step_job(id);
        id
    }

    /// Returns how many records the step looked at.
    pub(crate) fn step_job(&mut self, id: JobId) -> usize {
        let mut job = self.jobs.remove(&id).expect("a job outlives its timer");
        if job.progress.finished {
            // Its result has been kept for long enough.
            return 1;
        }
        job.progress.finished = self.advance(&mut job);
        let next = if job.progress.finished {
            self.now() + self.limits().job_kept_for
        } else {
            job.pace.next().max(self.now())
        };
        self.set_timer(Timer::Job(id), Some(next));
        self.jobs.insert(id, job);
        self.limits().step_records
    }

    /// Does a step's worth of the job, and says whether that was all.
    fn advance(&mut self, job: &mut Job) -> bool {
        let queue = job.cursor.queue;
        let Some(is_deleted) = self.queues.get(&queue).map(|queue| queue.deleted) else {
            return true;
        };
        match job.kind.clone() {
            JobKind::Delete => self.step_delete(job),
            _ if is_deleted => true,
            JobKind::Purge => self.step_purge(job),
            JobKind::PurgeDead(filter) => {
                self.step_dead(job, &filter, None, |machine, span| machine.discard(queue, &span))
            }
            JobKind::Redrive(filter, rate) => {
                self.step_dead(job, &filter, rate, |machine, span| machine.redrive(queue, span))
            }
        }
    }

    /// Discards a step's worth of the queue's messages in the states up to `last_state`. Says whether that was all.
    fn clear_through(&mut self, job: &mut Job, last_state: MessageState) -> bool {
        let queue = job.cursor.queue;
        for _ in 0..self.limits().step_records {
            let Some((place, &run)) = self.backlog.ceiling(job.cursor) else {
                return true;
            };
            if place.queue != queue || place.state > last_state {
                return true;
            }
            let span = Span::new(place.last, run);
            job.cursor = place.with_last(place.last + 1);
            if span.first() > job.last_id {
                continue;
            }
            // Fresh messages may have joined the end of the run.
            let old = if span.last > job.last_id {
                self.take(place, job.last_id + 1 - span.first())
            } else {
                self.withdraw(place)
            };
            self.discard(queue, &old);
            job.progress.messages += old.count();
        }
        false
    }

    fn step_purge(&mut self, job: &mut Job) -> bool {
        let finished = self.clear_through(job, MessageState::Ready);
        if finished {
            self.queues[&job.cursor.queue].purges -= 1;
            self.touched_queues.insert(job.cursor.queue);
        }
        finished
    }

    fn step_delete(&mut self, job: &mut Job) -> bool {
        let queue = job.cursor.queue;
        self.set_timer(Timer::Queue(queue), None);
        let finished = self.clear_through(job, MessageState::Dead) && self.forget_dedup_ids(queue, Time::MAX) == 0;
        if finished {
            let left = self.queues.remove(&queue).expect("the caller found it");
            assert_eq!(left.waiting, [0; MessageState::COUNT], "a deleted queue has messages");
            assert_eq!(left.bytes, 0, "a deleted queue has bodies");
        }
        finished
    }

    /// Takes a step's worth of matching dead letters out and hands them to `each`. Says whether that was all.
    fn step_dead(
        &mut self,
        job: &mut Job,
        filter: &DeadFilter,
        rate: Option<Rate>,
        each: impl Fn(&mut Machine, Span),
    ) -> bool {
        let time = self.paced_time();
        for _ in 0..self.limits().step_records {
            let wanted = filter.limit.unwrap_or(u64::MAX) - job.progress.messages;
            let Some((place, span)) = self.first_from(job.cursor) else {
                return true;
            };
            let is_past_the_id = filter.id.is_some_and(|id| span.first() > id);
            if wanted == 0 || is_past_the_id {
                return true;
            }
            if !self.dead_matches(place.queue, &span, filter, job.started) {
                job.cursor.last = place.last + 1;
                continue;
            }
            let allowance = rate.map_or(u64::MAX, |rate| job.pace.allowance(rate, &time));
            if allowance == 0 {
                return false;
            }
            let taken = match filter.id {
                Some(id) => self.take_dead_letter(place, &span, id),
                None => self.take(place, wanted.min(allowance)),
            };
            job.cursor.last = taken.last + 1;
            job.progress.messages += taken.count();
            if let Some(rate) = rate {
                job.pace.spend(rate, &time, taken.count());
            }
            each(self, taken);
            if filter.id.is_some() {
                return true;
            }
        }
        false
    }

    /// Takes one message out of the middle of a dead run.
    fn take_dead_letter(&mut self, place: Place, span: &Span, id: MessageId) -> Span {
        if id > span.first() {
            let before = self.take(place, id - span.first());
            self.put(place.queue, MessageState::Dead, before);
        }
        self.take(place, 1)
    }

    /// Whether a dead run passes the filter, but for its id and limit, as things stood at `asked`.
    pub(crate) fn dead_matches(&self, queue: QueueId, span: &Span, filter: &DeadFilter, asked: Time) -> bool {
        let died = span.run.since;
        let error = || self.error(queue, span.last);
        let reason_word = span.run.dead.map_or("", DeadReason::word);
        let mentions = |text: &str| error().contains(text) || reason_word.contains(text);
        died <= asked
            && filter.until.is_none_or(|until| died <= until)
            && filter.within.is_none_or(|within| died + within >= asked)
            && filter.reason.is_none_or(|reason| span.run.dead == Some(reason))
            && filter.error.as_ref().is_none_or(|wanted| headline(error()) == wanted)
            && filter.text.as_deref().is_none_or(mentions)
    }

    fn redrive(&mut self, queue: QueueId, dead: Span) {
        if dead.run.attempts > 0 {
            self.clear_error(queue, dead.last);
        }
        let run = Run {
            attempts: 0,
            losses: 0,
            dead: None,
            since: self.now(),
            ttl: dead.run.ttl.renewed(),
            ..dead.run
        };
        self.enqueue(queue, Span::new(dead.last, run));
    }
}
