//! The receiving end of a run, which checks that every message was done exactly once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use latchq_client::{Client, Subscription, Worker};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::rig::{QUEUE, Rig, counting};

/// A message that is not done by then counts as lost.
const LONGEST_DRAIN: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Consumers {
    workers: Vec<Worker>,
    handled: Arc<AtomicU64>,
}

impl Consumers {
    /// One worker, on the rig's own client.
    pub async fn one(rig: &Rig) -> Result<Consumers> {
        let mut consumers = Consumers::default();
        consumers.add_worker(&rig.client).await?;
        Ok(consumers)
    }

    pub async fn add_worker(&mut self, client: &Client) -> Result<()> {
        let named = client.worker().name(format!("worker-{}", self.workers.len()));
        let worker = counting(named, Subscription::new(QUEUE), self.handled.clone())
            .start()
            .await?;
        self.workers.push(worker);
        Ok(())
    }

    /// Counts messages that went to someone other than these workers.
    pub fn add_handled(&self, messages: u64) {
        self.handled.fetch_add(messages, Relaxed);
    }

    pub fn handled(&self) -> u64 {
        self.handled.load(Relaxed)
    }

    /// Waits until all that was published is done, and returns when that was.
    pub async fn finish(self, rig: &Rig, published: u64) -> Result<Instant> {
        timeout(LONGEST_DRAIN, rig.settled(published))
            .await
            .context("some messages were never done")??;
        let finished = Instant::now();

        // Workers that outlived their cluster would go on calling it during the next run.
        let mut stopping = JoinSet::new();
        for worker in self.workers {
            stopping.spawn(async move { worker.stop().await });
        }
        while let Some(stopped) = stopping.join_next().await {
            stopped??;
        }

        let enqueued = rig.client.queue(QUEUE).await?.published;
        let handled = self.handled.load(Relaxed);
        ensure!(
            enqueued == published && handled == published,
            "{published} messages were published, {enqueued} enqueued and {handled} handled"
        );
        Ok(finished)
    }
}
