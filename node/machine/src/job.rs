//! Purges, redrives and deletions, which advance a bounded step in each entry so that other queues never wait long.

use std::time::Duration;

use latchq_limits as limits;
use serde::{Deserialize, Serialize};

use crate::backlog::{Place, Run, Span};
use crate::pace::Pace;
use crate::timer::{STEP_RECORDS, Timer};
use crate::{DeadReason, Line, Machine, QueueId, Rate, Refusal, Time};

/// How long the caller can still ask for a finished job's count.
const RESULT_KEPT_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobKind {
    /// Removes the messages that wait. Those in a worker's hands and the dead letters stay.
    Purge,
    Delete,
    PurgeDead(DeadFilter),
    Redrive(DeadFilter, Option<Rate>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeadFilter {
    pub id: Option<u64>,
    /// Text that the error or the reason contains.
    pub text: Option<String>,
    /// Only what died at most this long ago.
    pub within: Option<Duration>,
    pub limit: Option<u64>,
    pub reason: Option<DeadReason>,
    /// The [`headline`] of the error.
    pub error: Option<String>,
    /// Only what had died by then.
    pub until: Option<Time>,
}

/// The line of an error that dead letters are grouped by. A traceback names its cause last.
pub fn headline(error: &str) -> &str {
    error.trim_end().lines().last().unwrap_or_default()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobProgress {
    pub messages: u64,
    pub finished: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Job {
    kind: JobKind,
    started: Time,
    /// Messages published after the start are left alone.
    last_id: u64,
    cursor: Place,
    pace: Pace,
    pub progress: JobProgress,
}

impl Machine {
    pub(crate) fn start_job(&mut self, name: &str, kind: JobKind) -> Result<JobId, Refusal> {
        let queue = self.queue_id(name)?;
        Refusal::check_room("purges and redrives in a minute", self.jobs.len() + 1, limits::MAX_JOBS)?;
        let cursor = match &kind {
            JobKind::Purge => {
                self.queues[&queue].purges += 1;
                Place::start(queue, Line::Keyed)
            }
            JobKind::Delete => {
                self.unlist_queue(queue)?;
                Place::start(queue, Line::Keyed)
            }
            JobKind::PurgeDead(filter) | JobKind::Redrive(filter, _) => Place {
                last: filter.id.unwrap_or(0),
                ..Place::start(queue, Line::Dead)
            },
        };
        self.totals.last_job += 1;
        let (id, last_id) = (JobId(self.totals.last_job), self.queues[&queue].last_id);
        let (pace, progress) = (Pace::default(), JobProgress::default());
        self.jobs.insert(
            id,
            Job {
                kind,
                started: self.now(),
                last_id,
                cursor,
                pace,
                progress,
            },
        );
        self.step_job(id);
        Ok(id)
    }

    /// Returns how many records the step looked at.
    pub(crate) fn step_job(&mut self, id: JobId) -> usize {
        let mut job = self.jobs.remove(&id).expect("a job outlives its timer");
        if job.progress.finished {
            return 1;
        }
        let queue = job.cursor.queue;
        let gone = self
            .queues
            .get(&queue)
            .is_none_or(|queue| queue.deleted && !matches!(job.kind, JobKind::Delete));
        job.progress.finished = gone
            || match job.kind.clone() {
                JobKind::Purge => self.step_purge(&mut job),
                JobKind::Delete => self.step_delete(&mut job),
                JobKind::PurgeDead(filter) => {
                    self.step_dead(&mut job, &filter, None, |machine, span| machine.discard(queue, &span))
                }
                JobKind::Redrive(filter, rate) => {
                    self.step_dead(&mut job, &filter, rate, |machine, span| machine.redrive(queue, span))
                }
            };
        let next = if job.progress.finished {
            self.now() + RESULT_KEPT_FOR
        } else {
            job.pace.next().max(self.now())
        };
        self.set_timer(Timer::Job(id), Some(next));
        self.jobs.insert(id, job);
        STEP_RECORDS
    }

    /// Discards a step's worth of the queue's lines up to `end`, and says whether that was all.
    fn clear_through(&mut self, job: &mut Job, end: Line) -> bool {
        let queue = job.cursor.queue;
        for _ in 0..STEP_RECORDS {
            let next = self
                .backlog
                .ceiling(job.cursor)
                .filter(|(place, _)| place.queue == queue && place.line <= end);
            let Some((place, run)) = next else { return true };
            let span = Span {
                last: place.last,
                run: *run,
            };
            job.cursor = Place {
                last: place.last + 1,
                ..place
            };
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
        let finished = self.clear_through(job, Line::Ready);
        if finished {
            self.queues[&job.cursor.queue].purges -= 1;
            self.touched_queues.insert(job.cursor.queue);
        }
        finished
    }

    fn step_delete(&mut self, job: &mut Job) -> bool {
        let queue = job.cursor.queue;
        self.set_timer(Timer::Queue(queue), None);
        let finished =
            self.clear_through(job, Line::Dead) && self.forget_dedup_ids(queue, Time(u64::MAX), STEP_RECORDS) == 0;
        if finished {
            let left = self.queues.remove(&queue).expect("the caller found it");
            assert_eq!(
                left.waiting.iter().sum::<u64>(),
                0,
                "a deleted queue still has messages"
            );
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
        let now = self.now();
        for _ in 0..STEP_RECORDS {
            let wanted = filter.limit.unwrap_or(u64::MAX) - job.progress.messages;
            let next = self
                .first_from(job.cursor)
                .filter(|(_, span)| filter.id.is_none_or(|id| span.first() <= id));
            let Some((place, span)) = next.filter(|_| wanted > 0) else {
                return true;
            };
            if !self.dead_matches(place.queue, &span, filter, job.started) {
                job.cursor.last = place.last + 1;
                continue;
            }
            let most = wanted.min(rate.map_or(u64::MAX, |rate| job.pace.allowance(rate, now)));
            if most == 0 {
                return false;
            }
            let taken = match filter.id {
                Some(id) => self.take_dead_letter(place, &span, id),
                None => self.take(place, most),
            };
            job.cursor.last = taken.last + 1;
            job.progress.messages += taken.count();
            rate.into_iter()
                .for_each(|rate| job.pace.spend(rate, now, taken.count()));
            each(self, taken);
            if filter.id.is_some() {
                return true;
            }
        }
        false
    }

    /// Takes one message out of the middle of a dead run.
    fn take_dead_letter(&mut self, place: Place, span: &Span, id: u64) -> Span {
        if id > span.first() {
            let before = self.take(place, id - span.first());
            self.put(place.queue, Line::Dead, before);
        }
        self.take(place, 1)
    }

    /// Whether a dead run passes the filter, but for its id and limit, as things stood at `asked`.
    pub(crate) fn dead_matches(&self, queue: QueueId, span: &Span, filter: &DeadFilter, asked: Time) -> bool {
        let mentions = |text: &str| {
            self.error(queue, span.last).contains(text)
                || span.run.dead.is_some_and(|reason| reason.word().contains(text))
        };
        span.run.since <= filter.until.unwrap_or(asked).min(asked)
            && filter.reason.is_none_or(|reason| span.run.dead == Some(reason))
            && filter
                .error
                .as_ref()
                .is_none_or(|error| headline(self.error(queue, span.last)) == error)
            && filter.within.is_none_or(|within| span.run.since + within >= asked)
            && filter.text.as_deref().is_none_or(mentions)
    }

    fn redrive(&mut self, queue: QueueId, dead: Span) {
        if dead.run.attempts > 0 {
            self.set_error(queue, dead.last, "");
        }
        let run = Run {
            attempts: 0,
            losses: 0,
            dead: None,
            since: self.now(),
            ttl: dead.run.ttl.renewed(),
            ..dead.run
        };
        self.enqueue(queue, Span { run, ..dead });
    }
}
