//! How many messages to hold beyond the free slots.
//!
//! A slot that waited for its next grant would idle for a round trip after every message. So a subscription holds
//! what it will finish in the next few round trips: thousands for instant handlers, and none for slow ones.

use std::time::Duration;

const ROUND_TRIPS: u32 = 4;
/// Handlers that are quicker than this hold at least `QUICK_STOCK` of work, so that one report covers many of them.
const QUICK: Duration = Duration::from_millis(5);
const QUICK_STOCK: Duration = Duration::from_millis(80);
const MOST: u64 = 8192;
/// How much of each new sample goes into a running mean.
const WEIGHT: f64 = 0.25;

/// A running mean, in seconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Mean(Option<f64>);

impl Mean {
    pub fn add(&mut self, seconds: f64) {
        self.0 = Some(self.0.map_or(seconds, |mean| mean + WEIGHT * (seconds - mean)));
    }

    pub fn get(self) -> Duration {
        Duration::from_secs_f64(self.0.unwrap_or(0.0))
    }
}

#[derive(Default)]
pub(super) struct Prefetch {
    handler_time: Mean,
    work_done: (u64, Duration),
    /// The messages finished since the estimate last proved wrong. The prefetch grows no faster than this.
    proven: u64,
}

impl Prefetch {
    /// `work_done` is the lane's count of messages so far, and the time that they took.
    pub fn size(&mut self, work_done: (u64, Duration), slots: u32, round_trip: Duration) -> u32 {
        let (handled, took) = std::mem::replace(&mut self.work_done, work_done);
        if work_done.0 > handled {
            self.handler_time
                .add((work_done.1 - took).as_secs_f64() / (work_done.0 - handled) as f64);
            self.proven += work_done.0 - handled;
        }
        let per_second = f64::from(slots) / self.handler_time.get().as_secs_f64().max(1e-9);
        let stock = (round_trip * ROUND_TRIPS).max(if self.is_quick() { QUICK_STOCK } else { Duration::ZERO });
        ((per_second * stock.as_secs_f64()).round() as u64)
            .min(2 * self.proven)
            .min(MOST) as u32
    }

    pub fn is_quick(&self) -> bool {
        self.handler_time.get() < QUICK
    }

    /// Messages waited too long, so the handlers are slower than they were.
    pub fn distrust(&mut self) {
        self.proven = 0;
    }
}
