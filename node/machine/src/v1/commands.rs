//! Format 1's entries.

use std::time::Duration;

use postcard::{Error, Result};

use super::reader::{Read, Reader, enums, structs};
use crate::*;

structs! {
    Entry { time, digest, commands }
    StateDigest { entries, hash }
    RequestId { made, nonce }
    Part { destination, chunk, options }
    Options { priority, key, dedup, delay_ms, ttl_ms }
    Attach { worker, attachment, register, name, lease, subscriptions }
    Subscribe { queue, consumer, latches }
    Report { worker, attachment, sequence, settlements, recalls, credits, pool }
    Settlement { first_token, count, outcome, abandoned }
    Recall { subscription, from_token, epoch }
    Credit { subscription, slots, window }
    Pause { targets, hold, owner, reason, lasts, renew }
    Target { kind, name }
    Arming { parties, open_after }
    Rate { count, per }
    DeadFilter { id, text, within, limit, reason, error, until }
    PoolLimits { min, max, idle_timeout }
    PoolOverride { min, max, idle_timeout }

    Time { 0 }
    DedupId { 0 }
    Epoch { 0 }
    JobId { 0 }
    MessageId { 0 }
    ProducerId { 0 }
    QueueId { 0 }
    Revision { 0 }
    Token { 0 }
    WorkerId { 0 }
}

enums! {
    Command {
        0 => Found { start_paused },
        1 => OpenProducer { producer },
        2 => Produce { producer, sequence, confirmed, parts },
        3 => Attach { 0 },
        4 => Detach { worker, attachment },
        5 => Report { 0 },
        6 => Leave { worker, settlements },
        7 => Expire { worker, renewal },
        8 => Request { id, action },
        9 => DiskLow { node },
        10 => Receive { attach, most },
        11 => Settle { worker, settlements },
    }
    Action {
        0 => Publish { 0 },
        1 => Pause { 0 },
        2 => Resume { targets, holds, by },
        3 => CreateLatch { latch, arming, by },
        4 => OpenLatch { target, by },
        5 => Arrive { latch, party, by },
        6 => ResetLatch { latch, by },
        7 => DeleteLatch { latch, by },
        8 => SetQueue { queue, changes },
        9 => StartJob { queue, kind },
        10 => Subscribe { topic, queue },
        11 => Unsubscribe { topic, queue },
        12 => DeleteTopic { topic },
        13 => SetPool { worker, consumer, reset, change },
    }
    Destination {
        0 => Queue { 0 },
        1 => Topic { 0 },
    }
    Outcome {
        0 => Done,
        1 => DoneThen { 0 },
        2 => Retry { after, error },
        3 => Snooze { after },
        4 => Reject { error },
        5 => GiveBack,
    }
    TargetKind {
        0 => Cluster,
        1 => Queue,
        2 => Consumer,
        3 => Worker,
        4 => Named,
    }
    JobKind {
        0 => Purge,
        1 => Delete,
        2 => PurgeDead { 0 },
        3 => Redrive { 0, 1 },
    }
    DeadReason {
        0 => Exhausted,
        1 => Rejected,
        2 => Expired,
        3 => WorkerLost,
    }
}

impl Read for Chunk {
    fn read(from: &mut Reader) -> Result<Self> {
        Chunk::new(from.read()?, from.read()?).ok_or(Error::DeserializeBadEncoding)
    }
}

/// A change of settings had an optional value for each.
impl Read for Vec<Setting> {
    fn read(from: &mut Reader) -> Result<Self> {
        let changes = [
            from.read::<Option<_>>()?.map(Setting::MaxAttempts),
            from.read::<Option<_>>()?.map(Setting::Backoff),
            from.read::<Option<_>>()?.map(Setting::MaxBackoff),
            from.read::<Option<_>>()?.map(Setting::MaxInFlight),
            from.read::<Option<_>>()?.map(Setting::Rate),
            from.read::<Option<_>>()?.map(Setting::MaxMessages),
            from.read::<Option<_>>()?.map(Setting::MaxBytes),
            from.read::<Option<_>>()?.map(Setting::Ttl),
            from.read::<Option<_>>()?.map(Setting::DedupWindow),
        ];
        Ok(changes.into_iter().flatten().collect())
    }
}

/// Format 1 logged a pool's statistics with its limits. Only the limits are kept.
impl Read for PoolConfig {
    fn read(from: &mut Reader) -> Result<Self> {
        let pool: PoolUse = from.read()?;
        let handlers: Vec<PoolUse> = from.read()?;
        let _cpu: Option<(u32, u32)> = from.read()?;
        Ok(PoolConfig {
            pool: pool.configured,
            handlers: handlers.into_iter().map(|used| used.configured).collect(),
        })
    }
}

struct PoolUse {
    configured: PoolLimits,
}

impl Read for PoolUse {
    fn read(from: &mut Reader) -> Result<Self> {
        let configured = from.read()?;
        let _size_and_busy: (u32, u32) = from.read()?;
        let _their_peaks: (u32, u32) = from.read()?;
        let _waits: (u64, Duration) = from.read()?;
        let _created_and_timed_out: (u64, u64) = from.read()?;
        let _handled: (u64, Duration) = from.read()?;
        Ok(PoolUse { configured })
    }
}
