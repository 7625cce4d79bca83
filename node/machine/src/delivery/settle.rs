//! What each outcome does to a message.

use std::time::Duration;

use latchq_faults::Bug;
use minicbor::{Decode, Encode};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::held::Ended;
use crate::ids::{LossId, SubscriptionId};
use crate::queue::Span;
use crate::{DeadReason, Machine, Part, QueueId, Refusal, Settings, Token, WorkerId};

/// One outcome for deliveries with consecutive tokens.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Settlement {
    #[n(0)]
    pub first_token: Token,
    #[n(1)]
    pub count: u32,
    #[n(2)]
    pub outcome: Outcome,
    /// The work may be going on elsewhere, so it is reported as a loss.
    #[n(3)]
    pub abandoned: bool,
}

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Outcome {
    #[n(0)]
    Done,
    /// Done, and these are published in the same step. It settles one delivery.
    #[n(1)]
    DoneThen(#[n(0)] Vec<Part>),
    #[n(2)]
    Retry {
        #[n(0)]
        after: Option<Duration>,
        #[n(1)]
        error: String,
    },
    #[n(3)]
    Snooze {
        #[n(0)]
        after: Option<Duration>,
    },
    #[n(4)]
    Reject {
        #[n(0)]
        error: String,
    },
    #[n(5)]
    GiveBack,
}

impl Machine {
    /// Tokens that are not live in this worker's hands change nothing.
    pub(super) fn settle_all(&mut self, worker: WorkerId, settlements: Vec<Settlement>) {
        for mut settlement in settlements {
            let first = settlement.first_token;
            if settlement.abandoned
                && let Some(delivery) = self.live_delivery(worker, first)
            {
                let subscription = SubscriptionId::new(worker, delivery.subscription);
                self.record_loss(LossId::Abandoned(worker), subscription, settlement.count);
            }
            let tokens = first..first.saturating_add(settlement.count.into());
            for Ended { queue, span } in self.end_deliveries(worker, tokens, None) {
                self.settle(queue, span, &mut settlement.outcome);
            }
        }
    }

    /// The follow-ups are taken out of the outcome, so they are published once.
    fn settle(&mut self, queue: QueueId, span: Span, outcome: &mut Outcome) {
        match outcome {
            Outcome::Done => self.finish(queue, span),
            Outcome::DoneThen(parts) => self.finish_with_follow_ups(queue, span, std::mem::take(parts)),
            Outcome::Retry { after, error } => self.retry(queue, span, *after, error),
            Outcome::Snooze { after } => self.snooze(queue, span, *after),
            Outcome::Reject { error } => self.reject(queue, span, error),
            Outcome::GiveBack => self.requeue(queue, span),
        }
    }

    fn finish(&mut self, queue: QueueId, span: Span) {
        self.pass_key(queue, &span.run);
        self.discard(queue, &span);
        self.queues[&queue].done += span.count();
    }

    fn finish_with_follow_ups(&mut self, queue: QueueId, span: Span, follow_ups: Vec<Part>) {
        // When the next stage is behind, that is no fault of this message, so it waits and spends no attempt.
        if self.records() >= self.limits().follow_up_records {
            return self.snooze(queue, span, None);
        }
        match self.publish_all(follow_ups) {
            Ok(_) => self.finish(queue, span),
            Err(Refusal::QueueFull { .. }) => self.snooze(queue, span, None),
            Err(refusal) => self.retry(queue, span, None, &follow_up_error(&refusal)),
        }
    }

    fn snooze(&mut self, queue: QueueId, span: Span, after: Option<Duration>) {
        self.delay(queue, span, after.unwrap_or(self.limits().default_snooze));
    }

    fn retry(&mut self, queue: QueueId, span: Span, after: Option<Duration>, error: &str) {
        for message in span.singles() {
            if Bug::LostRetryCount.is_planted() {
                self.delay(queue, message, self.queues[&queue].settings.backoff);
                continue;
            }
            let message = self.spend_attempt(queue, message, error);
            let settings = &self.queues[&queue].settings;
            if message.run.attempts >= settings.max_attempts {
                self.give_up(queue, message, DeadReason::Exhausted);
            } else {
                let after = after.unwrap_or_else(|| backoff(settings, &message));
                self.delay(queue, message, after);
            }
        }
    }

    fn reject(&mut self, queue: QueueId, span: Span, error: &str) {
        for message in span.singles() {
            let message = self.spend_attempt(queue, message, error);
            self.give_up(queue, message, DeadReason::Rejected);
        }
    }

    /// The worker's lease ended with these in its hands.
    pub(super) fn lose(&mut self, queue: QueueId, mut span: Span) {
        span.run.losses += 1;
        if span.run.losses < self.limits().fatal_losses {
            self.requeue(queue, span);
        } else {
            self.give_up(queue, span, DeadReason::WorkerLost);
        }
    }

    fn spend_attempt(&mut self, queue: QueueId, mut message: Span, error: &str) -> Span {
        message.run.attempts += 1;
        self.set_error(queue, message.last, error);
        message
    }

    fn delay(&mut self, queue: QueueId, mut span: Span, by: Duration) {
        span.run.postpone(self.now() + by);
        self.requeue(queue, span);
    }

    fn give_up(&mut self, queue: QueueId, span: Span, reason: DeadReason) {
        self.pass_key(queue, &span.run);
        if Bug::DeadLetterDropped.is_planted() {
            self.discard(queue, &span);
        } else {
            self.bury(queue, span, reason);
        }
    }
}

/// Doubles with each attempt, up to `max_backoff`. Jitter takes off up to a quarter, the same on every replica.
fn backoff(settings: &Settings, message: &Span) -> Duration {
    let attempts = message.run.attempts;
    let factor = 2u32.saturating_pow(u32::from(attempts) - 1);
    let full = settings.backoff.saturating_mul(factor).min(settings.max_backoff);
    let full_ms = full.as_millis() as u64;
    let random = xxh3_64_with_seed(&message.last.0.to_le_bytes(), attempts.into());
    let jitter_ms = random % (full_ms / 4 + 1);
    Duration::from_millis(full_ms - jitter_ms)
}

/// This becomes the message's error, which is replicated state. So these words are part of the rules, and do not
/// follow those of the refusal.
fn follow_up_error(refusal: &Refusal) -> String {
    let cause = match refusal {
        Refusal::NoSubscriber(topic) => {
            format!("topic {topic} has no subscriber; add one with `latchq topic subscribe {topic} QUEUE`")
        }
        Refusal::TooLargeForTopic { topic, limit_bytes } => format!(
            "the publish is too large for topic {topic}: its copies in all the queues may total {} MiB",
            limit_bytes >> 20
        ),
        Refusal::TooMany { limit, .. } => format!("the limit of {limit} queues is reached"),
        _ => "it was refused".to_owned(),
    };
    format!("cannot publish a follow-up: {cause}")
}
