//! Instances whose handler runs outside the Tokio runtime: on a thread, or in another language's event loop.
//!
//! Such an instance has two halves, which share a mailbox. The pool drives an `ExternalInstance` like any other
//! instance. The outside thread or task, called the runner here, holds an [`InstanceHandle`]. For each message:
//!
//! 1. The `ExternalInstance` puts the delivery in the mailbox and wakes the runner.
//! 2. The runner takes it with [`InstanceHandle::poll_next`], and runs the handler.
//! 3. The runner puts the outcome in the mailbox with [`InstanceHandle::finish`], which also polls the instance's task.
//! 4. That task records the outcome. If another message is waiting, step 1 happens before `finish` returns.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::Span;

use super::inline_task::InlineTask;
use super::{Delivery, Handler, Instance, Outcome};

/// A handler that passes each new instance's [`InstanceHandle`] to a function, which starts a thread or a task for it.
pub struct ExternalHandler<F>(pub F);

/// Where a thread or a task picks up one instance's messages, one at a time, and hands in their outcomes.
pub struct InstanceHandle {
    mailbox: Arc<Mailbox>,
    task: InlineTask,
}

/// The pool's half of the instance.
///
/// It waits for the mailbox without registering a waker, because the handle polls or wakes the instance's task after
/// every change that it makes.
struct ExternalInstance {
    mailbox: Arc<Mailbox>,
}

#[derive(Default)]
struct Mailbox {
    contents: Mutex<Contents>,
    /// Notified when the message in hand should stop.
    interrupted: Notify,
}

#[derive(Default)]
struct Contents {
    /// The message that the runner has yet to pick up, with the span to handle it in.
    delivery: Option<(Delivery, Span)>,
    /// The outcome that the pool has yet to pick up.
    outcome: Option<Outcome>,
    /// Set while the runner waits for a message.
    runner: Option<Waker>,
    /// Whether either half has ended the instance.
    closed: bool,
}

impl Mailbox {
    fn deliver(&self, delivery: Delivery, span: Span) {
        self.change_and_wake_runner(|contents| {
            contents.delivery = Some((delivery, span));
            contents.outcome = None;
        });
    }

    fn close(&self) {
        self.change_and_wake_runner(|contents| contents.closed = true);
    }

    fn change_and_wake_runner(&self, change: impl FnOnce(&mut Contents)) {
        let mut contents = self.contents.lock();
        change(&mut contents);
        let runner = contents.runner.take();
        // Unlock first, since the first thing that the runner does is to take this lock.
        drop(contents);
        if let Some(runner) = runner {
            runner.wake();
        }
    }

    /// The outcome of the message in hand. If the runner has gone without giving one, the message goes back.
    fn poll_outcome(&self) -> Poll<Outcome> {
        let mut contents = self.contents.lock();
        if let Some(outcome) = contents.outcome.take() {
            return Poll::Ready(outcome);
        }
        if contents.closed {
            return Poll::Ready(Outcome::give_back());
        }
        Poll::Pending
    }
}

impl InstanceHandle {
    /// The next message and its span, or `None` once the instance is retired. Each message needs a
    /// [`InstanceHandle::finish`].
    pub fn poll_next(&self, context: &mut Context<'_>) -> Poll<Option<(Delivery, Span)>> {
        loop {
            let mut contents = self.mailbox.contents.lock();
            let next = contents.delivery.take();
            if contents.closed {
                return Poll::Ready(None);
            }
            let Some((delivery, span)) = next else {
                contents.runner = Some(context.waker().clone());
                return Poll::Pending;
            };
            if !delivery.should_stop() {
                return Poll::Ready(Some((delivery, span)));
            }
            // This message must not start, because another worker may have it by now:
            // 1. It was put in the mailbox while the runner was held up, say by a blocked event loop.
            // 2. The worker's lease ran out, and the cluster granted the message again.
            // 3. The runner got here.
            drop(contents);
            self.finish(Outcome::unstarted());
        }
    }

    /// Hands in the outcome of the message in hand. If another is waiting, it is in the mailbox when this returns.
    pub fn finish(&self, outcome: Outcome) {
        let mut contents = self.mailbox.contents.lock();
        // A second outcome for one message must not settle the next message:
        // 1. The runner finishes message A, and message B is put in the mailbox.
        // 2. The runner finishes A again, say because a signal interrupted it just after the first time.
        // 3. B is still in the mailbox, so it has not run, and this outcome is not its own.
        if contents.delivery.is_some() {
            return;
        }
        contents.outcome = Some(outcome);
        drop(contents);
        self.task.poll_here();
    }

    /// Resolves when the message in hand should stop. It may also resolve for an earlier message, so check
    /// [`Delivery::should_stop`] afterwards.
    pub fn interrupted(&self) -> impl Future<Output = ()> + Send + use<> {
        let mailbox = self.mailbox.clone();
        async move { mailbox.interrupted.notified().await }
    }

    /// Ends the instance, and gives back any message in hand. Dropping the handle does the same.
    pub fn close(&self) {
        self.mailbox.close();
        self.task.wake();
    }
}

impl Drop for InstanceHandle {
    fn drop(&mut self) {
        self.close();
    }
}

#[async_trait]
impl<F: Fn(InstanceHandle) -> Result<(), String> + Send + Sync + 'static> Handler for ExternalHandler<F> {
    async fn start(&self) -> Result<Box<dyn Instance>, String> {
        let mailbox = Arc::<Mailbox>::default();
        let handle = InstanceHandle {
            mailbox: mailbox.clone(),
            task: InlineTask::current(),
        };
        let start_runner = &self.0;
        start_runner(handle)?;
        Ok(Box::new(ExternalInstance { mailbox }))
    }
}

#[async_trait]
impl Instance for ExternalInstance {
    async fn handle(&mut self, delivery: Delivery) -> Outcome {
        let stop = delivery.stop.clone();
        self.mailbox.deliver(delivery, Span::current());
        let mut outcome = poll_fn(|_| self.mailbox.poll_outcome());
        tokio::select! {
            biased;
            outcome = &mut outcome => return outcome,
            () = stop.cancelled() => self.mailbox.interrupted.notify_one(),
        }
        // The handler cannot be ended from here. It has been asked to stop, and keeps its slot until it does.
        outcome.await
    }

    fn fault(&mut self) -> Option<String> {
        let is_closed = self.mailbox.contents.lock().closed;
        is_closed.then(|| "its thread or task has ended".to_owned())
    }

    async fn broken(&mut self) -> String {
        poll_fn(|_| match self.fault() {
            Some(fault) => Poll::Ready(fault),
            None => Poll::Pending,
        })
        .await
    }
}

impl Drop for ExternalInstance {
    fn drop(&mut self) {
        self.mailbox.close();
    }
}
