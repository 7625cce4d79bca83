//! How a delivery ends: by an outcome, a recall or a loss.

use std::ops::Range;
use std::time::Duration;

use latchq_faults::Bug;
use latchq_limits as limits;

use crate::backlog::Span;
use crate::grant::Delivery;
use crate::loss::LossId;
use crate::worker::SubscriptionId;
use crate::*;

/// The first loss makes a message a suspect. Three more make it a dead letter.
const FATAL_LOSSES: u8 = 4;
/// Follow-ups may go this far past the record budget, so that a full pipeline drains.
const FOLLOW_UP_RECORDS: usize = limits::MAX_RECORDS / 4 * 5;
const DEFAULT_SNOOZE: Duration = Duration::from_secs(1);

impl Machine {
    /// Tokens that are not live in this worker's hands change nothing.
    pub(crate) fn settle_all(&mut self, worker: WorkerId, settlements: Vec<Settlement>) {
        for Settlement {
            first_token,
            count,
            mut outcome,
            abandoned,
        } in settlements
        {
            if abandoned
                && self.is_live(worker, first_token)
                && let Some((_, delivery)) = self.deliveries.ceiling((worker, first_token))
            {
                let subscription = SubscriptionId {
                    worker,
                    index: delivery.subscription,
                };
                self.record_loss(LossId::Abandoned(worker), subscription, count);
            }
            let tokens = first_token..first_token.saturating_add(count.into());
            for (queue, span) in self.end_deliveries(worker, tokens, None) {
                self.settle(queue, span, &mut outcome);
            }
        }
    }

    fn settle(&mut self, queue: QueueId, span: Span, outcome: &mut Outcome) {
        match outcome {
            Outcome::Done => {
                self.pass_key(queue, &span.run);
                self.discard(queue, &span);
                self.queues[&queue].done += span.count();
            }
            Outcome::DoneThen(parts) => {
                let has_room = self.records() < FOLLOW_UP_RECORDS;
                let published = if has_room {
                    self.publish_all(std::mem::take(parts))
                } else {
                    Err(Refusal::OutOfRecords)
                };
                let mut outcome = match published {
                    Ok(_) => Outcome::Done,
                    // The next stage is behind, which is no fault of this message.
                    Err(Refusal::QueueFull { .. } | Refusal::OutOfRecords) => Outcome::Snooze { after: None },
                    Err(refusal) => Outcome::Retry {
                        after: None,
                        error: format!("cannot publish a follow-up: {refusal}"),
                    },
                };
                self.settle(queue, span, &mut outcome);
            }
            Outcome::Retry { after, error } => span.singles().for_each(|one| self.retry(queue, one, *after, error)),
            Outcome::Snooze { after } => self.delay(queue, span, after.unwrap_or(DEFAULT_SNOOZE)),
            Outcome::Reject { error } => {
                for one in span.singles() {
                    let one = self.fail(queue, one, error);
                    self.give_up(queue, one, DeadReason::Rejected);
                }
            }
            Outcome::GiveBack => self.requeue(queue, span),
        }
    }

    fn fail(&mut self, queue: QueueId, mut message: Span, error: &str) -> Span {
        message.run.attempts += 1;
        self.set_error(queue, message.last, error);
        message
    }

    fn retry(&mut self, queue: QueueId, message: Span, after: Option<Duration>, error: &str) {
        if Bug::LostRetryCount.is_planted() {
            return self.delay(queue, message, self.queues[&queue].settings.backoff);
        }
        let message = self.fail(queue, message, error);
        let settings = &self.queues[&queue].settings;
        if message.run.attempts >= settings.max_attempts {
            return self.give_up(queue, message, DeadReason::Exhausted);
        }
        let after = after.unwrap_or_else(|| backoff(settings, &message));
        self.delay(queue, message, after);
    }

    fn delay(&mut self, queue: QueueId, mut span: Span, by: Duration) {
        span.run.postpone(self.now() + by);
        self.requeue(queue, span);
    }

    fn give_up(&mut self, queue: QueueId, span: Span, reason: DeadReason) {
        self.pass_key(queue, &span.run);
        if Bug::DeadLetterDropped.is_planted() {
            self.discard(queue, &span)
        } else {
            self.bury(queue, span, reason)
        }
    }

    pub(crate) fn lose(&mut self, queue: QueueId, mut span: Span) {
        span.run.losses += 1;
        if span.run.losses < FATAL_LOSSES {
            self.requeue(queue, span)
        } else {
            self.give_up(queue, span, DeadReason::WorkerLost)
        }
    }

    pub(crate) fn recall(&mut self, id: SubscriptionId, recall: Recall) {
        if recall.epoch <= self.subscription(id).epoch {
            return;
        }
        self.subscription_mut(id).epoch = recall.epoch;
        self.effects.woken.insert(id.worker);
        for (queue, span) in self.end_deliveries(id.worker, recall.from_token..u64::MAX, Some(id.index)) {
            self.requeue(queue, span);
        }
    }

    /// Takes the given tokens out of a worker's hands, from one subscription or from all.
    pub(crate) fn end_deliveries(
        &mut self,
        worker: WorkerId,
        tokens: Range<u64>,
        only: Option<u16>,
    ) -> Vec<(QueueId, Span)> {
        let (mut ended, mut eased, mut freed_of_suspect) = (Vec::new(), None, false);
        let mut next = tokens.start;
        while next < tokens.end {
            let Some(((holder, last), &delivery)) = self.deliveries.ceiling((worker, next)) else {
                break;
            };
            let first = last + 1 - delivery.span.count();
            if holder != worker || first >= tokens.end {
                break;
            }
            let (start, end) = (next.max(first), tokens.end.min(last + 1));
            next = last + 1;
            if only.is_some_and(|only| only != delivery.subscription) {
                continue;
            }
            self.deliveries.remove(&(worker, last));
            for kept in [first..start, end..last + 1]
                .into_iter()
                .filter(|kept| !kept.is_empty())
            {
                let span = delivery.span.part(kept.start - first, kept.end - kept.start);
                self.deliveries
                    .insert((worker, kept.end - 1), Delivery { span, ..delivery });
            }
            let span = delivery.span.part(start - first, end - start);
            let id = SubscriptionId {
                worker,
                index: delivery.subscription,
            };
            let subscription = self.subscription_mut(id);
            subscription.live -= u32::from(span.run.count);
            subscription.live_bytes -= span.count() * u64::from(delivery.typical_bytes);
            self.queues[&delivery.queue].in_flight -= span.count();
            freed_of_suspect |= span.run.losses > 0;
            if let Some(other) = eased.replace(id).filter(|other| *other != id) {
                self.refresh(other);
            }
            self.touched_queues.insert(delivery.queue);
            ended.push((delivery.queue, span));
        }
        eased.into_iter().for_each(|id| self.refresh(id));
        if freed_of_suspect {
            self.workers[&worker].holds_suspect = false;
            self.refresh_worker(worker);
        }
        ended
    }

    /// An empty error clears it. Past the record budget the text is dropped, since an outcome cannot be refused.
    pub(crate) fn set_error(&mut self, queue: QueueId, message: u64, error: &str) {
        self.totals.error_bytes -= self.errors.remove(&(queue, message)).map_or(0, |old| old.len());
        if !error.is_empty() && self.records() < limits::MAX_RECORDS {
            self.totals.error_bytes += error.len();
            self.errors.insert((queue, message), error.into());
        }
    }

    pub(crate) fn error(&self, queue: QueueId, message: u64) -> &str {
        self.errors.get(&(queue, message)).map_or("", |error| error)
    }
}

/// Doubles with each attempt, up to `max_backoff`. Jitter takes off up to a quarter, the same on every replica.
fn backoff(settings: &Settings, message: &Span) -> Duration {
    let doubled = settings
        .backoff
        .saturating_mul(2u32.saturating_pow(u32::from(message.run.attempts) - 1));
    let full_ms = doubled.min(settings.max_backoff).as_millis() as u64;
    let jitter = xxhash_rust::xxh3::xxh3_64_with_seed(&message.last.to_le_bytes(), message.run.attempts.into());
    Duration::from_millis(full_ms - jitter % (full_ms / 4 + 1))
}
