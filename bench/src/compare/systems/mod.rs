//! What the workloads need of a system: three nodes on loopback, with queues that have a replica on each.

mod latchq;
mod nats;
mod nats_publishers;
mod nats_servers;
mod rabbitmq;
mod rabbitmq_servers;
mod server;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use anyhow::Result;
use async_trait::async_trait;
use futures::FutureExt;
use nix::sys::signal::Signal;

pub use self::latchq::Latchq;
pub use self::nats::Nats;
pub use self::rabbitmq::RabbitMq;
use super::bodies::{Bodies, Tally};

const NODES: usize = 3;

/// A system with its settings: one column of the table.
#[derive(Clone, Copy, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Contender {
    Latchq,
    /// Work-queue retention; confirms without an fsync
    Nats,
    /// Work-queue retention, with `sync_interval: always`
    NatsFsync,
    /// Limits retention, which keeps acknowledged messages; confirms without an fsync
    NatsLimits,
    /// A quorum queue
    Rabbitmq,
}

impl Contender {
    pub fn is_peer(self) -> bool {
        self != Contender::Latchq
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Contender::Latchq => "latchq",
            Contender::Nats => "NATS default",
            Contender::NatsFsync => "NATS fsync",
            Contender::NatsLimits => "NATS limits",
            Contender::Rabbitmq => "RabbitMQ",
        })
    }
}

pub struct Queue {
    pub name: String,
    /// The index of the node that led it when it was made.
    pub leader: usize,
}

#[derive(Clone, Copy)]
pub enum Publishing {
    /// Through the queue's leader.
    Plain,
    /// The same, with the system's batch publishing.
    Batched { window: u64 },
    /// Through a node that will outlive the leader.
    ThroughFollower,
}

impl Publishing {
    fn node(self, queue: &Queue) -> usize {
        if matches!(self, Publishing::ThroughFollower) {
            (queue.leader + 1) % NODES
        } else {
            queue.leader
        }
    }
}

#[async_trait]
pub trait System: Send + Sync {
    /// Returns the index of the node that leads the new queue.
    async fn create_queue(&mut self, name: &str) -> Result<usize>;

    /// Stops the queue's consumer too.
    async fn delete_queue(&mut self, queue: &Queue) -> Result<()>;

    /// A publisher with a connection of its own.
    async fn publisher(&self, queue: &Queue, publishing: Publishing) -> Result<Box<dyn Publisher>>;

    /// Starts a consumer, with a connection of its own, that records and acknowledges each message by itself.
    async fn consume(&mut self, queue: &Queue, prefetch: u16, tally: Arc<Tally>) -> Result<()>;

    /// Waits until the cluster has the acknowledgements of the queue's `count` messages, which have all arrived.
    async fn acknowledged(&self, queue: &Queue, count: u64) -> Result<()>;

    /// What its client libraries take to connect to this node.
    fn address(&self, node: usize) -> String;

    fn nodes(&mut self) -> &mut dyn Nodes;

    /// Waits until every node serves.
    async fn healthy(&mut self) -> Result<()>;

    fn graceful_stop(&self) -> Signal {
        Signal::SIGTERM
    }

    /// Whether it has a protocol for batches beside the one for single messages.
    fn has_batch_publishing(&self) -> bool {
        false
    }

    /// Whether its client sees a publish through a failover by itself.
    fn retries_publishes(&self) -> bool {
        false
    }
}

/// A cluster's processes.
#[async_trait]
pub trait Nodes: Send + Sync {
    /// By the nodes' index.
    fn process_ids(&self) -> Vec<u32>;

    /// Ends a node if it still runs, and starts it again.
    async fn restart(&mut self, node: usize) -> Result<()>;
}

/// Each method covers a run of messages, so that the trait itself costs nothing for each.
#[async_trait]
pub trait Publisher: Send {
    /// Publishes `count` messages, with one call to the client library for each, and waits for no confirmation.
    async fn send(&mut self, bodies: &mut Bodies, count: u64) -> Result<()>;

    /// How many more messages are confirmed: at least one.
    fn poll_confirmed(&mut self, context: &mut Context<'_>) -> Poll<Result<u64>>;

    /// Says that no more messages follow, so that those of a last, short batch are confirmed.
    async fn end_batch(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether the connection is lost for good.
    fn is_closed(&self) -> bool {
        false
    }
}

/// [`Publisher::poll_confirmed`], for a client that gives a future for each message.
fn poll_in_order<F, T, E>(unconfirmed: &mut VecDeque<F>, context: &mut Context<'_>) -> Poll<Result<u64>>
where
    F: Future<Output = Result<T, E>> + Unpin,
    E: Into<anyhow::Error>,
{
    let mut count = 0;
    while let Some(Poll::Ready(result)) = unconfirmed.front_mut().map(|oldest| oldest.poll_unpin(context)) {
        unconfirmed.pop_front();
        if let Err(error) = result {
            return Poll::Ready(Err(error.into()));
        }
        count += 1;
    }
    ready_if_any(count)
}

fn ready_if_any(confirmed: u64) -> Poll<Result<u64>> {
    if confirmed == 0 {
        Poll::Pending
    } else {
        Poll::Ready(Ok(confirmed))
    }
}
