//! A queue's settings, between the API's message and the machine's types.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use latchq_limits as limits;
use latchq_machine::{Setting, Settings};
use latchq_proto::{millis, v1};

use super::parse::{duration, rate};

/// A setting that is absent stays as it is, and zero clears a limit.
pub(super) fn parse(given: v1::QueueSettings) -> Result<Vec<Setting>, String> {
    let unless_zero = |duration: Duration| (!duration.is_zero()).then_some(duration);
    let changes = [
        given.max_attempts.map(attempts).transpose()?.map(Setting::MaxAttempts),
        duration("backoff", given.backoff_ms)?.map(Setting::Backoff),
        duration("longest backoff", given.max_backoff_ms)?.map(Setting::MaxBackoff),
        given.max_in_flight.map(NonZeroU32::new).map(Setting::MaxInFlight),
        given.rate.map(rate).transpose()?.map(Setting::Rate),
        given.max_messages.map(NonZeroU64::new).map(Setting::MaxMessages),
        given.max_bytes.map(NonZeroU64::new).map(Setting::MaxBytes),
        duration("TTL", given.ttl_ms)?.map(unless_zero).map(Setting::Ttl),
        duration("dedup window", given.dedup_window_ms)?.map(Setting::DedupWindow),
        // The API has no field for it, so the tests ask for it with this number.
        #[cfg(feature = "made-up-rules")]
        (given.max_attempts == Some(333)).then_some(Setting::MadeUp),
    ];
    Ok(changes.into_iter().flatten().collect())
}

fn attempts(given: u32) -> Result<u16, String> {
    match given {
        1..=limits::MAX_ATTEMPTS => Ok(given as u16),
        _ => Err(format!(
            "max_attempts is {given}; it must be from 1 to {}",
            limits::MAX_ATTEMPTS
        )),
    }
}

pub(super) fn render(settings: &Settings) -> v1::QueueSettings {
    v1::QueueSettings {
        max_attempts: Some(settings.max_attempts.into()),
        backoff_ms: Some(millis(settings.backoff)),
        max_backoff_ms: Some(millis(settings.max_backoff)),
        max_in_flight: settings.max_in_flight.map(Into::into),
        rate: settings.rate.map(|rate| v1::Rate {
            count: rate.count.into(),
            per_ms: millis(rate.per),
        }),
        max_messages: settings.max_messages.map(Into::into),
        max_bytes: settings.max_bytes.map(Into::into),
        ttl_ms: settings.ttl.map(millis),
        dedup_window_ms: Some(millis(settings.dedup_window)),
    }
}
