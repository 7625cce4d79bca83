//! The Rust client of latchq: publish, consume in a bounded pool, pause and resume.
//!
//! ```
//! use latchq_client::{Client, Delivery, Target};
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! # let node = latchq_node::Node::throwaway().await?;
//! # let address = node.address().to_string();
//! let client = Client::new(&address)?; // Such as "127.0.0.1:7400".
//! let bill = async |order: Delivery| println!("billing {:?}", order.body);
//! let worker = client.worker().max(16).handle("orders", bill).stop_after(1).start().await?;
//!
//! // Once this returns, no handler of `orders` runs anywhere. Publishing goes on.
//! client.pause([Target::queue("orders")]).reason("schema change").await?;
//! client.publish("orders", "2 lamps").await?;
//! assert_eq!(client.queue("orders").await?.ready, 1);
//!
//! client.resume([Target::queue("orders")], &[]).await?;
//! worker.stopped().await?;
//! assert_eq!(client.queue("orders").await?.done, 1);
//! # Ok(node.stop().await?) }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Connect | [`Client`], [`Access`] |
//! | Publish | [`Client::publish`], [`Client::send`], [`Message`], [`Client::subscribe`] |
//! | Consume | [`WorkerBuilder`], [`Subscription`], [`Outcome`], [`Handler`] |
//! | Pause and resume | [`Pause`], [`Pause::run`], [`Client::resume`] |
//! | Hold back a deployment | [`Subscription::latch`], [`Client::create_latch`], [`LatchWatch`] |
//! | Operate | [`Client::set_queue`], [`Client::redrive`], [`Client::set_pool`], [`Client::backup`] |
//!
//! # Failures and cancellation
//!
//! Any node serves any call. When one fails, the client tries the next address, until its timeout. Every retry is
//! safe: publishes carry a sequence number and other changes a request id, so each takes effect once.
//!
//! Dropping a call's future stops the waiting and undoes nothing: the change may still happen.

#![warn(missing_docs)]

mod access;
mod client;
mod connection;
mod error;
mod latches;
mod message;
mod nodes;
mod pause;
mod pools;
mod producer;
mod queues;
mod worker;

pub use access::Access;
/// For implementing [`Handler`] and [`Instance`].
pub use async_trait::async_trait;
pub use client::Client;
pub use error::{Error, Outage, OutageKind};
pub use latches::LatchWatch;
pub use latchq_proto::v1::Target;
/// The API's own types, which calls take and return as they are.
pub use latchq_proto::{Word, millis, v1 as api};
pub use message::{Destination, Message};
pub use pause::{Held, Pause};
pub use producer::{Confirmation, Receipt};
pub use queues::Job;
pub use worker::{Delivery, Handler, Instance, Outcome, Subscription, Worker, WorkerBuilder};

/// Parts of a worker, for latchq's own simulation and Python package. They may change in any release.
#[doc(hidden)]
pub mod internals {
    pub use crate::worker::ids::{Epoch, MessageId, Token};
    pub use crate::worker::instance_handle::{ExternalHandler, InstanceHandle};
    pub use crate::worker::pool::{Action, InstanceId, Lane, Limits, PendingDelivery, Pool, Step};
    pub use crate::worker::protocol::Protocol;
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Guide;
