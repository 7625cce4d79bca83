//! Keys, topics, delays, limits and disk use.

use std::time::Duration;

use latchq_client::{Delivery, Destination, Error, Message, Outcome, Target};
use serde_json::json;

use crate::harness::*;
use crate::journal::Journal;

#[tokio::test(flavor = "multi_thread")]
async fn a_stuck_key_with_a_long_backlog_holds_up_no_other_key() {
    let cluster = Cluster::of(3).await;
    let journal = Journal::held();
    let client = cluster.client();
    let _worker = client
        .worker()
        .handle("orders", journal.handler())
        .start()
        .await
        .unwrap();
    publish_all(
        &client,
        "orders",
        numbers(0..200_000).map(|body| Message::new(body).key("A")),
    )
    .await;
    client.publish("orders", Message::new("b").key("B")).await.unwrap();
    journal.until_started(2).await;
    assert_eq!(journal.bodies(), ["0", "b"]);

    journal.release_all();
    journal.until_started(300).await;
    assert!(journal.bodies()[2..300].iter().cloned().eq(numbers(1..299)));
    let purged = client
        .purge_queue("orders")
        .await
        .unwrap()
        .finish(|_| {})
        .await
        .unwrap();
    cluster
        .queue_until("orders", |queue| {
            queue.done + purged == 200_001 && queue.behind_key == 0
        })
        .await;
}

#[tokio::test]
async fn every_kind_of_waiting_message_survives_a_restart() {
    let mut cluster = Cluster::of(3).await;
    for line in [
        "topic subscribe events orders",
        "topic subscribe events audit",
        "queue set orders --dedup-window 1h --max-attempts 3",
        "publish --topic events event --header trace=1",
        "publish orders urgent --priority 9",
        "publish orders later --delay 1h",
        "publish orders k1 --key k --dedup-id once",
        "publish orders k2 --key k",
        "publish orders brief --ttl 1ms",
    ] {
        cluster.run(line).await.ok();
    }
    cluster.queue_until("orders", |queue| queue.dead == 1).await;
    let before = (
        cluster.json("queue peek orders").await,
        cluster.json("dead list orders").await,
    );
    cluster.kill_all().await;
    cluster.start().await.unwrap();

    assert_eq!(
        (
            cluster.json("queue peek orders").await,
            cluster.json("dead list orders").await
        ),
        before
    );
    assert_eq!(
        cluster.json("publish orders again --dedup-id once").await,
        json!({ "id": 4, "duplicate": true, "created": false })
    );
    assert_eq!(
        cluster.run("receive orders --count 4").await.ok(),
        "urgent\nevent\nk1\nk2\n"
    );
    assert_eq!(
        cluster.json("receive audit").await[0]["headers"],
        json!({ "trace": "1" })
    );
    assert_eq!(cluster.json("queue delete orders --yes").await["messages"], 2);
    assert_eq!(
        cluster.json("topic list").await,
        json!([{ "name": "events", "queues": ["audit"] }])
    );
}

#[tokio::test]
async fn one_producers_order_holds_across_queues_and_topics() {
    let cluster = Cluster::of(1).await;
    let client = cluster.client();
    client.subscribe("events", "orders").await.unwrap();
    let mut confirmations = Vec::new();
    for (body, to) in numbers(0..90).zip(
        [
            Destination::Queue("orders"),
            Destination::Topic("events"),
            Destination::Queue("other"),
        ]
        .iter()
        .cycle(),
    ) {
        confirmations.push(client.send(*to, body).await.unwrap());
    }
    futures::future::try_join_all(confirmations).await.unwrap();
    let expected: String = (0..90)
        .filter(|nth| nth % 3 != 2)
        .map(|nth| format!("{nth}\n"))
        .collect();
    assert_eq!(cluster.run("receive orders --count 60").await.ok(), expected);
    assert!(matches!(
        client.publish(Destination::Topic("nobody"), "m1").await,
        Err(Error::Refused(_))
    ));
}

#[tokio::test]
async fn limits_hold_across_workers_and_a_full_queue_refuses_until_it_drains() {
    let cluster = Cluster::of(3).await;
    let journal = Journal::held();
    let client = cluster.client();
    cluster
        .run("queue set orders --max-in-flight 1 --max-messages 50")
        .await
        .ok();
    let start = |node: &latchq::LocalNode| node.client().worker().handle("orders", journal.handler()).start();
    let _workers = futures::future::try_join_all(cluster.nodes.iter().map(start))
        .await
        .unwrap();
    publish_all(&client, "orders", numbers(0..50)).await;
    assert!(
        matches!(client.publish("orders", "50").await, Err(Error::Full(cause)) if cause.contains("max_messages of 50"))
    );
    assert_eq!(
        cluster.json("queue show orders").await["blocked_by"][0]["kind"],
        "max_in_flight"
    );
    journal.release_all();
    cluster.queue_until("orders", |queue| queue.done == 50).await;
    assert_eq!(
        (journal.seen().most_running, journal.bodies()),
        (1, Vec::from_iter(numbers(0..50)))
    );

    cluster
        .run("queue set orders --max-in-flight none --rate 50/s")
        .await
        .ok();
    let began = std::time::Instant::now();
    publish_all(&client, "orders", numbers(0..50)).await;
    journal.until_started(100).await;
    assert!(began.elapsed() >= Duration::from_millis(950), "the rate was exceeded");
}

/// `make bench BENCHMARKS=disk` does this with 5 GB and the default settings.
#[tokio::test(flavor = "multi_thread")]
async fn disk_use_follows_live_data_and_stuck_messages_pin_nothing() {
    const MIB: u64 = 1 << 20;
    let mut cluster = Cluster::plan(3).with_flags(&["--log-keep", "8MiB"]).started().await;
    let client = cluster.client().with_timeout(PATIENCE);
    client.publish("paused", "paused").await.unwrap();
    client.pause([Target::queue("paused")]).await.unwrap();
    client
        .publish("bulk", Message::new("delayed").delay(Duration::from_secs(3600)))
        .await
        .unwrap();
    client.publish("bulk", "dead").await.unwrap();
    let body: bytes::Bytes = rand::random_iter::<u8>().take(64 * 1024).collect();
    publish_all(&client, "bulk", std::iter::repeat_n(body, 3200)).await;
    eventually(async || cluster.nodes.iter().all(|node| node.disk_bytes() > 200 * MIB)).await;

    let handle = async |message: Delivery| {
        if message.body == "dead" {
            Outcome::reject("on purpose")
        } else {
            Outcome::DONE
        }
    };
    let _worker = client.worker().handle("bulk", handle).start().await.unwrap();
    cluster.queue_until("bulk", |queue| queue.done == 3200).await;
    eventually(async || cluster.nodes.iter().all(|node| node.disk_bytes() < 50 * MIB)).await;

    cluster.kill_all().await;
    cluster.start().await.unwrap();
    for (line, body) in [
        ("queue peek paused", "paused"),
        ("queue peek bulk", "delayed"),
        ("dead list bulk", "dead"),
    ] {
        assert_eq!(cluster.json(line).await[0]["body"], body);
    }
}
