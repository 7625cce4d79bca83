use std::time::Duration;

use crate::{Limits, Settings};

/// The limits of rules 1. They were constants in the program, so no log or checkpoint of that time holds them.
pub(crate) fn limits() -> Limits {
    let default_settings = Settings {
        max_attempts: 25,
        backoff: Duration::from_secs(1),
        max_backoff: Duration::from_secs(600),
        dedup_window: Duration::from_secs(120),
        ..Settings::default()
    };
    Limits {
        queues: 100_000,
        topics: 10_000,
        topic_queues: 256,
        fan_out_bytes: 256 << 20,
        records: 20_000_000,
        follow_up_records: 25_000_000,
        workers: 10_000,
        pool_size: 16_384,
        pool_overrides: 10_000,
        prefetch_bytes: 32 << 20,
        receive_bytes: 2 << 20,
        fatal_losses: 4,
        loss_reported_for: Duration::from_secs(300),
        named_latches: 100_000,
        holds: 256,
        history_events: 20_000,
        departed_names: 1000,
        producers: 20_000,
        producer_idle: Duration::from_secs(3600),
        unconfirmed_batches: 8,
        request_ids: 100_000,
        publish_id_kept_for: Duration::from_secs(30),
        jobs: 1000,
        job_kept_for: Duration::from_secs(60),
        segment_messages: 4096,
        segment_bytes: 1 << 20,
        segment_age: Duration::from_secs(1),
        step_records: 1024,
        entry_records: 2048,
        default_snooze: Duration::from_secs(1),
        default_settings,
        error_bytes_per_record: 64,
        dedup_grace: Duration::from_secs(1),
        rate_catch_up: Duration::from_millis(20),
        lumps_in_prefetch: 8,
        forgotten_per_request: 2,
    }
}
