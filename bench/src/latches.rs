//! How fast a pause drains and a resume starts, and what latches cost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use latchq::{Noise, publish_windowed};
use latchq_client::{Delivery, Destination, Subscription, Target};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::rig::{QUEUE, Rig, SMALL, WINDOW, Workload, median_rates, millis, percentile, row};

const CYCLES: usize = 500;

pub async fn run() -> Result<()> {
    closed_latch().await?;
    crowded().await?;
    let rates = median_rates(
        &[
            Workload::plain(),
            Workload {
                latches: 8,
                ..Workload::plain()
            },
        ],
        5,
    )
    .await?;
    row(
        "Rate with eight open latches, against none",
        format_args!("{:.1}%", 100.0 * rates[1] / rates[0]),
    );
    Ok(())
}

/// Pause-to-drained and resume-to-first-handler times, in milliseconds.
async fn cycles(rig: &Rig, running_for: Duration) -> Result<(Vec<f64>, Vec<f64>)> {
    let awaited = Arc::new(AtomicBool::new(false));
    let (started, mut first_start) = mpsc::unbounded_channel();
    let is_awaited = awaited.clone();
    let note = move |_: Delivery| {
        if is_awaited.load(Relaxed) && is_awaited.swap(false, Relaxed) {
            let _ = started.send(Instant::now());
        }
        std::future::ready(())
    };
    let worker = rig.client.worker().handle(QUEUE, note).start().await?;
    let operator = rig.cluster.client();
    let mut pauses = Vec::new();
    let mut resumes = Vec::new();
    for _ in 0..CYCLES {
        sleep(running_for).await;
        let asked = Instant::now();
        let held = operator.pause([Target::queue(QUEUE)]).await?;
        pauses.push(millis(asked.elapsed()));
        awaited.store(true, Relaxed);
        operator.publish(QUEUE, "at least one").await?;
        let asked = Instant::now();
        held.release().await?;
        resumes.extend(first_start.recv().await.map(|at| millis(at - asked)));
    }
    worker.stop().await?;
    Ok((pauses, resumes))
}

pub async fn pauses() -> Result<()> {
    let rig = Rig::start().await?;
    let client = rig.client.clone();
    let load = tokio::spawn(async move {
        let noise = Noise::new(SMALL);
        publish_windowed(
            &client,
            WINDOW,
            (0..).map(|nth| (Destination::Queue(QUEUE), noise.message(nth))),
        )
        .await
    });
    let (pauses, resumes) = cycles(&rig, Duration::from_millis(30)).await?;
    ensure!(!load.is_finished(), "the load ended early");
    load.abort();
    for (measure, times) in [
        ("Pause to drained, at saturation", pauses),
        ("Resume to first handler, at saturation", resumes),
    ] {
        row(
            measure,
            format_args!(
                "p50 {:.1} ms, p99 {:.1} ms",
                percentile(times.clone(), 50),
                percentile(times, 99)
            ),
        );
    }
    Ok(())
}

async fn closed_latch() -> Result<()> {
    let rig = Rig::start().await?;
    let _worker = rig.counting_worker([Subscription::new(QUEUE).latch("closed")]).await?;
    let idle = rig.cpu_share().await?;
    rig.fill(QUEUE, 1_000_000, |_, message| message).await?;
    sleep(Duration::from_secs(6)).await;
    let closed = rig.cpu_share().await?;
    let size = rig.client.pools().await?[0].r#use.unwrap_or_default().size;
    row(
        "Three nodes' CPU, idle and with a million messages behind a closed latch",
        format_args!(
            "{:.1}% and {:.1}% of a core; {size} pool instances",
            100.0 * idle,
            100.0 * closed
        ),
    );
    Ok(())
}

async fn crowded() -> Result<()> {
    let rig = Rig::start().await?;
    let (alone, _) = cycles(&rig, Duration::from_millis(2)).await?;
    let mut workers = Vec::new();
    for hundred in 0..10 {
        let starting = (hundred * 100..(hundred + 1) * 100).map(|nth| {
            let mut subscription = Subscription::new(format!("queue-{nth}"));
            for latch in 0..10 {
                subscription = subscription.latch(format!("latch-{nth}-{latch}"));
            }
            rig.client
                .worker()
                .name(format!("worker-{nth}"))
                .handle(subscription, async |_| ())
                .start()
        });
        workers.extend(try_join_all(starting).await?);
    }
    let (among_many, _) = cycles(&rig, Duration::from_millis(2)).await?;
    row(
        "Median pause of one queue, alone and among 10,000 latches and 1,000 workers",
        format_args!(
            "{:.2} ms and {:.2} ms",
            percentile(alone, 50),
            percentile(among_many, 50)
        ),
    );
    Ok(())
}
