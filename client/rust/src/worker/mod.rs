//! Consuming. A worker is one registration with the cluster, and one bounded pool of handler instances.
//!
//! | Module | Its job |
//! |---|---|
//! | `builder`, `subscription`, `handler` | The public API. |
//! | `ids` | The types of tokens, message ids and epochs. |
//! | `pool` | Decides which instance runs which message. It does no I/O and reads no clock. |
//! | `protocol` | Decides what to tell the cluster. It does no I/O and reads no clock either. |
//! | `context` | Holds those two under one lock, and carries out the pool's decisions. |
//! | `driver` | The task that keeps the worker attached to a node. |
//! | `instance` | The task that runs one handler instance. |
//! | `functions`, `instance_handle` | Make handlers of Rust functions, and of threads or other event loops. |

mod builder;
mod context;
mod cpu;
mod driver;
mod functions;
mod handler;
pub(crate) mod ids;
mod inline_task;
mod instance;
pub(crate) mod instance_handle;
#[allow(missing_docs, reason = "only `internals` shows it")]
pub(crate) mod pool;
mod prefetch;
#[allow(missing_docs, reason = "only `internals` shows it")]
pub(crate) mod protocol;
mod subscription;
mod trace;

pub use builder::WorkerBuilder;
use futures::future::{self, BoxFuture};
pub use handler::{Delivery, Handler, Instance, Outcome};
pub use subscription::Subscription;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Error;

/// How the worker's first registration with the cluster stands.
#[derive(Clone)]
enum Registration {
    Pending,
    /// The first error. The worker goes on trying.
    Failed(Error),
    Done,
}

/// A running worker. Dropping it begins a graceful stop, without waiting for its end.
///
/// ```
/// use std::time::Duration;
///
/// use latchq_client::Delivery;
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let node = latchq_node::Node::throwaway().await?;
/// # let client = node.client();
/// let (started, mut starts) = tokio::sync::mpsc::unbounded_channel();
/// let never_ends = move |order: Delivery| {
///     let _ = started.send(order.id);
///     std::future::pending::<()>()
/// };
/// let worker = client.worker().grace(Duration::from_millis(50)).handle("orders", never_ends).start().await?;
/// client.publish("orders", "2 lamps").await?;
/// starts.recv().await;
///
/// // The handler outlasts the grace, so its message goes back with no attempt spent.
/// worker.stop().await?;
/// assert_eq!(client.peek("orders", 1).await?[0].attempts, 0);
/// # Ok(node.stop().await?) }
/// ```
#[must_use = "a worker stops when it is dropped"]
pub struct Worker {
    /// Begins a graceful stop.
    stop: CancellationToken,
    /// Ends the grace early.
    hurry: CancellationToken,
    _stop_on_drop: DropGuard,
    registration: watch::Receiver<Registration>,
    /// The driver's result, which any number of callers may wait for.
    ended: future::Shared<BoxFuture<'static, Result<(), Error>>>,
}

impl Worker {
    /// Takes no more work, gives back what has not started, and lets running handlers finish within the grace. It
    /// then ends the rest and gives their messages back with no attempt spent. The stop goes on if this is dropped.
    pub async fn stop(&self) -> Result<(), Error> {
        self.stop.cancel();
        self.stopped().await
    }

    /// Like [`Worker::stop`], with no grace.
    pub async fn stop_now(&self) -> Result<(), Error> {
        self.hurry.cancel();
        self.stop().await
    }

    /// Waits until the cluster has registered the worker, or the worker has stopped.
    pub async fn registered(&self) {
        let mut registration = self.registration.clone();
        // An error means that the worker has stopped.
        let _ = registration.wait_for(|state| matches!(state, Registration::Done)).await;
    }

    /// Waits until the worker has stopped: when told to, or because the cluster refuses it.
    pub async fn stopped(&self) -> Result<(), Error> {
        self.ended.clone().await
    }
}
