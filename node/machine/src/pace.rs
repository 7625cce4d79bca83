use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Time;

const NANOS_PER_MS: u64 = 1_000_000;
/// How much unused time may be made up for. It covers the wait for a tick, and is too short to be a burst.
const CATCH_UP: u64 = 20 * NANOS_PER_MS;

/// So many messages in so much time, evenly spaced.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub count: NonZeroU32,
    pub per: Duration,
}

impl Rate {
    fn interval_nanos(self) -> u64 {
        (self.per.as_nanos() as u64).div_ceil(self.count.get().into()).max(1)
    }
}

/// Spaces messages out to a [`Rate`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Pace {
    next_nanos: u64,
}

impl Pace {
    fn start(self, now: Time) -> u64 {
        self.next_nanos.max((now.0 * NANOS_PER_MS).saturating_sub(CATCH_UP))
    }

    pub fn allowance(self, rate: Rate, now: Time) -> u64 {
        (now.0 * NANOS_PER_MS)
            .checked_sub(self.start(now))
            .map_or(0, |spare| spare / rate.interval_nanos() + 1)
    }

    pub fn spend(&mut self, rate: Rate, now: Time, messages: u64) {
        self.next_nanos = self.start(now) + messages * rate.interval_nanos();
    }

    /// When the next message may go.
    pub fn next(self) -> Time {
        Time(self.next_nanos.div_ceil(NANOS_PER_MS))
    }
}
