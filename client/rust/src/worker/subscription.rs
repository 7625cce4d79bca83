//! What a handler consumes.

use std::time::Duration;

use latchq_limits as limits;
use latchq_proto::v1;

/// What a handler consumes, and its share of the pool. A queue's name converts into one.
///
/// ```
/// use latchq_client::{Delivery, Subscription, Target};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let node = latchq_node::Node::throwaway().await?;
/// # let client = node.client();
/// let orders = Subscription::new("orders").consumer("billing").latch("app-ready");
/// let bill = async |order: Delivery| println!("billing order {}", order.id);
/// let worker = client.worker().handle(orders, bill).stop_after(1).start().await?;
///
/// // The latch was born closed, so the order waits.
/// client.publish("orders", "2 lamps").await?;
/// assert_eq!(client.queue("orders").await?.ready, 1);
///
/// client.open_latch(Target::latch("app-ready")).await?;
/// worker.stopped().await?;
/// assert_eq!(client.queue("orders").await?.done, 1);
/// # Ok(node.stop().await?) }
/// ```
#[derive(Clone, Debug)]
pub struct Subscription {
    pub(super) wire: v1::Subscription,
    pub(super) min: u32,
    pub(super) max: Option<u32>,
    pub(super) timeout: Option<Duration>,
}

impl Subscription {
    /// A subscription to a queue, which is made if need be.
    pub fn new(queue: impl Into<String>) -> Subscription {
        Subscription {
            wire: v1::Subscription {
                queue: queue.into(),
                ..Default::default()
            },
            min: 0,
            max: None,
            timeout: None,
        }
    }

    /// Names this kind of handler, so that it can be paused and tuned alone. The default is the queue's name.
    pub fn consumer(mut self, name: impl Into<String>) -> Subscription {
        self.wire.consumer = name.into();
        self
    }

    /// Gets nothing while this named latch is closed. A latch that does not exist is made, closed.
    pub fn latch(mut self, name: impl Into<String>) -> Subscription {
        self.wire.latches.push(name.into());
        self
    }

    /// Keeps this many instances, which other handlers cannot take. The default is 0.
    pub fn min(self, min: u32) -> Subscription {
        Subscription { min, ..self }
    }

    /// Runs at most this many at once. 1 runs in queue order. The default is the pool's `max`.
    pub fn max(self, max: u32) -> Subscription {
        Subscription { max: Some(max), ..self }
    }

    /// Stops a handler that runs longer, and counts that as a failed attempt. By default there is no timeout.
    pub fn timeout(self, timeout: Duration) -> Subscription {
        Subscription {
            timeout: Some(timeout),
            ..self
        }
    }

    /// Says which rule or limit the subscription breaks, if any.
    pub fn check(&self) -> Result<(), String> {
        self.wire.check()?;
        if self.timeout.is_some_and(|timeout| timeout.is_zero()) {
            return Err("the timeout is zero; leave it out for no timeout".to_owned());
        }
        limits::check_pool(self.min, self.max.unwrap_or(limits::MAX_POOL_SIZE))
    }
}

impl<S: AsRef<str> + ?Sized> From<&S> for Subscription {
    fn from(queue: &S) -> Subscription {
        Subscription::new(queue.as_ref())
    }
}
