//! Bodies that say which message they are, and the tally of those that arrive.
//!
//! A body is its sequence number, its send time or zero, and noise. Both ends run for every message on the cores that
//! the servers use, so neither allocates, locks or reads the clock unless latency is being measured.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, Bytes, BytesMut};
use parking_lot::Mutex;

use crate::rig::percentile;

const STAMP_BYTES: usize = 16;
/// Bodies are carved out of allocations of this size, which is also the largest body.
const CHUNK_BYTES: usize = 256 << 10;
/// Far more than a storage engine's compressor looks back.
const NOISE_BYTES: usize = 4 << 20;
/// Sizes the tally. No system comes near it.
const MOST_PER_SECOND: u64 = 8_000_000;
/// A message is lost if it has not arrived after this long as the oldest missing.
const LOST_AFTER: Duration = Duration::from_secs(15);

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| rand::random_iter::<u8>().take(NOISE_BYTES + CHUNK_BYTES).collect());
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Never zero.
fn now_nanos() -> u64 {
    EPOCH.elapsed().as_nanos() as u64 + 1
}

pub struct Bodies {
    noise: &'static [u8],
    chunk: BytesMut,
    size: usize,
    timed: bool,
    made: u64,
}

impl Bodies {
    pub fn new(size: usize) -> Bodies {
        Bodies {
            noise: NOISE.as_slice(),
            chunk: BytesMut::new(),
            size,
            timed: false,
            made: 0,
        }
    }

    /// Bodies that carry the time at which they were made.
    pub fn timed(size: usize) -> Bodies {
        Bodies {
            timed: true,
            ..Bodies::new(size)
        }
    }

    pub fn made(&self) -> u64 {
        self.made
    }

    pub fn make(&mut self) -> Bytes {
        if self.chunk.capacity() < self.size {
            self.chunk = BytesMut::with_capacity(CHUNK_BYTES);
        }
        let start = self.made as usize * self.size % NOISE_BYTES;
        self.chunk.put_u64_le(self.made);
        self.chunk.put_u64_le(if self.timed { now_nanos() } else { 0 });
        self.chunk
            .extend_from_slice(&self.noise[start..start + self.size - STAMP_BYTES]);
        self.made += 1;
        self.chunk.split().freeze()
    }
}

pub struct Tally {
    /// A bit for each sequence number.
    arrived: Vec<AtomicU64>,
    size: usize,
    first_arrival: OnceLock<Instant>,
    latencies_nanos: Mutex<Vec<u64>>,
}

impl Tally {
    /// A tally for as many bodies of this size as can be published in this time.
    pub fn new(size: usize, publishing: Duration) -> Arc<Tally> {
        let words = (publishing.as_secs() + 1) * MOST_PER_SECOND / 64;
        let arrived = (0..words).map(|_| AtomicU64::new(0)).collect();
        Arc::new(Tally {
            arrived,
            size,
            first_arrival: OnceLock::new(),
            latencies_nanos: Mutex::new(Vec::new()),
        })
    }

    /// What every handler does. A body of the wrong size does not count, and so shows as lost.
    pub fn record(&self, body: &[u8]) {
        if body.len() != self.size {
            return;
        }
        let field = |at: usize| u64::from_le_bytes(body[at..at + 8].try_into().expect("it is eight bytes"));
        let sequence = field(0);
        let sent_nanos = field(8);
        if sent_nanos != 0 {
            let latency = now_nanos().saturating_sub(sent_nanos);
            self.latencies_nanos.lock().push(latency);
        }
        self.first_arrival.get_or_init(Instant::now);
        if let Some(word) = self.arrived.get((sequence / 64) as usize) {
            word.fetch_or(1 << (sequence % 64), Relaxed);
        }
    }

    /// Waits until the first `count` messages have all arrived.
    pub async fn all_arrived(&self, count: u64) -> Result<()> {
        let mut missing = 0;
        let mut since = Instant::now();
        loop {
            let now_missing = self.first_missing(missing);
            if now_missing >= count {
                return Ok(());
            }
            if now_missing > missing {
                missing = now_missing;
                since = Instant::now();
            }
            ensure!(
                since.elapsed() < LOST_AFTER,
                "message {missing} of {count} was confirmed and never arrived"
            );
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// All messages before `from` are known to have arrived.
    fn first_missing(&self, from: u64) -> u64 {
        let mut missing = from / 64 * 64;
        for word in &self.arrived[(from / 64) as usize..] {
            let ones = word.load(Relaxed).trailing_ones();
            missing += u64::from(ones);
            if ones < 64 {
                break;
            }
        }
        missing
    }

    pub fn first_arrival(&self) -> Result<Instant> {
        self.first_arrival.get().copied().context("no message arrived")
    }

    pub fn forget_latencies(&self) {
        self.latencies_nanos.lock().clear();
    }

    /// A percentile of the time from send to handler.
    pub fn latency_seconds(&self, percent: usize) -> Result<f64> {
        let seconds: Vec<f64> = self
            .latencies_nanos
            .lock()
            .iter()
            .map(|&nanos| nanos as f64 / 1e9)
            .collect();
        ensure!(!seconds.is_empty(), "no message arrived");
        Ok(percentile(seconds, percent))
    }
}
