//! Failures: attempts, suspects, late outcomes and redrives.

use std::time::Duration;

use latchq::Signal;
use latchq_client::api::queue_service_client::QueueServiceClient;
use latchq_client::api::work_service_client::WorkServiceClient;
use latchq_client::api::{self, DeadFilter, DeadReason, JobKind, QueueSettings, RequestId, StartJobRequest};
use latchq_client::{Delivery, Outcome};
use serde_json::json;

use crate::api::{connect, part};
use crate::harness::*;
use crate::journal::Journal;

#[tokio::test]
async fn only_the_message_that_kills_its_worker_becomes_a_dead_letter() {
    let cluster = Cluster::of(3).await;
    let client = cluster.client();
    client.set_queue("orders", crate::pools::one_attempt()).await.unwrap();
    publish_all(&client, "orders", numbers(0..100)).await;
    let restarts = async {
        loop {
            cluster
                .work(
                    "orders --lease 1s",
                    "read n; [ $n != 50 ] || { kill -9 $PPID; sleep 600; }",
                )
                .ended()
                .await;
        }
    };
    tokio::select! {
        _ = cluster.queue_until("orders", |queue| queue.done == 99 && queue.dead == 1) => {}
        () = restarts => {}
    }
    let dead = &cluster.json("dead list orders").await[0];
    assert_eq!(
        json!([dead["body"], dead["reason"], dead["attempts"]]),
        json!(["50", "worker_lost", 0])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_are_exhausted_exactly_across_a_failover_and_a_repeated_redrive_moves_them_once() {
    let mut cluster = Cluster::of(3).await;
    let journal = Journal::held();
    let client = cluster.client();
    let log = journal.handler();
    client
        .set_queue(
            "orders",
            QueueSettings {
                max_attempts: Some(3),
                backoff_ms: Some(10),
                ..Default::default()
            },
        )
        .await
        .unwrap();
    publish_all(&client, "orders", numbers(0..100)).await;
    let fail = move |message: Delivery| {
        let error = format!("attempt {} failed", message.attempt);
        futures::FutureExt::map(log(message), |()| Outcome::retry(error))
    };
    let _worker = client
        .worker()
        .lease(PATIENCE)
        .handle("orders", fail)
        .start()
        .await
        .unwrap();
    journal.release(150);
    journal.until_started(150).await;
    cluster.kill_leader().await;
    journal.release_all();
    cluster.queue_until("orders", |queue| queue.dead == 100).await;
    let dead = cluster.json("dead list orders").await;
    let dead = dead
        .as_array()
        .unwrap()
        .iter()
        .map(|letter| json!([letter["body"], letter["attempts"], letter["error"]]));
    assert!(dead.eq(numbers(0..100).map(|body| json!([body, 3, "attempt 3 failed"]))));
    assert_eq!(journal.starts(), 300);

    let mut queues = QueueServiceClient::new(connect(&cluster, cluster.leader().await.unwrap()).await);
    let request_id = Some(RequestId { unix_ms: 1, nonce: 1 });
    for _ in 0..2 {
        queues
            .start_job(StartJobRequest {
                request_id,
                queue: "orders".into(),
                kind: JobKind::Redrive.into(),
                ..Default::default()
            })
            .await
            .unwrap();
        journal.until_started(600).await;
        cluster.queue_until("orders", |queue| queue.dead == 100).await;
    }
    assert_eq!(journal.starts(), 600);
}

#[tokio::test]
async fn a_worker_that_thaws_after_its_lease_can_neither_settle_nor_publish() {
    let cluster = Cluster::of(3).await;
    let journal = Journal::held();
    let client = cluster.client();
    let frozen = cluster.work(
        "orders --lease 1s",
        "echo $LATCHQ_FENCE >fence; until [ -e go ]; do sleep 0.02; done; touch ended",
    );
    client.publish("orders", "m1").await.unwrap();
    eventually(async || !cluster.read("fence").is_empty()).await;
    frozen.signal(Signal::SIGSTOP);
    cluster.write("go", "");
    let _second = client
        .worker()
        .handle("orders", journal.handler())
        .start()
        .await
        .unwrap();
    journal.until_started(1).await;
    frozen.signal(Signal::SIGCONT);
    let queue = cluster
        .queue_until("orders", |queue| queue.consumers[0].workers.len() == 2)
        .await;
    assert_eq!(
        (cluster.path("ended").exists(), queue.done, queue.in_flight),
        (true, 0, 1)
    );

    // The same on the wire, by a worker that ignores its lease, with a follow-up.
    client.publish("raw", "m1").await.unwrap();
    let mut work = WorkServiceClient::new(connect(&cluster, 0).await);
    let subscriptions = vec![api::Subscription {
        queue: "raw".into(),
        ..Default::default()
    }];
    let attach = api::Attach {
        worker_id: 7,
        attachment: 1,
        register: true,
        name: "raw".into(),
        lease_ms: 1000,
        subscriptions,
        received_token: 0,
    };
    let report = api::Report {
        sequence: 1,
        credits: vec![api::Credit {
            subscription: 0,
            slots: 1,
            window: 1,
        }],
        ..Default::default()
    };
    let requests = [
        api::work_request::Request::Attach(attach),
        api::work_request::Request::Report(report),
    ];
    let requests = futures::stream::iter(requests.map(|request| api::WorkRequest { request: Some(request) }));
    let mut responses = work
        .work(futures::StreamExt::chain(requests, futures::stream::pending()))
        .await
        .unwrap()
        .into_inner();
    let mut first_token = 0;
    while let Ok(Some(response)) = soon(responses.message()).await {
        first_token = response
            .deliveries
            .first()
            .map_or(first_token, |deliveries| deliveries.first_token);
    }
    assert!(first_token > cluster.read("fence").trim().parse().unwrap());
    let follow_ups = vec![part("next", vec![Default::default()])];
    let late = api::Settlement {
        first_token,
        count: 1,
        outcome: api::Outcome::Done.into(),
        follow_ups,
        ..Default::default()
    };
    assert!(
        !work
            .leave(api::LeaveRequest {
                worker_id: 7,
                settlements: vec![late]
            })
            .await
            .unwrap()
            .into_inner()
            .settled
    );
    assert!(client.queue("raw").await.unwrap().ready == 1 && client.queue("next").await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_that_lasts_ten_leases_runs_once_and_publishes_once() {
    let cluster = Cluster::of(3).await;
    let journal = Journal::instant();
    let client = cluster.client();
    let log = journal.handler();
    let lease = Duration::from_secs(2);
    let long = move |message| {
        let logged = log(message);
        async move {
            tokio::join!(logged, tokio::time::sleep(10 * lease));
            Outcome::DONE.publish("next", "result")
        }
    };
    let _worker = client
        .worker()
        .lease(lease)
        .handle("orders", long)
        .start()
        .await
        .unwrap();
    client.publish("orders", "m1").await.unwrap();
    cluster.queue_until("orders", |queue| queue.done == 1).await;
    assert_eq!((journal.starts(), client.queue("next").await.unwrap().ready), (1, 1));
}

#[tokio::test]
async fn dead_letters_are_summarised_paged_filtered_redriven_and_purged() {
    let cluster = Cluster::of(1).await;
    let client = cluster.client();
    publish_all(&client, "orders", numbers(1..2501)).await;
    let reject = async |message: Delivery| {
        Outcome::reject(if message.id.is_multiple_of(5) {
            "Traceback\nno \x07stock"
        } else {
            "timeout"
        })
    };
    let worker = client.worker().handle("orders", reject).start().await.unwrap();
    cluster.queue_until("orders", |queue| queue.dead == 2500).await;
    worker.stop().await.unwrap();

    let summary = json!([
        { "reason": "rejected", "error": "timeout", "count": 2000 },
        { "reason": "rejected", "error": "no \x07stock", "count": 500 },
    ]);
    assert_eq!(cluster.json("dead summary orders").await, summary);
    assert!(cluster.run("dead summary orders").await.ok().contains(r"no \u{7}stock"));
    let ids = async |line| {
        Vec::from_iter(
            cluster
                .json(line)
                .await
                .as_array()
                .unwrap()
                .iter()
                .map(|letter| letter["id"].as_u64().unwrap()),
        )
    };
    assert_eq!(ids("dead list orders --limit 9999").await, Vec::from_iter(1..=2500));
    assert_eq!(
        ids("dead list orders --match stock --after 10 --limit 2").await,
        [15, 20]
    );
    assert_eq!(ids("dead list orders --id 7 --since 1h").await, [7]);

    assert_eq!(
        cluster
            .json("dead redrive orders --match stock --limit 20 --rate 100/s")
            .await["messages"],
        20
    );
    cluster
        .run("dead purge orders")
        .await
        .failed(2, "all 2,480 dead letters");
    assert_eq!(
        cluster.json("dead purge orders --match timeout --yes").await["messages"],
        2000
    );
    let queue = client.queue("orders").await.unwrap();
    assert_eq!((queue.ready, queue.dead), (20, 480));
    assert_eq!(
        client
            .dead_letters("orders", DeadFilter::default(), 0)
            .await
            .unwrap()
            .messages[0]
            .id,
        105
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filter_picks_exactly_one_group() {
    let cluster = Cluster::of(1).await;
    let client = cluster.client();
    publish_all(
        &client,
        "orders",
        ["line 1\nno price", "no price\n", "no price list", "no price\nline 2"],
    )
    .await;
    let reject = async |order: Delivery| Outcome::reject(str::from_utf8(&order.body).unwrap());
    client
        .worker()
        .stop_after(4)
        .handle("orders", reject)
        .start()
        .await
        .unwrap()
        .stopped()
        .await
        .unwrap();

    let group = DeadFilter {
        reason: DeadReason::Rejected.into(),
        error: Some("no price".into()),
        ..Default::default()
    };
    let purged = async |filter| {
        client
            .purge_dead("orders", filter)
            .await
            .unwrap()
            .finish(|_| {})
            .await
            .unwrap()
    };
    let none = client
        .dead_letters(
            "orders",
            DeadFilter {
                limit: Some(0),
                ..group.clone()
            },
            0,
        )
        .await
        .unwrap();
    assert_eq!(none, Default::default(), "a pager would never end");
    assert_eq!(
        purged(DeadFilter {
            reason: DeadReason::Expired.into(),
            ..group.clone()
        })
        .await,
        0
    );
    assert_eq!(
        purged(DeadFilter {
            until_unix_ms: Some(1),
            ..group.clone()
        })
        .await,
        0
    );
    assert_eq!(purged(group).await, 2);
}
