//! NATS JetStream: a stream with three replicas on file storage, and a durable pull consumer.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::stream::{self, ClusterInfo, RetentionPolicy, StorageType};
use async_nats::{Client, ConnectOptions, jetstream};
use async_trait::async_trait;
use futures::StreamExt;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::nats_publishers::{BatchPublisher, PlainPublisher};
use super::nats_servers::{NatsServers, node_name};
use super::server::Waiting;
use super::{Contender, NODES, Nodes, Publisher, Publishing, Queue, System};
use crate::compare::bodies::Tally;

const CONSUMER: &str = "worker";
/// Far above what is pulled at once, so that acknowledgements on their way never hold deliveries back.
const MAX_ACK_PENDING: i64 = 50_000;

pub struct Nats {
    /// With its task, which ends when the set is dropped.
    consumer: Option<(PullConsumer, JoinSet<()>)>,
    retention: RetentionPolicy,
    servers: NatsServers,
}

impl Nats {
    pub async fn start(program: &Path, contender: Contender) -> Result<Nats> {
        let retention = if contender == Contender::NatsLimits {
            RetentionPolicy::Limits
        } else {
            RetentionPolicy::WorkQueue
        };
        let servers = NatsServers::start(program, contender == Contender::NatsFsync).await?;
        Ok(Nats {
            consumer: None,
            retention,
            servers,
        })
    }

    async fn connect(&self, node: usize) -> Result<Client> {
        let address = self.servers.address(node);
        Ok(ConnectOptions::new()
            .skip_subject_validation(true)
            .connect(address)
            .await?)
    }
}

fn leader_of(cluster: Option<&ClusterInfo>) -> Option<usize> {
    let leader = cluster?.leader.as_ref()?;
    (0..NODES).find(|&node| node_name(node) == *leader)
}

#[async_trait]
impl System for Nats {
    async fn create_queue(&mut self, name: &str) -> Result<usize> {
        let context = jetstream::new(self.connect(0).await?);
        let config = stream::Config {
            name: name.to_owned(),
            subjects: vec![name.to_owned()],
            retention: self.retention,
            storage: StorageType::File,
            num_replicas: NODES,
            allow_batch_publish: true,
            ..Default::default()
        };
        // For a moment after a node returns, the cluster has too few peers to place a stream on.
        let waiting = Waiting::until("the stream has a leader");
        loop {
            match context.create_stream(config.clone()).await {
                Ok(stream) => {
                    if let Some(leader) = leader_of(stream.cached_info().cluster.as_ref()) {
                        return Ok(leader);
                    }
                }
                Err(error) => eprintln!("NATS did not make the stream yet: {error}"),
            }
            sleep(Duration::from_millis(250)).await;
            waiting.pause().await?;
        }
    }

    async fn delete_queue(&mut self, queue: &Queue) -> Result<()> {
        self.consumer = None;
        let context = jetstream::new(self.connect(Publishing::ThroughFollower.node(queue)).await?);
        context.delete_stream(queue.name.clone()).await?;
        Ok(())
    }

    async fn publisher(&self, queue: &Queue, publishing: Publishing) -> Result<Box<dyn Publisher>> {
        let client = self.connect(publishing.node(queue)).await?;
        let publisher: Box<dyn Publisher> = match publishing {
            Publishing::Batched { window } => Box::new(BatchPublisher::open(client, &queue.name, window).await?),
            _ => Box::new(PlainPublisher::open(client, &queue.name).await?),
        };
        Ok(publisher)
    }

    async fn consume(&mut self, queue: &Queue, prefetch: u16, tally: Arc<Tally>) -> Result<()> {
        let context = jetstream::new(self.connect(queue.leader).await?);
        let config = pull::Config {
            durable_name: Some(CONSUMER.to_owned()),
            ack_policy: AckPolicy::Explicit,
            max_ack_pending: MAX_ACK_PENDING,
            ..Default::default()
        };
        let stream = context.get_stream(queue.name.clone()).await?;
        let consumer: PullConsumer = stream.create_consumer(config).await?;
        move_leader(&context, &consumer, queue).await?;
        let messages = consumer
            .stream()
            .max_messages_per_batch(usize::from(prefetch))
            .messages()
            .await?;
        let mut task = JoinSet::new();
        task.spawn(handle_all(messages, tally));
        self.consumer = Some((consumer, task));
        Ok(())
    }

    async fn acknowledged(&self, _queue: &Queue, _count: u64) -> Result<()> {
        let (consumer, _) = self.consumer.as_ref().context("there is no consumer")?;
        while consumer.get_info().await?.num_ack_pending > 0 {
            sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    }

    fn address(&self, node: usize) -> String {
        self.servers.address(node)
    }

    fn nodes(&mut self) -> &mut dyn Nodes {
        &mut self.servers.nodes
    }

    async fn healthy(&mut self) -> Result<()> {
        self.servers.healthy().await
    }

    /// Lame duck mode.
    fn graceful_stop(&self) -> Signal {
        Signal::SIGUSR2
    }

    fn has_batch_publishing(&self) -> bool {
        true
    }
}

/// A consumer elects a leader of its own. Beside the stream's, it hears of a message soonest.
async fn move_leader(context: &jetstream::Context, consumer: &PullConsumer, queue: &Queue) -> Result<()> {
    let waiting = Waiting::until("the stream's leader leads the consumer");
    loop {
        // A question that comes during the election may get no answer.
        if let Ok(Ok(info)) = timeout(Duration::from_millis(500), consumer.get_info()).await {
            match leader_of(info.cluster.as_ref()) {
                Some(leader) if leader == queue.leader => return Ok(()),
                Some(_) => {
                    let subject = format!("CONSUMER.LEADER.STEPDOWN.{}.{CONSUMER}", queue.name);
                    let request = json!({ "placement": { "preferred": node_name(queue.leader) } });
                    let _: Value = context.request(subject, &request).await?;
                }
                None => {}
            }
        }
        waiting.pause().await?;
    }
}

async fn handle_all(mut messages: pull::Stream, tally: Arc<Tally>) {
    while let Some(message) = messages.next().await {
        match message {
            Ok(message) => {
                tally.record(&message.payload);
                if let Err(error) = message.ack().await {
                    eprintln!("NATS did not take an acknowledgement: {error}");
                }
            }
            Err(error) => eprintln!("the NATS consumer met an error: {error}"),
        }
    }
}
