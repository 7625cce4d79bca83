//! The task that runs one handler instance, and the state that those tasks share with the driver.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::functions::panicked;
use super::pool::{Action, InstanceId, Job, Pool, Step};
use super::protocol::Protocol;
use super::stepper::Stepper;
use super::{Delivery, Handler, Instance, Outcome, Subscription, trace};

pub(super) struct Shared {
    state: Mutex<State>,
    pub handlers: Vec<(Subscription, Arc<dyn Handler>)>,
    /// Tells the driver that there may be something to report.
    pub news: Notify,
    pub instance_ended: Notify,
    /// Begins a graceful stop.
    pub stop: CancellationToken,
}

pub(super) struct State {
    pub pool: Pool,
    pub protocol: Protocol,
    /// Ends the handlers that are running under this lease.
    pub abort: CancellationToken,
    starts_left: Option<u64>,
    orders: FxHashMap<InstanceId, mpsc::UnboundedSender<Order>>,
}

/// What an idle instance is told.
#[derive(PartialEq)]
enum Order {
    Wake,
    Retire,
}

impl Shared {
    pub fn new(
        pool: Pool,
        protocol: Protocol,
        starts_left: Option<u64>,
        handlers: Vec<(Subscription, Arc<dyn Handler>)>,
        stop: CancellationToken,
    ) -> Arc<Shared> {
        let state = State {
            pool,
            protocol,
            abort: CancellationToken::new(),
            starts_left,
            orders: FxHashMap::default(),
        };
        Arc::new(Shared {
            state: Mutex::new(state),
            handlers,
            news: Notify::new(),
            instance_ended: Notify::new(),
            stop,
        })
    }

    /// Changes the state, and carries out what the pool decides.
    pub fn with<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let state = &mut *self.state.lock();
        let now = Instant::now();
        // Checked here, before any step, because a process that was frozen wakes its tasks in any order.
        if state.protocol.lease_is_over(now) && !state.abort.is_cancelled() {
            state.protocol.close(&mut state.pool, now);
            state.abort.cancel();
        }
        let result = change(state, now);
        for action in state.pool.actions.drain(..) {
            match action {
                Action::Start(id) => {
                    let (order, orders) = mpsc::unbounded_channel();
                    state.orders.insert(id, order);
                    let (subscription, _) = &self.handlers[id.lane];
                    let (queue, timeout) = (subscription.wire.queue.as_str().into(), subscription.timeout);
                    let (abort, stop) = (state.abort.clone(), Arc::new(state.abort.child_token()));
                    Stepper::spawn(
                        Runner {
                            shared: self.clone(),
                            id,
                            orders,
                            queue,
                            timeout,
                            abort,
                            stop,
                        }
                        .run(),
                    );
                }
                Action::Wake(id) => drop(state.orders[&id].send(Order::Wake)),
                Action::Retire(id) => drop(state.orders[&id].send(Order::Retire)),
            }
        }
        result
    }
}

struct Runner {
    shared: Arc<Shared>,
    id: InstanceId,
    orders: mpsc::UnboundedReceiver<Order>,
    queue: Arc<str>,
    timeout: Option<Duration>,
    abort: CancellationToken,
    /// Cancelled by `abort`, or by this instance's own timeout.
    stop: Arc<CancellationToken>,
}

impl Runner {
    async fn run(mut self) {
        let handler = self.shared.handlers[self.id.lane].1.clone();
        let started = self
            .abort
            .run_until_cancelled(AssertUnwindSafe(handler.start()).catch_unwind())
            .await;
        match started {
            Some(Ok(Ok(mut instance))) => {
                self.serve(&mut *instance).await;
                let _ = AssertUnwindSafe(instance.stop()).catch_unwind().await;
            }
            Some(Ok(Err(cause))) => self.broke(&format!("it cannot start: {cause}")),
            _ => self.broke("its start was cut short"),
        }
        self.shared.with(|state, now| {
            state.orders.remove(&self.id);
            state.pool.ended(self.id, now);
        });
        self.shared.instance_ended.notify_one();
    }

    async fn serve(&mut self, instance: &mut dyn Instance) {
        let mut next = self.step(|state, now| state.pool.ready(self.id, now));
        loop {
            next = match next {
                (Step::Run(job), started) => {
                    let token = job.token;
                    let outcome = self.handle(instance, job).await;
                    let fault = instance.fault().inspect(|fault| self.warn(fault));
                    // Instant handlers never wait, so this is where the runtime's other tasks get their turn.
                    tokio::task::consume_budget().await;
                    self.step(|state, now| {
                        if state.protocol.settle(self.id.lane, token, outcome, &state.pool, now) {
                            self.shared.news.notify_one();
                        }
                        state.pool.finished(self.id, now - started, fault.is_none(), now)
                    })
                }
                (Step::Idle, _) => tokio::select! {
                    biased;
                    cause = instance.broken() => return self.broke(&cause),
                    order = self.orders.recv() => match order {
                        Some(Order::Wake) => self.step(|state, now| state.pool.ready(self.id, now)),
                        _ => return,
                    },
                },
                (Step::Retire, _) => return,
            }
        }
    }

    fn step(&self, ask: impl FnOnce(&mut State, Instant) -> Step) -> (Step, Instant) {
        self.shared.with(|state, now| {
            let step = ask(state, now);
            if let (Step::Run(_), Some(left)) = (&step, &mut state.starts_left) {
                *left = left.saturating_sub(1);
                if *left == 0 {
                    state.protocol.close(&mut state.pool, now);
                    self.shared.stop.cancel();
                }
            }
            (step, now)
        })
    }

    async fn handle(&mut self, instance: &mut dyn Instance, job: Job) -> Outcome {
        let Job {
            token: fence,
            id,
            attempt,
            message,
            ..
        } = job;
        let message = match latchq_proto::v1::Message::from_bytes(message) {
            Ok(message) => message,
            Err(error) => return Outcome::retry(error),
        };
        let (queue, stop) = (self.queue.clone(), self.stop.clone());
        let delivery = Delivery {
            queue,
            id,
            attempt,
            fence,
            body: message.body,
            key: message.key,
            headers: message.headers,
            stop,
        };
        let span = trace::span(&delivery);
        let work = AssertUnwindSafe(instance.handle(delivery).instrument(span));
        let mut work = work.catch_unwind().map(|ended| ended.unwrap_or_else(panicked));
        let outcome = match self.timeout {
            None => work.await,
            Some(timeout) => match tokio::time::timeout(timeout, &mut work).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    std::mem::replace(&mut self.stop, self.abort.child_token().into()).cancel();
                    let late = work.await;
                    Outcome::retry(format_args!("the handler timed out after {timeout:?}")).unless_done(late)
                }
            },
        };
        // A handler that the worker ended has not failed.
        if outcome != Outcome::DONE && self.abort.is_cancelled() {
            Outcome::give_back().unless_done(outcome)
        } else {
            outcome
        }
    }

    fn broke(&mut self, cause: &str) {
        self.warn(cause);
        self.shared.with(|state, now| {
            state
                .pool
                .broke(self.id, self.orders.try_recv() == Ok(Order::Retire), now)
        });
    }

    fn warn(&self, cause: &str) {
        if !self.abort.is_cancelled() {
            tracing::warn!(queue = &*self.queue, cause, "replacing a handler instance");
        }
    }
}
