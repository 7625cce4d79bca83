//! One handler's part of a pool.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use latchq_proto::{millis, v1};

use super::InstanceId;
use super::sharing::Need;
use crate::worker::ids::{MessageId, Token};

/// How long a lane starts no instance after one has failed. It doubles with each failure in a row.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

/// The bounds on a pool, or on one lane.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub min: u32,
    pub max: u32,
    /// Zero is for ever.
    pub idle_timeout: Duration,
}

impl Limits {
    /// These limits, with what an operator has set in their place.
    pub(super) fn overridden(self, set: Option<&v1::PoolOverride>) -> Limits {
        let Some(set) = set else { return self };
        let max = set.max.unwrap_or(self.max);
        // The override may date from an earlier run of the worker, which had other limits. If they clash, `max` wins.
        let min = set.min.unwrap_or(self.min).min(max);
        let idle_timeout = set.idle_timeout_ms.map_or(self.idle_timeout, Duration::from_millis);
        Limits { min, max, idle_timeout }
    }

    pub(super) fn to_wire(self) -> v1::PoolLimits {
        v1::PoolLimits {
            min: self.min,
            max: self.max,
            idle_timeout_ms: millis(self.idle_timeout),
        }
    }
}

/// A delivery that has reached the worker and not yet started.
pub struct PendingDelivery {
    pub token: Token,
    pub id: MessageId,
    pub attempt: u32,
    /// An encoded `Message`.
    pub message: bytes::Bytes,
    pub arrived: Instant,
    /// Whether it found no instance free.
    pub waited: bool,
}

#[derive(Clone, Copy)]
pub(super) struct IdleInstance {
    pub id: InstanceId,
    pub since: Instant,
}

/// How many messages a lane has handled so far, and how long they took in all.
#[derive(Clone, Copy, Default)]
pub(crate) struct WorkDone {
    pub messages: u64,
    pub time: Duration,
}

pub struct Lane {
    pub(super) consumer: String,
    /// The limits that the program gave.
    pub(super) configured: Limits,
    /// The limits in force: those, with an operator's overrides.
    pub(super) limits: Limits,
    /// Its `min`, cut down if the minimums do not all fit in the pool.
    pub(super) floor: u32,
    /// Oldest first.
    pub waiting: VecDeque<PendingDelivery>,
    /// Longest idle first.
    pub(super) idle: VecDeque<IdleInstance>,
    /// Instances that are starting or have been woken. Each will take a waiting delivery, if there is one.
    pub(super) coming: u32,
    pub(super) retiring: u32,
    /// Its entry in the pool's `needs`, if it has one.
    pub(super) need: Option<Need>,
    failures_in_a_row: u32,
    /// No instance starts before this.
    backoff_until: Option<Instant>,
    /// Its size, how much of that is busy, and the counters for its stats.
    pub(super) used: v1::PoolUse,
    pub(super) wait_time: Duration,
    pub(super) handler_time: Duration,
}

impl Lane {
    pub fn new(consumer: &str, limits: Limits) -> Lane {
        Lane {
            consumer: consumer.to_owned(),
            configured: limits,
            limits,
            floor: 0,
            waiting: VecDeque::new(),
            idle: VecDeque::new(),
            coming: 0,
            retiring: 0,
            need: None,
            failures_in_a_row: 0,
            backoff_until: None,
            used: v1::PoolUse::default(),
            wait_time: Duration::ZERO,
            handler_time: Duration::ZERO,
        }
    }

    /// The instances that are not retiring.
    pub(super) fn alive(&self) -> u32 {
        self.used.size - self.retiring
    }

    pub(super) fn is_above_floor(&self) -> bool {
        self.alive() > self.floor
    }

    pub(super) fn is_below_floor(&self) -> bool {
        self.alive() < self.floor
    }

    /// How many more instances the waiting deliveries call for, as far as the lane may grow.
    pub(super) fn shortfall(&self) -> u32 {
        if self.is_backing_off() {
            return 0;
        }
        let unserved = (self.waiting.len() as u32).saturating_sub(self.coming);
        let room = self.limits.max.saturating_sub(self.used.size);
        unserved.min(room)
    }

    pub(super) fn may_grow(&self) -> bool {
        self.used.size < self.limits.max && !self.is_backing_off()
    }

    /// Marks and counts the deliveries, from position `first_new` on, that no instance is coming for.
    pub(super) fn count_waits(&mut self, first_new: usize) {
        let first_unserved = self.waiting.len().min(self.coming as usize);
        for delivery in self.waiting.range_mut(first_new.max(first_unserved)..) {
            delivery.waited = true;
            self.used.waits += 1;
        }
    }

    pub(super) fn is_backing_off(&self) -> bool {
        self.backoff_until.is_some()
    }

    /// Notes that an instance has failed.
    pub(super) fn back_off(&mut self, now: Instant) {
        // Instances that fail together, say because their database is down, count as one failure.
        if self.is_backing_off() {
            return;
        }
        let factor = 2u32.saturating_pow(self.failures_in_a_row);
        let backoff = FIRST_BACKOFF.saturating_mul(factor).min(MAX_BACKOFF);
        self.backoff_until = Some(now + backoff);
        self.failures_in_a_row += 1;
    }

    pub(super) fn end_backoff_if_due(&mut self, now: Instant) {
        if self.backoff_until.is_some_and(|until| now >= until) {
            self.backoff_until = None;
        }
    }

    pub(super) fn proved_healthy(&mut self) {
        self.failures_in_a_row = 0;
    }

    pub(crate) fn work_done(&self) -> WorkDone {
        WorkDone {
            messages: self.used.handled,
            time: self.handler_time,
        }
    }

    pub(super) fn stats(&self) -> v1::PoolUse {
        v1::PoolUse {
            configured: Some(self.configured.to_wire()),
            wait_time_us: self.wait_time.as_micros() as u64,
            handler_time_us: self.handler_time.as_micros() as u64,
            ..self.used
        }
    }
}
