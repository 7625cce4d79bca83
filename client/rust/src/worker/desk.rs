//! Instances that are served from outside the runtime: by a thread, or by another language's event loop.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::Span;

use super::stepper::Stepper;
use super::{Delivery, Handler, Instance, Outcome};

/// A handler that passes each new instance, as a [`Desk`], to a function that finds it a server.
pub struct Desks<F>(pub F);

/// Where one instance's messages are picked up, one at a time, and their outcomes handed in.
pub struct Desk {
    tray: Arc<Tray>,
    instance: Stepper,
}

#[derive(Default)]
struct Tray {
    contents: Mutex<Contents>,
    interrupted: Notify,
}

#[derive(Default)]
struct Contents {
    delivery: Option<(Delivery, Span)>,
    outcome: Option<Outcome>,
    server: Option<Waker>,
    /// By either side.
    closed: bool,
}

impl Tray {
    fn tell_server(&self, change: impl FnOnce(&mut Contents)) {
        let mut contents = self.contents.lock();
        change(&mut contents);
        let server = contents.server.take();
        drop(contents);
        server.into_iter().for_each(Waker::wake);
    }
}

impl Desk {
    /// The next message and its span, or `None` once the instance is retired. Each needs a [`Desk::finish`].
    pub fn poll_next(&self, context: &mut Context<'_>) -> Poll<Option<(Delivery, Span)>> {
        loop {
            let mut contents = self.tray.contents.lock();
            match contents.delivery.take() {
                _ if contents.closed => return Poll::Ready(None),
                // The server came late, and the lease may be over.
                Some((delivery, _)) if delivery.should_stop() => drop(contents),
                Some(next) => return Poll::Ready(Some(next)),
                None => {
                    contents.server = Some(context.waker().clone());
                    return Poll::Pending;
                }
            }
            self.finish(Outcome::unstarted());
        }
    }

    /// Hands in the outcome of the message in hand. If another is waiting, it is on the desk when this returns.
    pub fn finish(&self, outcome: Outcome) {
        let mut contents = self.tray.contents.lock();
        // A second outcome for one message must not fall on the next.
        if contents.delivery.is_none() {
            contents.outcome = Some(outcome);
            drop(contents);
            self.instance.step();
        }
    }

    /// Resolves when the message in hand should stop, or an earlier one should have.
    pub fn interrupted(&self) -> impl Future<Output = ()> + Send + use<> {
        let tray = self.tray.clone();
        async move { tray.interrupted.notified().await }
    }

    /// Ends the instance, and gives back any message in hand. Dropping the desk does the same.
    pub fn close(&self) {
        self.tray.tell_server(|contents| contents.closed = true);
        self.instance.wake();
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        self.close();
    }
}

#[async_trait]
impl<F: Fn(Desk) -> Result<(), String> + Send + Sync + 'static> Handler for Desks<F> {
    async fn start(&self) -> Result<Box<dyn Instance>, String> {
        let tray = Arc::<Tray>::default();
        (self.0)(Desk {
            tray: tray.clone(),
            instance: Stepper::current(),
        })?;
        Ok(Box::new(Served(tray)))
    }
}

/// It registers no waker, since the desk moves its task along.
struct Served(Arc<Tray>);

#[async_trait]
impl Instance for Served {
    async fn handle(&mut self, delivery: Delivery) -> Outcome {
        let stop = delivery.stop.clone();
        self.0
            .tell_server(|contents| (contents.delivery, contents.outcome) = (Some((delivery, Span::current())), None));
        let mut outcome = poll_fn(|_| {
            let mut contents = self.0.contents.lock();
            let outcome = contents
                .outcome
                .take()
                .or_else(|| contents.closed.then(Outcome::give_back));
            outcome.map_or(Poll::Pending, Poll::Ready)
        });
        tokio::select! {
            biased;
            outcome = &mut outcome => return outcome,
            () = stop.cancelled() => self.0.interrupted.notify_one(),
        }
        outcome.await
    }

    fn fault(&mut self) -> Option<String> {
        self.0
            .contents
            .lock()
            .closed
            .then(|| "its thread or task has ended".to_owned())
    }

    async fn broken(&mut self) -> String {
        poll_fn(|_| self.fault().map_or(Poll::Pending, Poll::Ready)).await
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.0.tell_server(|contents| contents.closed = true);
    }
}
