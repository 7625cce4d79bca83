//! Setting up a worker, and starting it.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use latchq_limits as limits;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::pool::Limits;
use super::{Delivery, Handler, Outcome, Registration, Subscription, Worker, driver, functions};
use crate::{Client, Error};

impl Client {
    /// Prepares a worker. Give it handlers, then start it.
    pub fn worker(&self) -> WorkerBuilder {
        let host = limits::to_name(&whoami::hostname().unwrap_or_default());
        let name = format!("{host}-{}", std::process::id());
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
    pub(super) client: Client,
    pub(super) name: String,
    pub(super) limits: Limits,
    pub(super) lease: Duration,
    pub(super) grace: Duration,
    pub(super) stop_after: Option<u64>,
    pub(super) handlers: Vec<SubscribedHandler>,
    /// How many of the handlers have passed `check`, which need not run on them again.
    checked_handlers: usize,
}

pub(super) struct SubscribedHandler {
    pub subscription: Subscription,
    pub handler: Arc<dyn Handler>,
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
        let handler = functions::on_threads(move |delivery| function(delivery).into());
        self.handle_with(subscription, handler)
    }

    /// Handles messages with instances that have a state of their own, such as a connection or a process.
    pub fn handle_with(mut self, subscription: impl Into<Subscription>, handler: impl Handler) -> Self {
        self.handlers.push(SubscribedHandler {
            subscription: subscription.into(),
            handler: Arc::new(handler),
        });
        self
    }

    /// Checks the settings and the handlers without starting anything that lasts.
    pub async fn check(&mut self) -> Result<(), Error> {
        self.check_settings().map_err(Error::Invalid)?;
        for SubscribedHandler { subscription, handler } in &self.handlers[self.checked_handlers..] {
            if let Err(cause) = handler.check().await {
                let queue = &subscription.wire.queue;
                return Err(Error::Handler(format!("the handler for {queue} cannot start: {cause}")));
            }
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
        for handler in &self.handlers {
            handler.subscription.check()?;
        }
        Ok(())
    }

    /// Starts the worker, and returns once the cluster has registered it. From then on it rides out any outage.
    pub async fn start(mut self) -> Result<Worker, Error> {
        self.check().await?;
        let worker = self.spawn_checked();
        let mut registration = worker.registration.clone();
        let has_news = |state: &Registration| !matches!(state, Registration::Pending);
        let first = match registration.wait_for(has_news).await {
            Ok(state) => Registration::clone(&state),
            Err(_) => Registration::Pending,
        };
        match first {
            Registration::Done => Ok(worker),
            Registration::Failed(error) => Err(error),
            // The driver ended before it had registered, and its result says why.
            Registration::Pending => {
                worker.stopped().await?;
                Ok(worker)
            }
        }
    }

    /// Starts the worker without waiting for the cluster, which it goes on trying to reach.
    pub async fn spawn(mut self) -> Result<Worker, Error> {
        self.check().await?;
        Ok(self.spawn_checked())
    }

    fn spawn_checked(self) -> Worker {
        let stop = CancellationToken::new();
        let hurry = CancellationToken::new();
        let (registration_sender, registration) = watch::channel(Registration::Pending);
        let task = tokio::spawn(driver::run(self, stop.clone(), hurry.clone(), registration_sender));
        let ended = task.map(|joined| match joined {
            Ok(result) => result,
            Err(panic) => Err(Error::Handler(panic.to_string())),
        });
        Worker {
            _stop_on_drop: stop.clone().drop_guard(),
            stop,
            hurry,
            registration,
            ended: ended.boxed().shared(),
        }
    }
}
