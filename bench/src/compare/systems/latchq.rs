//! latchq with default settings, through the public API for single messages.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use latchq::LocalCluster;
use latchq_client::api::QueueSettings;
use latchq_client::{Client, Confirmation, Delivery, Destination, Message, Subscription, Worker};
use nix::sys::signal::Signal;

use super::{Nodes, Publisher, Publishing, Queue, System, poll_in_order};
use crate::compare::bodies::{Bodies, Tally};
use crate::rig::{Rig, addresses_from, client_from};

pub struct Latchq {
    worker: Option<Worker>,
    rig: Rig,
}

impl Latchq {
    pub async fn start() -> Result<Latchq> {
        Ok(Latchq {
            worker: None,
            rig: Rig::start().await?,
        })
    }
}

#[async_trait]
impl System for Latchq {
    async fn create_queue(&mut self, name: &str) -> Result<usize> {
        self.rig.client.set_queue(name, QueueSettings::default()).await?;
        self.rig.cluster.leader().await
    }

    async fn delete_queue(&mut self, queue: &Queue) -> Result<()> {
        if let Some(worker) = self.worker.take() {
            worker.stop().await?;
        }
        let deletion = self.rig.client.delete_queue(&queue.name).await?;
        deletion.finish(drop::<u64>).await?;
        Ok(())
    }

    async fn publisher(&self, queue: &Queue, publishing: Publishing) -> Result<Box<dyn Publisher>> {
        let client = client_from(&self.rig.cluster, publishing.node(queue))?;
        // It connects on first use, and the peers' clients are connected before a run begins.
        client.queue(&queue.name).await?;
        let publisher: Box<dyn Publisher> = Box::new(LatchqPublisher {
            client,
            queue: queue.name.clone(),
            unconfirmed: VecDeque::new(),
        });
        Ok(publisher)
    }

    async fn consume(&mut self, queue: &Queue, _prefetch: u16, tally: Arc<Tally>) -> Result<()> {
        let handle = move |delivery: Delivery| {
            tally.record(&delivery.body);
            std::future::ready(())
        };
        let worker = client_from(&self.rig.cluster, queue.leader)?
            .worker()
            .handle(Subscription::new(queue.name.clone()), handle);
        self.worker = Some(worker.start().await?);
        Ok(())
    }

    async fn acknowledged(&self, queue: &Queue, count: u64) -> Result<()> {
        loop {
            let done = self.rig.client.queue(&queue.name).await?.done;
            ensure!(done <= count, "{done} messages are done, and {count} were published");
            if done == count {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    fn address(&self, node: usize) -> String {
        addresses_from(&self.rig.cluster, node)
    }

    fn nodes(&mut self) -> &mut dyn Nodes {
        &mut self.rig.cluster
    }

    async fn healthy(&mut self) -> Result<()> {
        self.rig.cluster.start().await
    }

    fn retries_publishes(&self) -> bool {
        true
    }
}

#[async_trait]
impl Nodes for LocalCluster {
    fn process_ids(&self) -> Vec<u32> {
        self.nodes.iter().filter_map(|node| node.process_id()).collect()
    }

    async fn restart(&mut self, node: usize) -> Result<()> {
        let node = &mut self.nodes[node];
        node.end(Signal::SIGKILL).await?;
        node.start()
    }
}

struct LatchqPublisher {
    client: Client,
    queue: String,
    unconfirmed: VecDeque<Confirmation>,
}

#[async_trait]
impl Publisher for LatchqPublisher {
    async fn send(&mut self, bodies: &mut Bodies, count: u64) -> Result<()> {
        for _ in 0..count {
            let confirmation = self
                .client
                .send(Destination::Queue(&self.queue), Message::new(bodies.make()))
                .await?;
            self.unconfirmed.push_back(confirmation);
        }
        Ok(())
    }

    fn poll_confirmed(&mut self, context: &mut Context<'_>) -> Poll<Result<u64>> {
        poll_in_order(&mut self.unconfirmed, context)
    }
}
