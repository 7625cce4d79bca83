//! The task that runs one handler instance: it starts the instance, gives it one message after another, and stops it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use latchq_proto::v1;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::context::{WorkerContext, WorkerState};
use super::functions::panicked;
use super::ids::Token;
use super::inline_task::InlineTask;
use super::pool::{InstanceId, PendingDelivery, Step};
use super::{Delivery, Instance, Outcome, trace};

/// What an idle instance is told.
#[derive(PartialEq)]
pub(super) enum Order {
    Wake,
    Retire,
}

pub(super) struct InstanceTask {
    context: Arc<WorkerContext>,
    id: InstanceId,
    orders: mpsc::UnboundedReceiver<Order>,
    queue: Arc<str>,
    timeout: Option<Duration>,
    /// Cancelled when the worker ends all its handlers.
    abort: CancellationToken,
    /// What each delivery watches. It is cancelled by `abort`, or by this instance's own timeout.
    stop: Arc<CancellationToken>,
}

/// A step, and when the pool gave it. A handler's time counts from then, which saves a reading of the clock.
struct NextStep {
    step: Step,
    given_at: Instant,
}

impl InstanceTask {
    /// Starts the task, and returns the way to send it orders.
    pub fn spawn(
        context: Arc<WorkerContext>,
        id: InstanceId,
        abort: CancellationToken,
    ) -> mpsc::UnboundedSender<Order> {
        let (sender, orders) = mpsc::unbounded_channel();
        let subscription = &context.handlers[id.lane].subscription;
        let queue = Arc::from(subscription.wire.queue.as_str());
        let timeout = subscription.timeout;
        let stop = Arc::new(abort.child_token());
        let task = InstanceTask {
            context,
            id,
            orders,
            queue,
            timeout,
            abort,
            stop,
        };
        InlineTask::spawn(task.run());
        sender
    }

    async fn run(mut self) {
        let handler = self.context.handlers[self.id.lane].handler.clone();
        let starting = AssertUnwindSafe(handler.start()).catch_unwind();
        let started = self.abort.run_until_cancelled(starting).await;
        match started {
            Some(Ok(Ok(mut instance))) => {
                self.serve(&mut *instance).await;
                // Its slot must be freed even if it panics as it stops.
                let _ = AssertUnwindSafe(instance.stop()).catch_unwind().await;
            }
            Some(Ok(Err(cause))) => self.broke(&format!("it cannot start: {cause}")),
            // It panicked, or the worker is ending its handlers.
            Some(Err(_)) | None => self.broke("its start was cut short"),
        }
        self.context.with(|state, now| {
            state.orders.remove(&self.id);
            state.pool.ended(self.id, now);
        });
        self.context.instance_ended.notify_one();
    }

    /// Takes the pool's steps until the instance is retired or breaks.
    async fn serve(&mut self, instance: &mut dyn Instance) {
        let mut next = self.ask_pool(|state, now| state.pool.ready(self.id, now));
        loop {
            next = match next.step {
                Step::Run(pending) => {
                    let token = pending.token;
                    let outcome = self.handle(instance, pending).await;
                    let fault = instance.fault();
                    if let Some(fault) = &fault {
                        self.warn(fault);
                    }
                    // Instant handlers never wait, so this is where the runtime's other tasks get their turn.
                    tokio::task::consume_budget().await;
                    self.finish(token, outcome, next.given_at, fault.is_none())
                }
                Step::Idle => tokio::select! {
                    biased;
                    cause = instance.broken() => return self.broke(&cause),
                    order = self.orders.recv() => match order {
                        Some(Order::Wake) => self.ask_pool(|state, now| state.pool.ready(self.id, now)),
                        Some(Order::Retire) | None => return,
                    },
                },
                Step::Retire => return,
            }
        }
    }

    /// Records a message's outcome and gets the next step, taking the lock once for both.
    fn finish(&self, token: Token, outcome: Outcome, started: Instant, healthy: bool) -> NextStep {
        self.ask_pool(|state, now| {
            let is_report_due = state.protocol.settle(self.id.lane, token, outcome, &state.pool, now);
            if is_report_due {
                self.context.news.notify_one();
            }
            state.pool.finished(self.id, now - started, healthy, now)
        })
    }

    /// Gets the next step. If that starts the last message that `stop_after` allows, the worker begins to stop.
    fn ask_pool(&self, ask: impl FnOnce(&mut WorkerState, Instant) -> Step) -> NextStep {
        self.context.with(|state, now| {
            let step = ask(state, now);
            if matches!(step, Step::Run(_))
                && let Some(starts_left) = &mut state.starts_left
            {
                *starts_left = starts_left.saturating_sub(1);
                if *starts_left == 0 {
                    // Closed under the same lock, so that no other instance can start one more.
                    state.protocol.close(&mut state.pool, now);
                    self.context.stop.cancel();
                }
            }
            NextStep { step, given_at: now }
        })
    }

    async fn handle(&mut self, instance: &mut dyn Instance, pending: PendingDelivery) -> Outcome {
        let message = match v1::Message::from_bytes(pending.message) {
            Ok(message) => message,
            Err(error) => return Outcome::retry(error),
        };
        let delivery = Delivery {
            queue: self.queue.clone(),
            id: pending.id.0,
            attempt: pending.attempt,
            fence: pending.token.0,
            body: message.body,
            key: message.key,
            headers: message.headers,
            stop: self.stop.clone(),
        };
        let span = trace::span(&delivery);
        let work = AssertUnwindSafe(instance.handle(delivery).instrument(span));
        let mut work = work.catch_unwind().map(|ended| ended.unwrap_or_else(panicked));
        let outcome = match self.timeout {
            None => work.await,
            Some(timeout) => match tokio::time::timeout(timeout, &mut work).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    // The message stays this worker's until the handler has really ended.
                    self.stop_message_in_hand();
                    let late = work.await;
                    Outcome::retry(format_args!("the handler timed out after {timeout:?}")).unless_done(late)
                }
            },
        };
        // A handler that the worker ended has not failed, so it spends no attempt.
        if outcome != Outcome::DONE && self.abort.is_cancelled() {
            Outcome::give_back().unless_done(outcome)
        } else {
            outcome
        }
    }

    /// A cancelled token stays cancelled, so later messages get a new one.
    fn stop_message_in_hand(&mut self) {
        self.stop.cancel();
        self.stop = Arc::new(self.abort.child_token());
    }

    fn broke(&mut self, cause: &str) {
        self.warn(cause);
        self.context.with(|state, now| {
            // Orders are sent under this lock, so none can arrive between these two lines.
            let told_to_retire = self.orders.try_recv() == Ok(Order::Retire);
            state.pool.broke(self.id, told_to_retire, now);
        });
    }

    fn warn(&self, cause: &str) {
        if !self.abort.is_cancelled() {
            tracing::warn!(queue = &*self.queue, cause, "replacing a handler instance");
        }
    }
}
