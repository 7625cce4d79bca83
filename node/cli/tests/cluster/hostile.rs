//! Clients that send nonsense, send too much, never finish, never read, or never speak.

use std::future::poll_fn;

use axum::http;
use bytes::Bytes;
use futures::StreamExt;
use futures::future::join_all;
use latchq::Noise;
use latchq_proto::v1::{PeekQueueRequest, PublishRequest};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use prost::Message;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::transport::Channel;
use tonic::{Code, Status};

use crate::api::{connect, method_paths, part};
use crate::harness::*;

/// The node must never have had more than this resident. What the clients below send or ask for is twice as much.
const MEMORY_CAP_BYTES: u64 = 700 << 20;
const PUBLISH: &str = "/latchq.v1.PublishService/Publish";
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

fn framed(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message]
        .concat()
        .into()
}

async fn call(mut channel: Channel, path: &str, body: axum::body::Body) -> Option<http::Response<Body>> {
    poll_fn(|context| channel.poll_ready(context)).await.ok()?;
    let request = http::Request::post(path)
        .header("content-type", "application/grpc")
        .body(Body::new(body))
        .unwrap();
    channel.call(request).await.ok()
}

async fn refusal(channel: &Channel, path: &str, message: &[u8]) -> Option<Status> {
    Status::from_header_map(call(channel.clone(), path, framed(message).into()).await?.headers())
}

async fn assert_serves_within_the_cap(cluster: &Cluster) {
    cluster.client().publish("healthy", "m").await.unwrap();
    assert_eq!(cluster.run("receive healthy").await.ok(), "m\n");
    let peak = cluster.nodes[0].peak_memory_bytes().unwrap();
    assert!(peak < MEMORY_CAP_BYTES, "the node reached {} MiB", peak >> 20);
    assert!(!cluster.nodes[0].output().contains("panicked"));
}

#[tokio::test(flavor = "multi_thread")]
async fn malformed_and_oversized_requests_are_refused() {
    let (cluster, mut rng) = (Cluster::of(1).await, SmallRng::seed_from_u64(1));
    let channel = connect(&cluster, 0).await;
    for address in [cluster.nodes[0].address, cluster.nodes[0].peer_address] {
        for opening in [&b""[..], b"GET / HTTP/1.1\r\n\r\n", PREFACE].repeat(20) {
            let noise: Vec<u8> = (0..rng.random_range(1..5000)).map(|_| rng.random()).collect();
            let _ = TcpStream::connect(address)
                .await
                .unwrap()
                .write_all(&[opening, &noise].concat())
                .await;
        }
    }
    for path in method_paths() {
        for _ in 0..20 {
            // Small values are keys, lengths and enums, so some of these decode.
            let noise: Vec<u8> = (0..rng.random_range(0..12)).map(|_| rng.random_range(0..48)).collect();
            assert!(
                call(channel.clone(), &path, framed(&noise).into()).await.is_some(),
                "{path} {noise:?}"
            );
        }
    }

    assert_eq!(
        refusal(&channel, PUBLISH, &[0x0a, 0x7f, 1]).await.unwrap().code(),
        Code::InvalidArgument
    );
    assert_eq!(
        refusal(&channel, PUBLISH, &vec![0; 11 << 20]).await.unwrap().code(),
        Code::OutOfRange
    );
    let pause = refusal(&channel, "/latchq.v1.LatchService/Pause", &[0x12, 0].repeat(1 << 20)).await;
    assert_eq!(pause.unwrap().code(), Code::OutOfRange);
    // Five million empty messages, which would decode to 700 MB.
    let mut swarm = vec![0x0a];
    prost::encode_length_delimiter(10_000_000, &mut swarm).unwrap();
    swarm.extend([0x1a, 0].repeat(5_000_000));
    assert!(
        refusal(&channel, PUBLISH, &swarm)
            .await
            .unwrap()
            .message()
            .contains("items in one request are too many")
    );
    assert_serves_within_the_cap(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_that_never_finish_hold_bounded_memory() {
    let cluster = Cluster::of(1).await;
    let request = PublishRequest {
        part: Some(part("q", vec![Default::default()])),
    }
    .encode_to_vec();
    let unfinished = framed(&[request, vec![0; 9 << 20]].concat()).slice(..7 << 20);
    let mut calls = futures::stream::FuturesUnordered::new();
    for _ in 0..200 {
        let pieces = futures::stream::iter([Ok::<_, Status>(unfinished.clone())]).chain(futures::stream::pending());
        calls.push(tokio::spawn(call(
            connect(&cluster, 0).await,
            PUBLISH,
            axum::body::Body::from_stream(pieces),
        )));
    }
    // 256 MiB has room for 28 of them, at the length that they declare.
    for _ in 28..200 {
        let refused = soon(calls.next())
            .await
            .unwrap()
            .unwrap()
            .and_then(|it| Status::from_header_map(it.headers()));
        assert!(refused.is_none_or(|status| status.message().contains("unfinished requests")));
    }
    assert_serves_within_the_cap(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_never_reads_holds_bounded_memory() {
    let cluster = Cluster::of(1).await;
    cluster
        .client()
        .publish("large", Noise::new(2 << 20).message(0))
        .await
        .unwrap();
    let (channel, peek) = (
        connect(&cluster, 0).await,
        PeekQueueRequest {
            queue: "large".into(),
            limit: 1,
        }
        .encode_to_vec(),
    );
    let unread = (0..700).map(|_| {
        call(
            channel.clone(),
            "/latchq.v1.QueueService/PeekQueue",
            framed(&peek).into(),
        )
    });
    let _unread = soon(join_all(unread)).await;
    assert_serves_within_the_cap(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn five_thousand_idle_connections_shut_nobody_out() {
    let mut cluster = Cluster::plan(1);
    cluster.wrap(0, r#"ulimit -S -n 1024; exec "$@""#);
    let (cluster, (_, most_files)) = (cluster.started().await, getrlimit(Resource::RLIMIT_NOFILE).unwrap());
    setrlimit(Resource::RLIMIT_NOFILE, most_files.min(16_384), most_files).unwrap();
    for opening in [&PREFACE[..1], PREFACE] {
        let mut idle = Vec::new();
        for _ in 0..5000 {
            idle.push_mut(TcpStream::connect(cluster.nodes[0].address).await.unwrap())
                .write_all(opening)
                .await
                .unwrap();
        }
        assert_serves_within_the_cap(&cluster).await;
        // The node hangs up on them by itself.
        soon(tokio::io::copy(&mut idle[0], &mut tokio::io::sink())).await.ok();
    }
}
