//! What keys, priorities, dedup ids, many queues, topics and large jobs cost.

use std::time::{Duration, Instant};

use anyhow::Result;
use latchq_client::Delivery;
use latchq_client::api::DeadFilter;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::rig::{Rig, Workload, median_rates, millis, per_second, row};

pub async fn rates() -> Result<()> {
    let plain = Workload {
        messages: 1_000_000,
        ..Workload::plain()
    };
    let queues = |count| (0..count).map(|nth| format!("queue-{nth}")).collect();
    let named = [
        ("Plain", plain.clone()),
        (
            "TLS and tokens",
            Workload {
                tls: true,
                ..plain.clone()
            },
        ),
        (
            "10,000 keys",
            Workload {
                shape: |nth, message| message.key((nth % 10_000).to_string()),
                ..plain.clone()
            },
        ),
        (
            "Mixed priorities",
            Workload {
                shape: |_, message| message.priority(rand::random_range(0..10)),
                ..plain.clone()
            },
        ),
        (
            "A dedup id on every message",
            Workload {
                shape: |nth, message| message.dedup_id(nth.to_string()),
                ..plain.clone()
            },
        ),
        (
            "1,000 queues",
            Workload {
                queues: queues(1000),
                ..plain.clone()
            },
        ),
        (
            "Deliveries through a topic with 10 queues",
            Workload {
                messages: 200_000,
                queues: queues(10),
                through_topic: true,
                ..plain.clone()
            },
        ),
    ];
    let rates = median_rates(&named.clone().map(|(_, workload)| workload), 3).await?;
    for ((name, _), rate) in named.iter().zip(&rates) {
        row(
            name,
            format_args!("{}, {:.0}% of plain", per_second(*rate), 100.0 * rate / rates[0]),
        );
    }
    Ok(())
}

/// Each message has a key, and so a record of its own, which is the slowest case.
pub async fn jobs() -> Result<()> {
    const MESSAGES: u64 = 1_000_000;
    const TTL: Duration = Duration::from_secs(12);
    let rig = Rig::start().await?;
    let client = &rig.client;
    let (arrived, mut arrivals) = mpsc::unbounded_channel();
    let _worker = client
        .worker()
        .handle("other", move |_: Delivery| std::future::ready(arrived.send(())))
        .start()
        .await?;
    let mut slowest_during = async |measure: &str, job: futures::future::BoxFuture<'_, Result<()>>| {
        let mut slowest = Duration::ZERO;
        let began = Instant::now();
        let mut job = futures::future::maybe_done(job);
        while futures::poll!(&mut job).is_pending() {
            let sent = Instant::now();
            client.publish("other", "probe").await?;
            arrivals.recv().await;
            slowest = slowest.max(sent.elapsed());
        }
        std::pin::Pin::new(&mut job).take_output().transpose()?;
        row(
            format_args!("Slowest publish to handler on another queue, while {measure}"),
            format_args!("{:.0} ms, in {:.1} s", millis(slowest), began.elapsed().as_secs_f64()),
        );
        anyhow::Ok(())
    };

    let expiry = Instant::now() + TTL;
    rig.fill("big", MESSAGES, |nth, message| {
        message
            .key(nth.to_string())
            .ttl(expiry.saturating_duration_since(Instant::now()))
    })
    .await?;
    sleep(expiry.saturating_duration_since(Instant::now() + Duration::from_millis(100))).await;
    let expired = async {
        while client.queue("big").await?.dead < MESSAGES {
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    };
    slowest_during("a million expire", Box::pin(expired)).await?;
    slowest_during(
        "a million are redriven",
        Box::pin(async {
            Ok(client
                .redrive("big", DeadFilter::default(), None)
                .await?
                .finish(|_| {})
                .await
                .map(drop)?)
        }),
    )
    .await?;
    slowest_during(
        "a million are purged",
        Box::pin(async { Ok(client.purge_queue("big").await?.finish(|_| {}).await.map(drop)?) }),
    )
    .await
}
