//! One handler's part of a pool.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use latchq_proto::{millis, v1};

use super::InstanceId;

const BACKOFF: std::ops::Range<Duration> = Duration::from_millis(100)..Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub min: u32,
    pub max: u32,
    /// Zero is for ever.
    pub idle_timeout: Duration,
}

impl Limits {
    /// An override may have been set for an earlier run of the worker, so `min` gives way to `max`.
    pub(super) fn overridden(self, set: Option<&v1::PoolOverride>) -> Limits {
        let Some(set) = set else { return self };
        let max = set.max.unwrap_or(self.max);
        let idle_timeout = set.idle_timeout_ms.map_or(self.idle_timeout, Duration::from_millis);
        Limits {
            min: set.min.unwrap_or(self.min).min(max),
            max,
            idle_timeout,
        }
    }

    pub(super) fn to_wire(self) -> Option<v1::PoolLimits> {
        Some(v1::PoolLimits {
            min: self.min,
            max: self.max,
            idle_timeout_ms: millis(self.idle_timeout),
        })
    }
}

/// A delivery that has reached the worker and not yet started.
pub struct Job {
    pub token: u64,
    pub id: u64,
    pub attempt: u32,
    /// An encoded `Message`.
    pub message: bytes::Bytes,
    pub arrived: Instant,
    /// Whether it found no instance free.
    pub waited: bool,
}

/// Orders the lanes that lack instances: the smallest first, then the one that has lacked them longest.
pub(super) type Need = (u32, Instant, usize);

pub struct Lane {
    pub(super) consumer: String,
    pub(super) configured: Limits,
    pub(super) limits: Limits,
    /// Its `min`, cut down if the minimums do not all fit in the pool.
    pub(super) floor: u32,
    pub waiting: VecDeque<Job>,
    /// With since when. The last went idle most recently.
    pub(super) idle: VecDeque<(InstanceId, Instant)>,
    /// Instances that are starting or woken, and will take a job.
    pub(super) coming: u32,
    pub(super) retiring: u32,
    pub(super) need: Option<Need>,
    failures: u32,
    /// No instance starts before this.
    pub(super) backoff_until: Option<Instant>,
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
            failures: 0,
            backoff_until: None,
            used: v1::PoolUse::default(),
            wait_time: Duration::ZERO,
            handler_time: Duration::ZERO,
        }
    }

    /// The instances that are not on their way out.
    pub(super) fn alive(&self) -> u32 {
        self.used.size - self.retiring
    }

    /// How many more instances the waiting jobs call for.
    pub(super) fn shortfall(&self) -> u32 {
        let allowed = if self.backoff_until.is_some() {
            0
        } else {
            self.limits.max.saturating_sub(self.used.size)
        };
        (self.waiting.len() as u32).saturating_sub(self.coming).min(allowed)
    }

    pub(super) fn may_grow(&self) -> bool {
        self.used.size < self.limits.max && self.backoff_until.is_none()
    }

    /// Instances that fail together count once.
    pub(super) fn back_off(&mut self, now: Instant) {
        if self.backoff_until.is_none() {
            self.backoff_until = Some(
                now + BACKOFF
                    .start
                    .saturating_mul(2u32.saturating_pow(self.failures))
                    .min(BACKOFF.end),
            );
            self.failures += 1;
        }
    }

    pub(super) fn proved_healthy(&mut self) {
        self.failures = 0;
    }

    /// How many messages it has handled, and how long they took in all.
    pub fn work_done(&self) -> (u64, Duration) {
        (self.used.handled, self.handler_time)
    }

    pub(super) fn stats(&self) -> v1::PoolUse {
        let (wait_time_us, handler_time_us) = (self.wait_time.as_micros() as u64, self.handler_time.as_micros() as u64);
        v1::PoolUse {
            configured: self.configured.to_wire(),
            wait_time_us,
            handler_time_us,
            ..self.used
        }
    }
}
