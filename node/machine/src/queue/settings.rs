//! A queue's settings. A new one is an `Option` in [`Settings`], and a variant of [`Setting`] with its rules.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use minicbor::{Decode, Encode};

use crate::{Rate, Rules};

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Settings {
    #[n(0)]
    pub max_attempts: u16,
    #[n(1)]
    pub backoff: Duration,
    #[n(2)]
    pub max_backoff: Duration,
    #[n(3)]
    pub max_in_flight: Option<NonZeroU32>,
    #[n(4)]
    pub rate: Option<Rate>,
    #[n(5)]
    pub max_messages: Option<NonZeroU64>,
    #[n(6)]
    pub max_bytes: Option<NonZeroU64>,
    #[n(7)]
    pub ttl: Option<Duration>,
    #[n(8)]
    pub dedup_window: Duration,
    #[cfg(feature = "made-up-rules")]
    #[n(1000)]
    pub made_up: Option<bool>,
}

impl Default for Settings {
    /// What this release proposes. A new queue gets those in the cluster's [`crate::Limits`].
    fn default() -> Self {
        Self {
            max_attempts: 25,
            backoff: Duration::from_secs(1),
            max_backoff: Duration::from_secs(600),
            max_in_flight: None,
            rate: None,
            max_messages: None,
            max_bytes: None,
            ttl: None,
            dedup_window: Duration::from_secs(120),
            #[cfg(feature = "made-up-rules")]
            made_up: None,
        }
    }
}

/// A new value for one setting. `None` clears a limit.
#[derive(Clone, Copy, Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Setting {
    #[n(0)]
    MaxAttempts(#[n(0)] u16),
    #[n(1)]
    Backoff(#[n(0)] Duration),
    #[n(2)]
    MaxBackoff(#[n(0)] Duration),
    #[n(3)]
    MaxInFlight(#[n(0)] Option<NonZeroU32>),
    #[n(4)]
    Rate(#[n(0)] Option<Rate>),
    #[n(5)]
    MaxMessages(#[n(0)] Option<NonZeroU64>),
    #[n(6)]
    MaxBytes(#[n(0)] Option<NonZeroU64>),
    #[n(7)]
    Ttl(#[n(0)] Option<Duration>),
    #[n(8)]
    DedupWindow(#[n(0)] Duration),
    #[cfg(feature = "made-up-rules")]
    #[n(1000)]
    MadeUp,
}

impl Setting {
    pub(crate) fn needed_rules(&self) -> Rules {
        match self {
            Setting::MaxAttempts(_)
            | Setting::Backoff(_)
            | Setting::MaxBackoff(_)
            | Setting::MaxInFlight(_)
            | Setting::Rate(_)
            | Setting::MaxMessages(_)
            | Setting::MaxBytes(_)
            | Setting::Ttl(_)
            | Setting::DedupWindow(_) => Rules::FIRST,
            #[cfg(feature = "made-up-rules")]
            Setting::MadeUp => Rules::MADE_UP,
        }
    }
}

impl Settings {
    pub(super) fn set(&mut self, setting: Setting) {
        match setting {
            Setting::MaxAttempts(attempts) => self.max_attempts = attempts,
            Setting::Backoff(backoff) => self.backoff = backoff,
            Setting::MaxBackoff(backoff) => self.max_backoff = backoff,
            Setting::MaxInFlight(max) => self.max_in_flight = max,
            Setting::Rate(rate) => self.rate = rate,
            Setting::MaxMessages(max) => self.max_messages = max,
            Setting::MaxBytes(max) => self.max_bytes = max,
            Setting::Ttl(ttl) => self.ttl = ttl,
            Setting::DedupWindow(window) => self.dedup_window = window,
            #[cfg(feature = "made-up-rules")]
            Setting::MadeUp => self.made_up = Some(true),
        }
    }

    /// A limited queue grants only to free slots, since a prefetched message would use up the limit without running.
    pub(crate) fn is_limited(&self) -> bool {
        self.max_in_flight.is_some() || self.rate.is_some()
    }
}
