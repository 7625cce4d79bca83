use std::time::Duration;

use latchq_limits as limits;
use minicbor::{Decode, Encode};

use crate::Settings;

/// Every limit and default that `apply` reads. They are part of the replicated state.
///
/// If `apply` read constants, two releases that differed in one would answer the same entry differently. So a release
/// only proposes its own values, with [`crate::Command::Upgrade`].
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Limits {
    #[n(0)]
    pub queues: usize,
    #[n(1)]
    pub topics: usize,
    /// The queues subscribed to one topic.
    #[n(2)]
    pub topic_queues: usize,
    /// What one publish to a topic adds, across its queues.
    #[n(3)]
    pub fan_out_bytes: usize,
    /// Past this, publishes are refused.
    #[n(4)]
    pub records: usize,
    /// Follow-ups may go this far, so that a full pipeline drains.
    #[n(5)]
    pub follow_up_records: usize,
    #[n(6)]
    pub workers: usize,
    /// The highest `max` of a pool.
    #[n(7)]
    pub pool_size: u32,
    #[n(8)]
    pub pool_overrides: usize,
    /// Of one subscription.
    #[n(9)]
    pub prefetch_bytes: u64,
    /// What one `Receive` is granted, unless one message is larger.
    #[n(10)]
    pub receive_bytes: u64,
    /// The first loss makes a message a suspect. This many make it a dead letter.
    #[n(11)]
    pub fatal_losses: u8,
    #[n(12)]
    pub loss_reported_for: Duration,
    #[n(13)]
    pub named_latches: usize,
    /// On one latch.
    #[n(14)]
    pub holds: usize,
    #[n(15)]
    pub history_events: usize,
    /// Of workers and consumers that have gone, and can still be paused.
    #[n(16)]
    pub departed_names: usize,
    #[n(17)]
    pub producers: usize,
    #[n(18)]
    pub producer_idle: Duration,
    /// How many replies are kept for one producer.
    #[n(19)]
    pub unconfirmed_batches: usize,
    #[n(20)]
    pub request_ids: usize,
    /// A publish's request id only has to outlast its node's own retries, and its answer may be large.
    #[n(21)]
    pub publish_id_kept_for: Duration,
    #[n(22)]
    pub jobs: usize,
    /// How long the caller can still ask for a finished job's count.
    #[n(23)]
    pub job_kept_for: Duration,
    /// A segment takes no more messages past any of these three.
    #[n(24)]
    pub segment_messages: usize,
    #[n(25)]
    pub segment_bytes: usize,
    #[n(26)]
    pub segment_age: Duration,
    /// How many records one timer handles in one entry. Then it goes behind the others that are due.
    #[n(27)]
    pub step_records: usize,
    /// How many records all timers handle in one entry, give or take a step.
    #[n(28)]
    pub entry_records: usize,
    #[n(29)]
    pub default_snooze: Duration,
    /// Those of a new queue.
    #[n(30)]
    pub default_settings: Settings,
    /// An error's text counts as one record for each this many bytes.
    #[n(31)]
    pub error_bytes_per_record: usize,
    /// Old dedup ids only take up room, so they are left this much longer, and go in batches.
    #[n(32)]
    pub dedup_grace: Duration,
    /// How much unused time a rate may make up for. It covers the wait for a tick, and is too short to be a burst.
    #[n(33)]
    pub rate_catch_up: Duration,
    /// A worker is offered at least this part of its prefetch at a time, which is about 10 ms of its work.
    #[n(34)]
    pub lumps_in_prefetch: u32,
    /// How many old request ids each new one may push out. With more than one, the old all go in the end.
    #[n(35)]
    pub forgotten_per_request: usize,
}

impl Limits {
    pub fn of_this_release() -> Limits {
        Limits {
            queues: limits::MAX_QUEUES,
            topics: limits::MAX_TOPICS,
            topic_queues: limits::MAX_TOPIC_QUEUES,
            fan_out_bytes: limits::MAX_FAN_OUT_BYTES,
            records: limits::MAX_RECORDS,
            follow_up_records: limits::MAX_RECORDS / 4 * 5,
            workers: limits::MAX_WORKERS,
            pool_size: limits::MAX_POOL_SIZE,
            pool_overrides: limits::MAX_POOL_OVERRIDES,
            prefetch_bytes: limits::MAX_PREFETCH_BYTES,
            receive_bytes: limits::MAX_RECEIVE_BYTES,
            fatal_losses: 4,
            loss_reported_for: limits::LOSS_REPORTED_FOR,
            named_latches: limits::MAX_NAMED_LATCHES,
            holds: limits::MAX_HOLDS,
            history_events: limits::MAX_HISTORY_EVENTS,
            departed_names: limits::MAX_DEPARTED_NAMES,
            producers: limits::MAX_PRODUCERS,
            producer_idle: limits::MAX_PRODUCER_IDLE,
            unconfirmed_batches: limits::MAX_UNCONFIRMED_BATCHES,
            request_ids: limits::MAX_REQUEST_IDS,
            publish_id_kept_for: Duration::from_secs(30),
            jobs: limits::MAX_JOBS,
            job_kept_for: Duration::from_secs(60),
            segment_messages: limits::MAX_BATCH_MESSAGES,
            segment_bytes: 1 << 20,
            segment_age: Duration::from_secs(1),
            step_records: 1024,
            entry_records: 2048,
            default_snooze: Duration::from_secs(1),
            default_settings: Settings::default(),
            error_bytes_per_record: 64,
            dedup_grace: Duration::from_secs(1),
            rate_catch_up: Duration::from_millis(20),
            lumps_in_prefetch: 8,
            forgotten_per_request: 2,
        }
    }
}
