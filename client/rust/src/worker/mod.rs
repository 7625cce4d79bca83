//! Consuming. A worker is one registration with the cluster, and one bounded pool of handler instances.
//!
//! `pool` decides which instance runs what, and `protocol` what to tell the cluster. Neither does I/O or reads a
//! clock. `instance` runs one handler instance as a task, and `driver` keeps the worker attached to a node.

mod cpu;
pub(crate) mod desk;
mod driver;
mod functions;
mod handler;
mod instance;
#[allow(missing_docs, reason = "only `internals` shows it")]
pub(crate) mod pool;
mod prefetch;
#[allow(missing_docs, reason = "only `internals` shows it")]
pub(crate) mod protocol;
mod stepper;
mod trace;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
pub use handler::{Delivery, Handler, Instance, Outcome};
use latchq_limits as limits;
use latchq_proto::v1;
use pool::Limits;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Client, Error};

impl Client {
    /// Prepares a worker. Give it handlers, then start it.
    pub fn worker(&self) -> WorkerBuilder {
        let name = format!(
            "{}-{}",
            limits::to_name(&whoami::hostname().unwrap_or_default()),
            std::process::id()
        );
        WorkerBuilder {
            client: self.clone(),
            name,
            limits: Limits {
                min: 0,
                max: WorkerBuilder::DEFAULT_MAX,
                idle_timeout: Duration::from_secs(600),
            },
            lease: Duration::from_secs(10),
            grace: Duration::from_secs(30),
            stop_after: None,
            handlers: Vec::new(),
            checked_handlers: 0,
        }
    }
}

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
    wire: v1::Subscription,
    min: u32,
    max: Option<u32>,
    timeout: Option<Duration>,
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

/// A worker that is yet to start.
///
/// ```
/// use latchq_client::{Delivery, Subscription};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let node = latchq_node::Node::throwaway().await?;
/// # let client = node.client();
/// async fn bill(order: Delivery) {
///     println!("billing order {}", order.id);
/// }
///
/// async fn render(report: Delivery) {
///     println!("rendering report {}", report.id);
/// }
///
/// // Both handlers share 16 instances, of which reports take at most 2.
/// let pool = client.worker().name("shop").max(16);
/// let worker = pool.handle("orders", bill).handle(Subscription::new("reports").max(2), render).start().await?;
///
/// assert_eq!(client.queue("reports").await?.consumers[0].workers, ["shop"]);
/// worker.stop().await?;
/// # Ok(node.stop().await?) }
/// ```
#[must_use = "a worker does nothing until it is started"]
pub struct WorkerBuilder {
    client: Client,
    name: String,
    limits: Limits,
    lease: Duration,
    grace: Duration,
    stop_after: Option<u64>,
    handlers: Vec<(Subscription, Arc<dyn Handler>)>,
    checked_handlers: usize,
}

impl WorkerBuilder {
    /// A pool's `max` unless it is given one.
    pub const DEFAULT_MAX: u32 = 32;

    /// The name by which operators pause and tune it. The default is the host's name and the process id.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    /// How many instances to start at once and always keep. The default is 0.
    pub fn min(mut self, min: u32) -> Self {
        self.limits.min = min;
        self
    }

    /// How many instances there may be, across all handlers. The default is 32.
    pub fn max(mut self, max: u32) -> Self {
        self.limits.max = max;
        self
    }

    /// How long an instance may be idle before it is retired. The default is 10 minutes, and zero is for ever.
    pub fn idle_timeout(mut self, idle_timeout: Duration) -> Self {
        self.limits.idle_timeout = idle_timeout;
        self
    }

    /// How long the worker may be out of touch before it stops its handlers and its messages go to others. It is
    /// renewed while handlers run, so it need not cover them. The default is 10 s; the range is 1 s to 1 h.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// How long [`Worker::stop`] lets running handlers finish. The default is 30 s.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Stops the worker once it has started this many messages.
    pub fn stop_after(self, messages: u64) -> Self {
        Self {
            stop_after: Some(messages),
            ..self
        }
    }

    /// Handles messages with an async function. It may return `()`, an [`Outcome`], or a `Result` of either, whose
    /// error retries the message, as a panic does. To stop it, the worker drops its future.
    ///
    /// The future cannot borrow from the function. To share state, clone it into an `async move` block:
    ///
    /// ```
    /// use std::sync::Arc;
    /// use std::sync::atomic::{AtomicU64, Ordering};
    ///
    /// use latchq_client::Delivery;
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let node = latchq_node::Node::throwaway().await?;
    /// # let client = node.client();
    /// let total = Arc::new(AtomicU64::new(0));
    /// let shared = total.clone();
    /// let add = move |payment: Delivery| {
    ///     let total = shared.clone();
    ///     async move {
    ///         let cents: u64 = std::str::from_utf8(&payment.body)?.parse()?;
    ///         total.fetch_add(cents, Ordering::Relaxed);
    ///         anyhow::Ok(())
    ///     }
    /// };
    /// let worker = client.worker().handle("payments", add).stop_after(2).start().await?;
    ///
    /// client.publish("payments", "250").await?;
    /// client.publish("payments", "100").await?;
    /// worker.stopped().await?;
    /// assert_eq!(total.load(Ordering::Relaxed), 350);
    /// # Ok(node.stop().await?) }
    /// ```
    pub fn handle<F, R>(self, subscription: impl Into<Subscription>, function: F) -> Self
    where
        F: Fn(Delivery) -> R + Send + Sync + 'static,
        R: Future<Output: Into<Outcome>> + Send + 'static,
    {
        self.handle_with(subscription, functions::Async(Arc::new(function)))
    }

    /// Handles messages with a blocking function, on a thread for each instance. A thread cannot be stopped, so it
    /// keeps its slot and its message until it returns; a long one should check [`Delivery::should_stop`].
    ///
    /// ```
    /// use latchq_client::Delivery;
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let node = latchq_node::Node::throwaway().await?;
    /// # let client = node.client();
    /// # let dir = tempfile::tempdir()?;
    /// # let archive = dir.path();
    /// let into = archive.to_owned();
    /// let save = move |photo: Delivery| std::fs::write(into.join(photo.id.to_string()), &photo.body);
    /// let worker = client.worker().handle_blocking("photos", save).stop_after(1).start().await?;
    ///
    /// let photo = client.publish("photos", "pixels").await?;
    /// worker.stopped().await?;
    /// assert_eq!(std::fs::read_to_string(archive.join(photo.id.to_string()))?, "pixels");
    /// # Ok(node.stop().await?) }
    /// ```
    pub fn handle_blocking<F, R>(self, subscription: impl Into<Subscription>, function: F) -> Self
    where
        F: Fn(Delivery) -> R + Send + Sync + 'static,
        R: Into<Outcome>,
    {
        self.handle_with(
            subscription,
            functions::on_threads(move |delivery| function(delivery).into()),
        )
    }

    /// Handles messages with instances that have a state of their own, such as a connection or a process.
    pub fn handle_with(mut self, subscription: impl Into<Subscription>, handler: impl Handler) -> Self {
        self.handlers.push((subscription.into(), Arc::new(handler)));
        self
    }

    /// Checks the settings and the handlers without starting anything that lasts.
    pub async fn check(&mut self) -> Result<(), Error> {
        self.check_settings().map_err(Error::Invalid)?;
        for (subscription, handler) in &self.handlers[self.checked_handlers..] {
            let failed = |cause| {
                Error::Handler(format!(
                    "the handler for {} cannot start: {cause}",
                    subscription.wire.queue
                ))
            };
            handler.check().await.map_err(failed)?;
        }
        self.checked_handlers = self.handlers.len();
        Ok(())
    }

    fn check_settings(&self) -> Result<(), String> {
        limits::check_name("worker", &self.name)?;
        limits::check_pool(self.limits.min, self.limits.max)?;
        limits::check_lease(self.lease)?;
        limits::check_duration("idle timeout", self.limits.idle_timeout)?;
        limits::check_count("handlers", self.handlers.len(), limits::MAX_SUBSCRIPTIONS)?;
        if self.handlers.is_empty() {
            return Err("a worker needs a handler".to_owned());
        }
        if self.stop_after == Some(0) {
            return Err("a worker cannot stop after no messages".to_owned());
        }
        self.handlers
            .iter()
            .try_for_each(|(subscription, _)| subscription.check())
    }

    /// Starts the worker, and returns once the cluster has registered it. From then on it rides out any outage.
    pub async fn start(mut self) -> Result<Worker, Error> {
        self.check().await?;
        let worker = self.spawn_checked();
        let mut contact = worker.contact.clone();
        let first = contact
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|first| first.clone());
        match first {
            Some(result) => result.map(|()| worker),
            None => worker.stopped().await.map(|()| worker),
        }
    }

    /// Starts the worker without waiting for the cluster, which it goes on trying to reach.
    pub async fn spawn(mut self) -> Result<Worker, Error> {
        self.check().await?;
        Ok(self.spawn_checked())
    }

    fn spawn_checked(self) -> Worker {
        let (stop, hurry, (contacted, contact)) =
            (CancellationToken::new(), CancellationToken::new(), watch::channel(None));
        let task = tokio::spawn(driver::run(self, stop.clone(), hurry.clone(), contacted));
        let ended = task.map(|ended| ended.unwrap_or_else(|panic| Err(Error::Handler(panic.to_string()))));
        Worker {
            _stop_on_drop: stop.clone().drop_guard(),
            stop,
            hurry,
            contact,
            ended: ended.boxed().shared(),
        }
    }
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
    stop: CancellationToken,
    hurry: CancellationToken,
    _stop_on_drop: DropGuard,
    contact: watch::Receiver<Option<Result<(), Error>>>,
    ended: Shared<BoxFuture<'static, Result<(), Error>>>,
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
        drop(
            self.contact
                .clone()
                .wait_for(|contact| matches!(contact, Some(Ok(()))))
                .await,
        );
    }

    /// Waits until the worker has stopped: when told to, or because the cluster refuses it.
    pub async fn stopped(&self) -> Result<(), Error> {
        self.ended.clone().await
    }
}
