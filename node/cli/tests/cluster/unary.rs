//! Consuming with `Receive`, `Extend` and `Settle`.

use std::time::Duration;

use latchq_client::Error;
use latchq_proto::v1::publish_service_client::PublishServiceClient;
use latchq_proto::v1::work_service_client::WorkServiceClient;
use latchq_proto::v1::*;
use tonic::Code;

use crate::api::{assert_refused, connect, part};
use crate::harness::*;

fn receive(max_messages: u32, wait_ms: u64) -> ReceiveRequest {
    let subscription = Subscription {
        queue: "orders".into(),
        latches: vec!["ready".into()],
        ..Default::default()
    };
    ReceiveRequest {
        subscription: Some(subscription),
        max_messages,
        wait_ms,
        ..Default::default()
    }
}

fn settle(messages: &[Received], outcome: Outcome) -> SettleRequest {
    let receipts = messages.iter().map(|message| message.receipt.clone()).collect();
    SettleRequest {
        receipts,
        outcome: outcome.into(),
        delay_ms: Some(0),
        ..Default::default()
    }
}

#[tokio::test]
async fn latches_gate_a_receive_and_drains_count_it_on_any_node() {
    let cluster = Cluster::of(3).await;
    let client = cluster.client();
    let mut one = WorkServiceClient::new(connect(&cluster, 0).await);
    let mut other = WorkServiceClient::new(connect(&cluster, 1).await);
    publish_all(&client, "orders", numbers(0..3)).await;
    assert_eq!(one.receive(receive(2, 0)).await.unwrap().into_inner().messages, []);

    let opening = async {
        cluster.queue_until("orders", |queue| !queue.consumers.is_empty()).await;
        client.open_latch(Target::latch("ready")).await.unwrap();
    };
    let held = tokio::join!(one.receive(receive(2, 60_000)), opening)
        .0
        .unwrap()
        .into_inner()
        .messages;
    assert_eq!(
        Vec::from_iter(held.iter().map(|it| (it.id, it.attempt))),
        [(1, 1), (2, 1)]
    );
    let pause = client
        .pause([Target::queue("orders")])
        .timeout(Duration::from_millis(50))
        .take()
        .await
        .unwrap();
    assert!(matches!(pause.drain(|_| {}).await, Err(Error::DrainTimedOut(drain)) if drain.in_flight == 2));

    let done = SettleRequest {
        follow_ups: vec![part("invoices", vec![Message::default()])],
        ..settle(&held[..1], Outcome::Done)
    };
    assert!(other.settle(done.clone()).await.unwrap().into_inner().settled);
    assert!(!other.settle(done).await.unwrap().into_inner().settled);
    other
        .extend(ExtendRequest {
            receipt: held[1].receipt.clone(),
        })
        .await
        .unwrap();
    other.settle(settle(&held[1..], Outcome::Retry)).await.unwrap();
    pause.drain(|_| {}).await.unwrap();
    assert_eq!(client.queue("invoices").await.unwrap().ready, 1);

    pause.release().await.unwrap();
    let rest = one.receive(receive(10, 0)).await.unwrap().into_inner().messages;
    assert_eq!(
        Vec::from_iter(rest.iter().map(|it| (it.id, it.attempt))),
        [(2, 2), (3, 1)]
    );
    one.settle(settle(&rest, Outcome::Done)).await.unwrap();
    cluster
        .queue_until("orders", |queue| queue.done == 3 && queue.consumers.is_empty())
        .await;
}

#[tokio::test]
async fn a_lease_that_runs_out_is_a_loss_until_its_caller_settles() {
    let cluster = Cluster::of(1).await;
    let client = cluster.client();
    let mut node = WorkServiceClient::new(connect(&cluster, 0).await);
    client.open_latch(Target::latch("ready")).await.unwrap();
    // The call outwaits its own lease.
    let delayed = part(
        "orders",
        vec![
            Message {
                delay_ms: 2000,
                ..Default::default()
            };
            2
        ],
    );
    PublishServiceClient::new(connect(&cluster, 0).await)
        .publish(PublishRequest { part: Some(delayed) })
        .await
        .unwrap();
    let late = node
        .receive(ReceiveRequest {
            lease_ms: 1000,
            ..receive(2, 60_000)
        })
        .await
        .unwrap()
        .into_inner()
        .messages;
    assert!(matches!(
        client.pause([Target::queue("orders")]).await,
        Err(Error::HandlersLost(_))
    ));
    assert_refused(
        node.extend(ExtendRequest {
            receipt: late[0].receipt.clone(),
        })
        .await,
        Code::FailedPrecondition,
        "lease",
    );
    for _repeated in 0..2 {
        assert!(
            !node
                .settle(settle(&late[..1], Outcome::Done))
                .await
                .unwrap()
                .into_inner()
                .settled
        );
        assert!(matches!(
            client.pause([Target::queue("orders")]).await,
            Err(Error::HandlersLost(_))
        ));
    }
    node.settle(settle(&late[1..], Outcome::Done)).await.unwrap();
    client.pause([Target::queue("orders")]).await.unwrap();
    assert_eq!(client.queue("orders").await.unwrap().ready, 2);
}

#[tokio::test]
async fn a_receive_is_bounded_and_one_that_is_cancelled_takes_nothing() {
    let cluster = Cluster::of(1).await;
    let client = cluster.client();
    let mut node = WorkServiceClient::new(connect(&cluster, 0).await);
    client.open_latch(Target::latch("ready")).await.unwrap();
    tokio::select! {
        answer = node.receive(receive(1, 60_000)) => panic!("{answer:?}"),
        _ = cluster.queue_until("orders", |queue| !queue.consumers.is_empty()) => {}
    }
    cluster.queue_until("orders", |queue| queue.consumers.is_empty()).await;

    let large = Message {
        body: vec![0; 900 << 10].into(),
        ..Default::default()
    };
    let mixed = part("orders", [vec![large; 8], vec![Message::default(); 4000]].concat());
    PublishServiceClient::new(connect(&cluster, 0).await)
        .publish(PublishRequest { part: Some(mixed) })
        .await
        .unwrap();
    assert_eq!(
        node.receive(receive(8, 0)).await.unwrap().into_inner().messages.len(),
        3
    );
    assert_eq!(client.queue("orders").await.unwrap().in_flight, 3);
    assert_refused(
        node.receive(receive(1001, 0)).await,
        Code::InvalidArgument,
        "the limit is 1000",
    );
    assert_refused(
        node.receive(receive(1, 60_001)).await,
        Code::InvalidArgument,
        "the limit is 60s",
    );
    assert_refused(
        node.extend(ExtendRequest { receipt: "no".into() }).await,
        Code::InvalidArgument,
        "not a receipt",
    );
    assert_refused(
        node.settle(settle(&[], Outcome::Done)).await,
        Code::InvalidArgument,
        "give one receipt",
    );
}
