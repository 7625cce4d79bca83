//! Taking holds, draining, and releasing.

use std::time::Duration;

use futures::future::{BoxFuture, select_all};
use latchq_proto::millis;
use latchq_proto::v1::latch_service_client::LatchServiceClient;
use latchq_proto::v1::*;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::client::{call, request_id};
use crate::connection::{Resumable, service};
use crate::{Client, Error, LatchWatch};

impl Client {
    /// Prepares a pause of all the targets in one atomic step. Await it to take the hold and drain.
    pub fn pause(&self, targets: impl IntoIterator<Item = Target>) -> Pause {
        let owner = self.owner.clone();
        let request = PauseRequest {
            targets: targets.into_iter().collect(),
            owner,
            no_wait: true,
            ..Default::default()
        };
        Pause {
            client: self.clone(),
            request,
            timeout: None,
            allow_lost: false,
        }
    }

    /// Releases the named holds, or with none the owner's own, in one atomic step. Other holds stay; the response
    /// lists them. It fails, and changes nothing, if a target is closed and has none of these holds.
    ///
    /// ```
    /// use latchq_client::Target;
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let node = latchq_node::Node::throwaway().await?;
    /// # let client = node.client();
    /// client.pause([Target::cluster()]).hold("deploy").await?;
    /// client.pause([Target::cluster()]).hold("incident").await?;
    ///
    /// let resumed = client.resume([Target::cluster()], &["deploy"]).await?;
    /// assert_eq!(resumed.latches[0].holds[0].name, "incident");
    ///
    /// let resumed = client.resume([Target::cluster()], &["incident"]).await?;
    /// assert!(resumed.latches[0].open);
    /// # Ok(node.stop().await?) }
    /// ```
    pub async fn resume(
        &self,
        targets: impl IntoIterator<Item = Target>,
        holds: &[&str],
    ) -> Result<ResumeResponse, Error> {
        let request = ResumeRequest {
            request_id: request_id(),
            targets: targets.into_iter().collect(),
            holds: holds.iter().map(ToString::to_string).collect(),
            owner: self.owner.clone(),
        };
        call!(self, LatchServiceClient::resume, request).await
    }
}

/// A pause that is yet to be made. Once its hold is taken, only a resume or its timer releases it: an error or a
/// dropped future does not.
///
/// ```
/// use std::time::Duration;
///
/// use latchq_client::{Error, Target};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let node = latchq_node::Node::throwaway().await?;
/// # let client = node.client();
/// # let (started, mut starts) = tokio::sync::mpsc::unbounded_channel();
/// # let never_ends = move |order: latchq_client::Delivery| {
/// #     let _ = started.send(order.id);
/// #     std::future::pending::<()>()
/// # };
/// # let worker = client.worker().name("shop").handle("orders", never_ends).start().await?;
/// # client.publish("orders", "2 lamps").await?;
/// # starts.recv().await;
/// // A handler in the worker `shop` is stuck.
/// let pause = client.pause([Target::queue("orders")]).timeout(Duration::from_millis(50));
/// let Err(Error::DrainTimedOut(drain)) = pause.await else { panic!("the drain should time out") };
///
/// assert_eq!(drain.running[0].worker, "shop");
/// assert!(!client.latch(Target::queue("orders")).await?.open);
/// # worker.stop_now().await?;
/// # Ok(node.stop().await?) }
/// ```
#[must_use = "a pause does nothing until it is awaited"]
pub struct Pause {
    client: Client,
    request: PauseRequest,
    timeout: Option<Duration>,
    allow_lost: bool,
}

impl Pause {
    /// Names the hold. By default it is named after the client's owner.
    pub fn hold(mut self, name: impl Into<String>) -> Pause {
        self.request.hold = name.into();
        self
    }

    /// Gives the hold a name that no other has, unless it has been named.
    pub fn own_hold(mut self) -> Pause {
        if self.request.hold.is_empty() {
            let owner = latchq_limits::to_name(&self.request.owner);
            self.request.hold = format!("{owner}-{:08x}", rand::random::<u32>());
        }
        self
    }

    /// Says why, for whoever finds the hold.
    pub fn reason(mut self, reason: impl Into<String>) -> Pause {
        self.request.reason = reason.into();
        self
    }

    /// Releases the hold after this long. [`Pause::run`] keeps renewing it, so that it ends only if the caller dies.
    pub fn lasts(mut self, duration: Duration) -> Pause {
        self.request.for_ms = Some(millis(duration));
        self
    }

    /// Fails with [`Error::DrainTimedOut`] if handlers still run after this long. By default it waits for them.
    pub fn timeout(mut self, timeout: Duration) -> Pause {
        self.timeout = Some(timeout);
        self
    }

    /// Takes a drain with lost handlers for a clean one, in place of [`Error::HandlersLost`].
    pub fn allow_lost(mut self) -> Pause {
        self.allow_lost = true;
        self
    }

    /// The name that the hold will have.
    pub fn hold_name(&self) -> &str {
        if self.request.hold.is_empty() {
            &self.request.owner
        } else {
            &self.request.hold
        }
    }

    /// Takes the hold and returns at its commit. Nothing more is granted, and handlers may still be running.
    pub async fn take(mut self) -> Result<Held, Error> {
        self.request.hold = self.hold_name().to_owned();
        let asked_at = Instant::now();
        let revision = self.send(false).await?.revision;
        Ok(Held {
            pause: self,
            revision,
            asked_at,
        })
    }

    /// Takes a hold of its own, drains, runs `work`, and releases the hold only if `work` succeeds. If the hold is
    /// lost meanwhile, `work` is dropped and the error is [`Error::HoldLost`].
    ///
    /// ```
    /// use latchq_client::Target;
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let node = latchq_node::Node::throwaway().await?;
    /// # let client = node.client();
    /// # client.publish("orders", "2 lamps").await?;
    /// let migrate = async {
    ///     assert_eq!(client.queue("orders").await?.in_flight, 0);
    ///     anyhow::Ok(())
    /// };
    /// client.pause([Target::queue("orders")]).reason("add a column").run(migrate).await?;
    /// assert!(client.latch(Target::queue("orders")).await?.open);
    /// # Ok(node.stop().await?) }
    /// ```
    pub async fn run<T, E: From<Error>>(self, work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let held = self.own_hold().take().await?;
        let drained_work = async {
            held.drain(|_| {}).await?;
            work.await
        };
        let value = held.during(drained_work).await??;
        held.release().await?;
        Ok(value)
    }

    async fn send(&self, renew: bool) -> Result<PauseResponse, Error> {
        let request = PauseRequest {
            request_id: request_id(),
            renew,
            ..self.request.clone()
        };
        call!(self.client, LatchServiceClient::pause, request).await
    }
}

impl IntoFuture for Pause {
    type Output = Result<Held, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async {
            let held = self.take().await?;
            held.drain(|_| {}).await?;
            Ok(held)
        })
    }
}

/// A hold that has been taken. Dropping this does not release it.
///
/// ```
/// use latchq_client::Target;
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let node = latchq_node::Node::throwaway().await?;
/// # let client = node.client();
/// # client.publish("orders", "2 lamps").await?;
/// let held = client.pause([Target::queue("orders")]).hold("deploy").take().await?;
/// let drain = held.drain(|drain| println!("{} still running", drain.in_flight)).await?;
/// assert_eq!(drain.in_flight, 0);
///
/// assert!(held.release().await?.latches[0].open);
/// # Ok(node.stop().await?) }
/// ```
pub struct Held {
    pause: Pause,
    /// The revision at which the hold was taken.
    revision: u64,
    /// When the hold was asked for. Its timer cannot have started earlier.
    asked_at: Instant,
}

impl Held {
    /// The hold's name.
    pub fn name(&self) -> &str {
        &self.pause.request.hold
    }

    /// Returns once every gated handler has ended, across leader changes. `progress` sees what is still running.
    pub async fn drain(&self, mut progress: impl FnMut(&Drain)) -> Result<Drain, Error> {
        let request = WatchDrainRequest {
            targets: self.pause.request.targets.clone(),
            hold: self.name().to_owned(),
            revision: self.revision,
        };
        let open = |channel| async { service!(LatchServiceClient, channel).watch_drain(request.clone()).await };
        let mut stream = Resumable::new(&self.pause.client.connection);
        let mut timeout = std::pin::pin!(sleep(self.pause.timeout.unwrap_or(Duration::MAX)));
        let mut drain = stream.next(open).await?.drain.unwrap_or_default();
        while drain.state() == DrainState::Waiting {
            progress(&drain);
            drain = tokio::select! {
                next = stream.next(open) => next?.drain.unwrap_or_default(),
                () = &mut timeout => return Err(Error::DrainTimedOut(drain.into())),
            };
        }
        match drain.state() {
            DrainState::Drained => Ok(drain),
            DrainState::Lost if self.pause.allow_lost => Ok(drain),
            DrainState::Lost => Err(Error::HandlersLost(drain.into())),
            _ => Err(self.lost(format_args!(
                "on {} expired or was released before the drain ended",
                drain.released.unwrap_or_default()
            ))),
        }
    }

    /// Runs `work` while keeping the hold alive. If the hold is released, or cannot be renewed in time, `work` is
    /// dropped.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        let targets = &self.pause.request.targets;
        let releases = targets.iter().map(|target| Box::pin(self.watch_for_release(target)));
        tokio::select! {
            biased;
            (error, ..) = select_all(releases) => Err(error),
            error = self.keep_renewing() => Err(error),
            value = work => Ok(value),
        }
    }

    /// Releases this hold. The response lists any others that keep a target closed.
    pub async fn release(&self) -> Result<ResumeResponse, Error> {
        let targets = self.pause.request.targets.clone();
        self.pause.client.resume(targets, &[self.name()]).await
    }

    async fn watch_for_release(&self, target: &Target) -> Error {
        let ends_hold = |event: &LatchEvent| {
            event.kind() == LatchEventKind::Deleted
                || (event.hold == self.name() && event.kind() != LatchEventKind::Held)
        };
        let mut watch = LatchWatch::new(&self.pause.client, target.clone(), self.revision);
        match watch.until(ends_hold).await {
            Ok(event) => self.lost(format_args!("on {target} was released by {}", event.by)),
            Err(error) => error,
        }
    }

    async fn keep_renewing(&self) -> Error {
        let Some(lasts) = self.pause.request.for_ms.map(Duration::from_millis) else {
            return std::future::pending().await;
        };
        // The work must stop before the hold ends. So the hold's time is counted from when each renewal was sent, which
        // is before the cluster starts its timer, and this gives up with a tenth of that time still left.
        let mut renewed_at = self.asked_at;
        loop {
            sleep_until(renewed_at + lasts / 4).await;
            let asked_at = Instant::now();
            let give_up_at = renewed_at + lasts * 9 / 10;
            match timeout_at(give_up_at, self.pause.send(true)).await {
                Ok(Ok(_)) => renewed_at = asked_at,
                Ok(Err(Error::Unavailable(_))) => {}
                Ok(Err(error)) => return error,
                Err(_) => return self.lost(format_args!("could not be renewed in time")),
            }
        }
    }

    fn lost(&self, how: std::fmt::Arguments<'_>) -> Error {
        Error::HoldLost(format!("hold {} {how}", self.name()))
    }
}
