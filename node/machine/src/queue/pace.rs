use std::num::NonZeroU32;
use std::time::Duration;

use minicbor::{Decode, Encode};

use crate::Time;

const NANOS_PER_MS: u64 = 1_000_000;
/// How much unused time may be made up for. It covers the wait for a tick, and is too short to be a burst.
const CATCH_UP_NANOS: u64 = 20 * NANOS_PER_MS;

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

impl Pace {
    fn start_nanos(self, now: Time) -> u64 {
        self.next_nanos.max(nanos(now).saturating_sub(CATCH_UP_NANOS))
    }

    /// How many messages may go now.
    pub fn allowance(self, rate: Rate, now: Time) -> u64 {
        match nanos(now).checked_sub(self.start_nanos(now)) {
            Some(spare_nanos) => spare_nanos / rate.interval_nanos() + 1,
            None => 0,
        }
    }

    pub fn spend(&mut self, rate: Rate, now: Time, messages: u64) {
        self.next_nanos = self.start_nanos(now).saturating_add(messages * rate.interval_nanos());
    }

    /// When the next message may go.
    pub fn next(self) -> Time {
        Time(self.next_nanos.div_ceil(NANOS_PER_MS))
    }
}
