//! The bounded, elastic pool, with Rust functions as handlers.

use std::sync::Arc;
use std::time::Duration;

use latchq_client::api::{BlockerKind, DeadFilter, QueueSettings};
use latchq_client::{Delivery, Subscription, Target};
use serde_json::Value;

use crate::harness::*;
use crate::journal::Journal;

pub async fn pool_until(cluster: &Cluster, name: &str, wanted: impl Fn(&Value) -> bool) -> Value {
    let mut found = None;
    eventually(async || {
        found = cluster
            .json("pool list")
            .await
            .as_array()
            .unwrap()
            .iter()
            .find(|pool| pool["name"] == name && wanted(pool))
            .cloned();
        found.is_some()
    })
    .await;
    found.unwrap()
}

pub fn one_attempt() -> QueueSettings {
    QueueSettings {
        max_attempts: Some(1),
        ..Default::default()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn waiting_for_a_small_pool_spends_no_attempt_and_no_lease() {
    let cluster = Cluster::of(3).await;
    let journal = Journal::instant();
    let client = cluster.client();
    let log = journal.handler();
    client.set_queue("orders", one_attempt()).await.unwrap();
    publish_all(&client, "orders", numbers(0..200)).await;
    let slow =
        move |message| futures::FutureExt::then(log(message), |()| tokio::time::sleep(Duration::from_millis(100)));
    let _worker = client
        .worker()
        .max(1)
        .lease(Duration::from_secs(2))
        .handle("orders", slow)
        .start()
        .await
        .unwrap();
    cluster.queue_until("orders", |queue| queue.done == 200).await;
    assert_eq!(
        journal.seen().started,
        Vec::from_iter(numbers(0..200).map(|body| (body, 1)))
    );
}

#[tokio::test]
async fn a_flooded_or_paused_queue_keeps_no_slot_from_another() {
    let cluster = Cluster::of(3).await;
    let slow = Journal::held();
    let quick = Journal::held();
    let client = cluster.client();
    let worker = client
        .worker()
        .max(10)
        .handle(Subscription::new("slow").max(8), slow.handler());
    let _worker = worker.handle("quick", quick.handler()).start().await.unwrap();
    publish_all(&client, "slow", numbers(0..1000)).await;
    slow.until_started(8).await;
    assert_eq!(
        client.queue("slow").await.unwrap().blocked_by[0].kind(),
        BlockerKind::PoolFull
    );
    publish_all(&client, "quick", numbers(0..100)).await;
    quick.until_started(2).await;

    let held = client.pause([Target::queue("slow")]).take().await.unwrap();
    slow.release_all();
    held.drain(|_| {}).await.unwrap();
    quick.until(|seen| seen.running == 10).await;
    assert_eq!((slow.seen().most_running, slow.starts(), quick.starts()), (8, 8, 10));
}

#[tokio::test]
async fn a_pool_grows_shrinks_and_is_tuned_without_interrupting_anything() {
    let cluster = Cluster::of(3).await;
    let journal = Journal::held();
    let client = cluster.client();
    let start = || {
        client
            .worker()
            .name("app")
            .min(2)
            .max(20)
            .idle_timeout(Duration::from_secs(2))
            .handle("orders", journal.handler())
            .start()
    };
    let worker = start().await.unwrap();
    pool_until(&cluster, "app", |pool| pool["size"] == 2).await;
    publish_all(&client, "orders", numbers(0..20)).await;
    journal.until(|seen| seen.running == 20).await;
    journal.release(20);

    let mut sent = 20;
    eventually(async || {
        client.publish("orders", "0").await.unwrap();
        sent += 1;
        journal.release(1);
        journal.until_started(sent).await;
        let size = client.pools().await.unwrap()[0].r#use.unwrap().size;
        assert!(size >= 2);
        size == 2 && sent > 21 && client.pools().await.unwrap()[0].r#use.unwrap().peak == 20
    })
    .await;

    publish_all(&client, "orders", numbers(0..60)).await;
    journal.until(|seen| seen.running == 20).await;
    cluster
        .run("pool set app --min 21")
        .await
        .failed(1, "min (21) is above max (20)");
    cluster.run("pool set app --max 5").await.ok();
    pool_until(&cluster, "app", |pool| {
        pool["max"] == 5 && pool["sources"]["max"] == "pool_set" && pool["busy"] == 20
    })
    .await;
    journal.release(30);
    journal
        .until(|seen| seen.running == 5 && seen.started.len() == sent + 35)
        .await;

    // The setting stays with the name, until it is reset.
    worker.stop_now().await.unwrap();
    let _worker = start().await.unwrap();
    pool_until(&cluster, "app", |pool| pool["busy"] == 5 && pool["peak"] == 5).await;
    cluster.run("pool set app --reset").await.ok();
    journal.until(|seen| seen.running == 20).await;
    assert_eq!(journal.seen().most_running, 20);
    assert!(journal.seen().started.iter().all(|(_, attempt)| *attempt == 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pool_of_one_keeps_queue_order_through_pauses() {
    let cluster = Cluster::of(3).await;
    let journal = Journal::instant();
    let client = cluster.client();
    publish_all(&client, "orders", numbers(0..100_000)).await;
    let _worker = cluster.nodes[1]
        .client()
        .worker()
        .max(1)
        .handle("orders", journal.handler())
        .start()
        .await
        .unwrap();
    while journal.starts() < 100_000 {
        journal.until_started((journal.starts() + 3000).min(100_000)).await;
        client
            .pause([Target::queue("orders")])
            .take()
            .await
            .unwrap()
            .release()
            .await
            .unwrap();
    }
    assert!(journal.bodies().into_iter().eq(numbers(0..100_000)));
}

#[tokio::test]
async fn prefetch_that_waits_too_long_goes_to_another_worker() {
    let cluster = Cluster::of(1).await;
    let stuck = Journal::held();
    let free = Journal::instant();
    let client = cluster.client();
    publish_all(&client, "orders", numbers(0..3000)).await;
    stuck.release(1000);
    let _stuck = client
        .worker()
        .max(1)
        .handle("orders", stuck.handler())
        .start()
        .await
        .unwrap();
    stuck.until_started(1001).await;
    let _free = client.worker().handle("orders", free.handler()).start().await.unwrap();
    cluster
        .queue_until("orders", |queue| queue.done == 2999 && queue.in_flight == 1)
        .await;
}

#[tokio::test]
async fn a_panic_or_a_timeout_fails_only_its_message_and_a_thread_keeps_its_slot_until_it_returns() {
    let cluster = Cluster::of(1).await;
    let client = cluster.client();
    let stopping = Arc::new(tokio::sync::Notify::new());
    let finish = Arc::new(std::sync::Barrier::new(2));
    let told_to_stop = stopping.clone();
    let finished = finish.clone();
    let blocking = move |message: Delivery| {
        assert_ne!(message.body, "panic", "on purpose");
        if message.body == "hang" {
            futures::executor::block_on(message.stopping());
            told_to_stop.notify_one();
            finished.wait();
            return Err("gave up");
        }
        Ok(())
    };
    let asynchronous = async |message: Delivery| {
        assert_ne!(message.body, "panic", "on purpose");
        if message.body == "hang" {
            std::future::pending().await
        }
    };
    let subscription = |queue| Subscription::new(queue).max(1).timeout(Duration::from_millis(500));
    let worker = client
        .worker()
        .handle(subscription("async"), asynchronous)
        .handle_blocking(subscription("blocking"), blocking);
    let _worker = worker.start().await.unwrap();
    for queue in ["async", "blocking"] {
        client.set_queue(queue, one_attempt()).await.unwrap();
        publish_all(&client, queue, ["panic", "hang", "fine"]).await;
    }

    soon(stopping.notified()).await;
    let queue = cluster
        .queue_until("blocking", |queue| queue.dead == 1 && queue.in_flight == 1)
        .await;
    assert_eq!((queue.ready, queue.done), (1, 0));
    finish.wait();
    for queue in ["async", "blocking"] {
        cluster
            .queue_until(queue, |queue| queue.done == 1 && queue.dead == 2)
            .await;
        let dead = client
            .dead_letters(queue, DeadFilter::default(), 0)
            .await
            .unwrap()
            .messages;
        assert!(
            dead[0].error.contains("on purpose") && dead[1].error.contains("timed out after 500ms"),
            "{dead:?}"
        );
    }
}
