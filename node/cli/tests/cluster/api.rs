//! The gRPC API, without the client library.

use latchq_proto::v1::latch_service_client::LatchServiceClient;
use latchq_proto::v1::publish_service_client::PublishServiceClient;
use latchq_proto::v1::queue_service_client::QueueServiceClient;
use latchq_proto::v1::work_service_client::WorkServiceClient;
use latchq_proto::v1::*;
use tonic::transport::Channel;
use tonic::{Code, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

use crate::harness::*;
use crate::journal::Journal;

pub async fn connect(cluster: &Cluster, node: usize) -> Channel {
    Channel::from_shared(format!("http://{}", cluster.nodes[node].address))
        .unwrap()
        .connect()
        .await
        .unwrap()
}

pub fn part(queue: &str, messages: Vec<Message>) -> Part {
    Part {
        destination: Some(part::Destination::Queue(queue.into())),
        messages,
    }
}

/// The path of every call. They come from the API's own descriptors, so that a new one cannot be left out.
pub fn method_paths() -> Vec<String> {
    let descriptors: prost_types::FileDescriptorSet = prost::Message::decode(latchq_proto::DESCRIPTORS).unwrap();
    let mut paths = Vec::new();
    for service in descriptors.file.iter().flat_map(|file| &file.service) {
        paths.extend(
            service
                .method
                .iter()
                .map(|method| format!("/latchq.v1.{}/{}", service.name(), method.name())),
        );
    }
    paths
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, Status>, code: Code, saying: &str) {
    assert!(
        result
            .as_ref()
            .is_err_and(|status| status.code() == code && status.message().contains(saying)),
        "{result:?}"
    );
}

#[tokio::test]
async fn any_node_serves_health_reflection_a_publish_and_a_draining_pause() {
    let cluster = Cluster::of(3).await;
    let journal = Journal::held();
    let channel = connect(&cluster, (cluster.leader().await.unwrap() + 1) % 3).await;
    let mut health = tonic_health::pb::health_client::HealthClient::new(channel.clone());
    eventually(async || {
        health
            .check(tonic_health::pb::HealthCheckRequest::default())
            .await
            .unwrap()
            .into_inner()
            .status()
            == ServingStatus::Serving
    })
    .await;
    let list = tonic_reflection::pb::v1::ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let mut reflection =
        tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient::new(channel.clone());
    let services = reflection
        .server_reflection_info(tokio_stream::once(list))
        .await
        .unwrap()
        .into_inner()
        .message()
        .await;
    assert!(format!("{services:?}").contains("latchq.v1.LatchService"));

    let _worker = cluster
        .client()
        .worker()
        .handle("orders", journal.handler())
        .start()
        .await
        .unwrap();
    let request = PublishRequest {
        part: Some(part("orders", vec![Message::default(); 2])),
    };
    assert_eq!(
        PublishServiceClient::new(channel.clone())
            .publish(request)
            .await
            .unwrap()
            .into_inner()
            .placements[0]
            .first_id,
        1
    );
    journal.until_started(2).await;
    let mut latches = LatchServiceClient::new(channel);
    let targets = vec![Target::queue("orders")];
    let mut pause = async |timeout_ms| {
        latches
            .pause(PauseRequest {
                targets: targets.clone(),
                timeout_ms,
                ..Default::default()
            })
            .await
            .unwrap()
            .into_inner()
            .drain
            .unwrap()
    };
    let waiting = pause(Some(0)).await;
    assert_eq!((waiting.state(), waiting.running.len()), (DrainState::Waiting, 2));
    journal.release_all();
    assert_eq!(pause(None).await.state(), DrainState::Drained);
}

#[tokio::test]
async fn malformed_and_oversized_requests_get_a_precise_status_and_the_node_carries_on() {
    let cluster = Cluster::of(1).await;
    let channel = connect(&cluster, 0).await;
    let mut publisher = PublishServiceClient::new(channel.clone());
    let one = |message| Some(part("orders", vec![message]));
    let headers = (0..65).map(|nth| (format!("h{nth}"), String::new())).collect();
    for (part, saying) in [
        (None, "name a queue or a topic"),
        (Some(part("", vec![Message::default()])), "the queue name is empty"),
        (
            Some(part(&"q".repeat(129), vec![Message::default()])),
            "the limit is 128",
        ),
        (Some(part("orders", Vec::new())), "no messages"),
        (
            Some(part("orders", vec![Message::default(); 4097])),
            "the limit is 4096",
        ),
        (
            one(Message {
                body: vec![0; (8 << 20) + 1].into(),
                ..Default::default()
            }),
            "the body is 8388609 bytes",
        ),
        (
            one(Message {
                headers,
                ..Default::default()
            }),
            "65 headers",
        ),
        (
            one(Message {
                priority: Some(256),
                ..Default::default()
            }),
            "from 0 to 9",
        ),
        (
            one(Message {
                delay_ms: u64::MAX,
                ..Default::default()
            }),
            "366 days",
        ),
    ] {
        assert_refused(
            publisher.publish(PublishRequest { part }).await,
            Code::InvalidArgument,
            saying,
        );
    }
    let huge = PublishRequest {
        part: one(Message {
            body: vec![0; 11 << 20].into(),
            ..Default::default()
        }),
    };
    assert_refused(publisher.publish(huge).await, Code::OutOfRange, "too large");
    for (producer_id, saying) in [
        (99, "forgotten"),
        (
            publisher
                .open_producer(OpenProducerRequest {})
                .await
                .unwrap()
                .into_inner()
                .producer_id,
            "the next is 1",
        ),
    ] {
        let batch = ProduceRequest {
            producer_id,
            sequence: u64::MAX,
            confirmed: u64::MAX,
            parts: Vec::new(),
        };
        assert_refused(
            publisher
                .produce(tokio_stream::once(batch))
                .await
                .unwrap()
                .into_inner()
                .message()
                .await,
            Code::FailedPrecondition,
            saying,
        );
    }

    let subscriptions = vec![Subscription {
        queue: "orders".into(),
        ..Default::default()
    }];
    let attach = Attach {
        worker_id: u64::MAX,
        attachment: 1,
        register: true,
        name: "w".into(),
        lease_ms: 1000,
        subscriptions,
        received_token: u64::MAX,
    };
    let extreme = Settlement {
        first_token: u64::MAX,
        count: u32::MAX,
        outcome: Outcome::Done.into(),
        ..Default::default()
    };
    let said = |attach: &Attach, report| {
        [
            work_request::Request::Attach(attach.clone()),
            work_request::Request::Report(Report { sequence: 1, ..report }),
        ]
    };
    for (requests, saying) in [
        (
            said(
                &Attach {
                    lease_ms: 0,
                    ..attach.clone()
                },
                Report::default(),
            ),
            "from 1s to 1h",
        ),
        (
            said(
                &attach,
                Report {
                    credits: vec![Credit {
                        subscription: 65_536,
                        slots: 1,
                        window: 1,
                    }],
                    ..Default::default()
                },
            ),
            "no subscription 65536",
        ),
        (
            said(
                &Attach {
                    attachment: 2,
                    ..attach.clone()
                },
                Report {
                    settlements: vec![Settlement::default()],
                    ..Default::default()
                },
            ),
            "needs an outcome",
        ),
    ] {
        let requests = tokio_stream::iter(requests.map(|request| WorkRequest { request: Some(request) }));
        let responses = WorkServiceClient::new(channel.clone())
            .work(requests)
            .await
            .unwrap()
            .into_inner();
        assert_refused(
            futures::TryStreamExt::try_collect::<Vec<_>>(responses).await,
            Code::InvalidArgument,
            saying,
        );
    }
    WorkServiceClient::new(channel.clone())
        .leave(LeaveRequest {
            worker_id: u64::MAX,
            settlements: vec![extreme],
        })
        .await
        .unwrap();

    let mut latches = LatchServiceClient::new(channel.clone());
    let mut queues = QueueServiceClient::new(channel);
    assert_refused(
        latches.pause(PauseRequest::default()).await,
        Code::InvalidArgument,
        "name a queue",
    );
    assert_refused(
        latches
            .pause(PauseRequest {
                targets: vec![Target::queue("nope")],
                ..Default::default()
            })
            .await,
        Code::NotFound,
        "no queue nope",
    );
    let watch = WatchLatchRequest {
        target: Some(Target::cluster()),
        after_revision: u64::MAX,
    };
    assert_refused(latches.watch_latch(watch).await, Code::InvalidArgument, "revision");
    let settings = Some(QueueSettings {
        rate: Some(Rate { count: 1, per_ms: 0 }),
        ..Default::default()
    });
    assert_refused(
        queues
            .set_queue(SetQueueRequest {
                queue: "orders".into(),
                settings,
                request_id: None,
            })
            .await,
        Code::InvalidArgument,
        "period",
    );
    let filter = Some(DeadFilter {
        id: Some(u64::MAX),
        within_ms: Some(u64::MAX),
        limit: Some(0),
        ..Default::default()
    });
    queues
        .list_dead(ListDeadRequest {
            queue: "orders".into(),
            filter,
            after_id: u64::MAX,
        })
        .await
        .unwrap();

    assert_eq!(cluster.client().publish("orders", "m1").await.unwrap().id, 1);
}

#[tokio::test]
async fn what_a_message_hides_in_unknown_fields_is_not_stored() {
    let cluster = Cluster::of(1).await;
    let mut node = PublishServiceClient::new(connect(&cluster, 0).await);
    let mut message = Vec::new();
    let mut encoded = prost::Message::encode_to_vec(&part("orders", Vec::new()));
    prost::encoding::bytes::encode(99, &vec![0; 1 << 20], &mut message);
    prost::encoding::bytes::encode(3, &message, &mut encoded);
    let producer_id = node
        .open_producer(OpenProducerRequest {})
        .await
        .unwrap()
        .into_inner()
        .producer_id;
    let batch = ProduceRequest {
        producer_id,
        sequence: 1,
        confirmed: 0,
        parts: vec![encoded.into()],
    };
    node.produce(tokio_stream::once(batch))
        .await
        .unwrap()
        .into_inner()
        .message()
        .await
        .unwrap();
    let queue = cluster.client().queue("orders").await.unwrap();
    assert!(queue.ready == 1 && queue.bytes < 10, "{queue:?}");
}
