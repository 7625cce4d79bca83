//! How many messages to hold beyond the free slots.
//!
//! A slot that waited for its next grant would idle for a round trip after every message. So a subscription holds
//! what it will finish in the next few round trips: thousands for instant handlers, and none for slow ones.

use std::time::Duration;

use super::pool::WorkDone;

/// How many round trips of work a subscription holds.
const ROUND_TRIPS: u32 = 4;
/// Handlers that are quicker than this hold at least `QUICK_STOCK` of work, so that one report covers many of them.
const QUICK: Duration = Duration::from_millis(5);
const QUICK_STOCK: Duration = Duration::from_millis(80);
const MAX_PREFETCH: u64 = 8192;
/// How much of each new sample goes into a running mean.
const WEIGHT: f64 = 0.25;

/// A running mean, in seconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Mean(Option<f64>);

impl Mean {
    pub fn add(&mut self, seconds: f64) {
        self.0 = match self.0 {
            Some(mean) => Some(mean + WEIGHT * (seconds - mean)),
            None => Some(seconds),
        };
    }

    pub fn get(self) -> Duration {
        Duration::from_secs_f64(self.0.unwrap_or(0.0))
    }
}

#[derive(Default)]
pub(super) struct Prefetch {
    handler_time: Mean,
    /// The lane's totals when they were last seen.
    work_done: WorkDone,
    /// The messages finished since the estimate last proved wrong. The prefetch grows no faster than this.
    proven: u64,
}

impl Prefetch {
    /// How many messages to hold beyond `slots`, given the work that the lane has done so far.
    pub fn size(&mut self, work_done: WorkDone, slots: u32, round_trip: Duration) -> u32 {
        self.learn_from(work_done);
        let mut stock = round_trip * ROUND_TRIPS;
        if self.is_quick() {
            stock = stock.max(QUICK_STOCK);
        }
        // Never zero, which it is before the first message.
        let seconds_each = self.handler_time.get().as_secs_f64().max(1e-9);
        let per_second = f64::from(slots) / seconds_each;
        let wanted = (per_second * stock.as_secs_f64()).round() as u64;
        wanted.min(2 * self.proven).min(MAX_PREFETCH) as u32
    }

    fn learn_from(&mut self, work_done: WorkDone) {
        let before = self.work_done;
        self.work_done = work_done;
        if work_done.messages > before.messages {
            let messages = work_done.messages - before.messages;
            let time = work_done.time - before.time;
            self.handler_time.add(time.as_secs_f64() / messages as f64);
            self.proven += messages;
        }
    }

    pub fn is_quick(&self) -> bool {
        self.handler_time.get() < QUICK
    }

    /// Messages waited too long, so the handlers are slower than they were.
    pub fn distrust(&mut self) {
        self.proven = 0;
    }
}
