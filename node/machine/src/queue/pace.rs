use std::num::NonZeroU32;
use std::ops::Range;
use std::time::Duration;

use minicbor::{Decode, Encode};

use crate::{Machine, Time};

const NANOS_PER_MS: u64 = 1_000_000;

/// So many messages in so much time, evenly spaced.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Rate {
    #[n(0)]
    pub count: NonZeroU32,
    #[n(1)]
    pub per: Duration,
}

impl Rate {
    fn interval_nanos(self) -> u64 {
        (self.per.as_nanos() as u64).div_ceil(self.count.get().into()).max(1)
    }
}

/// Spaces messages out to a [`Rate`].
#[derive(Clone, Copy, Debug, Default, Encode, Decode)]
pub(crate) struct Pace {
    #[n(0)]
    pub next_nanos: u64,
}

/// It saturates, so that no clock, however wrong, stops a replica.
fn nanos(time: Time) -> u64 {
    time.0.saturating_mul(NANOS_PER_MS)
}

impl Machine {
    /// The time that a rate may use now: the present, and the little before it that may be made up for.
    pub(crate) fn paced_time(&self) -> Range<Time> {
        self.now() - self.limits().rate_catch_up..self.now()
    }
}

impl Pace {
    fn start_nanos(self, time: &Range<Time>) -> u64 {
        self.next_nanos.max(nanos(time.start))
    }

    /// How many messages may go now.
    pub fn allowance(self, rate: Rate, time: &Range<Time>) -> u64 {
        match nanos(time.end).checked_sub(self.start_nanos(time)) {
            Some(spare_nanos) => spare_nanos / rate.interval_nanos() + 1,
            None => 0,
        }
    }

    pub fn spend(&mut self, rate: Rate, time: &Range<Time>, messages: u64) {
        self.next_nanos = self.start_nanos(time).saturating_add(messages * rate.interval_nanos());
    }

    /// When the next message may go.
    pub fn next(self) -> Time {
        Time(self.next_nanos.div_ceil(NANOS_PER_MS))
    }
}
