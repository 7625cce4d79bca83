//! The unary calls, as a program with no client library makes them. Each caller has its own connection to the leader.

use std::time::Instant;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use latchq_proto::v1::publish_service_client::PublishServiceClient;
use latchq_proto::v1::work_service_client::WorkServiceClient;
use latchq_proto::v1::{Message, Outcome, Part, PublishRequest, ReceiveRequest, SettleRequest, Subscription, part};
use tonic::transport::{Channel, Endpoint};

use super::callers::{Caller, keep_calling, random_body};
use super::consumers::Consumers;
use crate::rig::{QUEUE, Rig, per_second, row};

/// Long enough that an empty answer means an empty queue.
const RECEIVE_WAIT_MS: u64 = 100;

async fn connect(rig: &Rig) -> Result<Channel> {
    let endpoint = Endpoint::from_shared(format!("http://{}", rig.cluster.nodes[rig.client_node].address))?;
    Ok(endpoint.connect().await?)
}

struct Publisher(PublishServiceClient<Channel>);

#[async_trait]
impl Caller for Publisher {
    async fn call(&mut self) -> Result<u64> {
        let part = Part {
            destination: Some(part::Destination::Queue(QUEUE.to_owned())),
            messages: vec![Message {
                body: random_body(),
                ..Default::default()
            }],
        };
        self.0.publish(PublishRequest { part: Some(part) }).await?;
        Ok(1)
    }
}

pub async fn publish() -> Result<()> {
    for callers in [1, 64] {
        let rig = Rig::start().await?;
        let consumers = Consumers::one(&rig).await?;
        let mut publishers = Vec::new();
        for _ in 0..callers {
            let channel = connect(&rig).await?;
            publishers.push(Publisher(PublishServiceClient::new(channel)));
        }
        let started = Instant::now();
        let published = keep_calling(publishers).await?;
        let finished = consumers.finish(&rig, published).await?;
        row(
            format_args!("Unary `Publish`: {callers} calling"),
            per_second(published as f64 / (finished - started).as_secs_f64()),
        );
    }
    Ok(())
}

struct Receiver {
    service: WorkServiceClient<Channel>,
    max_messages: u32,
}

#[async_trait]
impl Caller for Receiver {
    async fn call(&mut self) -> Result<u64> {
        let receive = ReceiveRequest {
            subscription: Some(Subscription {
                queue: QUEUE.to_owned(),
                ..Default::default()
            }),
            max_messages: self.max_messages,
            wait_ms: RECEIVE_WAIT_MS,
            ..Default::default()
        };
        let messages = self.service.receive(receive).await?.into_inner().messages;
        let receipts: Vec<String> = messages.into_iter().map(|message| message.receipt).collect();
        let received = receipts.len() as u64;
        if received > 0 {
            let settle = SettleRequest {
                receipts,
                outcome: Outcome::Done.into(),
                ..Default::default()
            };
            let settled = self.service.settle(settle).await?.into_inner().settled;
            ensure!(settled, "a receipt was no longer live");
        }
        Ok(received)
    }
}

pub async fn receive() -> Result<()> {
    for (callers, max_messages, backlog) in [(1, 1, 50_000), (64, 1, 400_000), (4, 100, 1_500_000)] {
        let rig = Rig::start().await?;
        rig.fill(QUEUE, backlog, |_, message| message).await?;
        let mut receivers = Vec::new();
        for _ in 0..callers {
            let channel = connect(&rig).await?;
            receivers.push(Receiver {
                service: WorkServiceClient::new(channel),
                max_messages,
            });
        }
        let started = Instant::now();
        let received = keep_calling(receivers).await?;
        let rate = received as f64 / started.elapsed().as_secs_f64();

        // A worker takes what is left, so that the whole backlog is accounted for.
        let consumers = Consumers::one(&rig).await?;
        consumers.add_handled(received);
        consumers.finish(&rig, backlog).await?;
        row(
            format_args!("Unary `Receive` and `Settle`: {callers} calling, {max_messages} a call"),
            per_second(rate),
        );
    }
    Ok(())
}
