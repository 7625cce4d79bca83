//! RabbitMQ: a quorum queue, over AMQP 0-9-1.
//!
//! lapin queues a frame when its future is first polled, and ends the future when another thread has written it.
//! Waiting for that would put a thread switch and a write between any two messages, so nothing here waits for it.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use lapin::options::{
    BasicAckOptions, BasicConsumeOptions, BasicPublishOptions, BasicQosOptions, ConfirmSelectOptions,
    QueueDeclareOptions, QueueDeleteOptions,
};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, Consumer};
use tokio::task::JoinSet;

use super::rabbitmq_servers::RabbitMqServers;
use super::{NODES, Nodes, Publisher, Publishing, Queue, System, poll_in_order};
use crate::compare::bodies::{Bodies, Tally};

/// Queues are declared on this node, and so led by it.
const LEADER: usize = 0;
const PERSISTENT: u8 = 2;

pub struct RabbitMq {
    /// With its task, which ends when the set is dropped.
    consumer: Option<(Arc<Link>, JoinSet<()>)>,
    servers: RabbitMqServers,
}

/// A connection with one channel. Dropping it closes both.
struct Link {
    channel: Channel,
    _connection: Connection,
}

impl RabbitMq {
    pub async fn start(prefix: &Path) -> Result<RabbitMq> {
        Ok(RabbitMq {
            consumer: None,
            servers: RabbitMqServers::start(prefix).await?,
        })
    }

    async fn connect(&self, node: usize) -> Result<Arc<Link>> {
        let uri = self.servers.uri(node);
        let connection = Connection::connect(&uri, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        Ok(Arc::new(Link {
            channel,
            _connection: connection,
        }))
    }
}

#[async_trait]
impl System for RabbitMq {
    async fn create_queue(&mut self, name: &str) -> Result<usize> {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        arguments.insert("x-quorum-initial-group-size".into(), AMQPValue::LongInt(NODES as i32));
        let link = self.connect(LEADER).await?;
        link.channel
            .queue_declare(name.into(), QueueDeclareOptions::durable(), arguments)
            .await?;
        Ok(LEADER)
    }

    async fn delete_queue(&mut self, queue: &Queue) -> Result<()> {
        self.consumer = None;
        let link = self.connect(Publishing::ThroughFollower.node(queue)).await?;
        link.channel
            .queue_delete(queue.name.as_str().into(), QueueDeleteOptions::default())
            .await?;
        Ok(())
    }

    async fn publisher(&self, queue: &Queue, publishing: Publishing) -> Result<Box<dyn Publisher>> {
        let link = self.connect(publishing.node(queue)).await?;
        link.channel.confirm_select(ConfirmSelectOptions::default()).await?;
        let publisher: Box<dyn Publisher> = Box::new(RabbitMqPublisher {
            link,
            queue: queue.name.as_str().into(),
            unconfirmed: VecDeque::new(),
        });
        Ok(publisher)
    }

    async fn consume(&mut self, queue: &Queue, prefetch: u16, tally: Arc<Tally>) -> Result<()> {
        let link = self.connect(queue.leader).await?;
        link.channel.basic_qos(prefetch, BasicQosOptions::default()).await?;
        let name = ShortString::from(queue.name.as_str());
        let options = BasicConsumeOptions::default();
        let deliveries = link
            .channel
            .basic_consume(name, "worker".into(), options, FieldTable::default())
            .await?;
        let mut task = JoinSet::new();
        task.spawn(handle_all(link.clone(), deliveries, tally));
        self.consumer = Some((link, task));
        Ok(())
    }

    /// AMQP does not confirm an acknowledgement. The nearest thing is the queue's answer to a question that follows
    /// the acknowledgements on their channel.
    async fn acknowledged(&self, queue: &Queue, _count: u64) -> Result<()> {
        let (link, _) = self.consumer.as_ref().context("there is no consumer")?;
        loop {
            let name = ShortString::from(queue.name.as_str());
            let options = QueueDeclareOptions::durable().passive();
            if link
                .channel
                .queue_declare(name, options, FieldTable::default())
                .await?
                .message_count()
                == 0
            {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    fn address(&self, node: usize) -> String {
        self.servers.uri(node)
    }

    fn nodes(&mut self) -> &mut dyn Nodes {
        &mut self.servers.nodes
    }

    async fn healthy(&mut self) -> Result<()> {
        self.servers.healthy().await
    }
}

async fn handle_all(link: Arc<Link>, mut deliveries: Consumer, tally: Arc<Tally>) {
    while let Some(delivery) = deliveries.next().await {
        let handled = delivery.and_then(|delivery| {
            tally.record(&delivery.data);
            link.channel
                .basic_ack(delivery.delivery_tag, BasicAckOptions::default())
                .now_or_never()
                .unwrap_or(Ok(()))
        });
        if let Err(error) = handled {
            eprintln!("the RabbitMQ consumer met an error: {error}");
            return;
        }
    }
}

struct RabbitMqPublisher {
    unconfirmed: VecDeque<BoxFuture<'static, Result<()>>>,
    link: Arc<Link>,
    queue: ShortString,
}

async fn publish(link: Arc<Link>, queue: ShortString, body: Bytes) -> Result<()> {
    let options = BasicPublishOptions::default();
    let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
    let confirmation = link
        .channel
        .basic_publish(ShortString::default(), queue, options, &body, properties)
        .await?;
    ensure!(confirmation.await?.is_ack(), "RabbitMQ refused a message");
    Ok(())
}

#[async_trait]
impl Publisher for RabbitMqPublisher {
    async fn send(&mut self, bodies: &mut Bodies, count: u64) -> Result<()> {
        for _ in 0..count {
            let mut publishing = publish(self.link.clone(), self.queue.clone(), bodies.make()).boxed();
            if let Some(result) = (&mut publishing).now_or_never() {
                publishing = std::future::ready(result).boxed();
            }
            self.unconfirmed.push_back(publishing);
        }
        Ok(())
    }

    fn poll_confirmed(&mut self, context: &mut Context<'_>) -> Poll<Result<u64>> {
        poll_in_order(&mut self.unconfirmed, context)
    }

    fn is_closed(&self) -> bool {
        !self.link.channel.status().connected()
    }
}
