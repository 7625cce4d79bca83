//! The task that keeps a worker attached, from lease to lease, and stops it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use latchq_limits as limits;
use latchq_proto::reason;
use latchq_proto::v1::work_request::Request;
use latchq_proto::v1::work_service_client::WorkServiceClient;
use latchq_proto::v1::{LeaveRequest, WorkRequest};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::builder::SubscribedHandler;
use super::context::WorkerContext;
use super::pool::{Lane, Limits, Pool};
use super::protocol::Protocol;
use super::{Registration, WorkerBuilder, cpu};
use crate::client::call;
use crate::connection::{Tries, service, stream_ended};
use crate::error::reason_of;
use crate::{Client, Error};

const TICK: Duration = Duration::from_millis(50);

struct Driver {
    client: Client,
    context: Arc<WorkerContext>,
    grace: Duration,
    /// Ends the grace early.
    hurry: CancellationToken,
    /// Notified on each response, which may have confirmed the last outcomes.
    confirmed: Notify,
    registration: watch::Sender<Registration>,
}

/// Why the work under one lease ended.
enum Ending {
    Stopped,
    LeaseLost,
    Refused(Error),
}

/// Runs the worker until it is stopped or refused. After a lost lease it registers again, under a new id.
pub(super) async fn run(
    worker: WorkerBuilder,
    stop: CancellationToken,
    hurry: CancellationToken,
    registration: watch::Sender<Registration>,
) -> Result<(), Error> {
    let WorkerBuilder {
        client,
        name,
        limits,
        lease,
        grace,
        stop_after,
        handlers,
        ..
    } = worker;
    let subscriptions: Vec<_> = handlers
        .iter()
        .map(|handler| handler.subscription.wire.clone())
        .collect();
    let new_protocol = |now| Protocol::new(rand::random(), &name, lease, subscriptions.clone(), now);
    let pool = new_pool(limits, &handlers);
    let context = WorkerContext::new(pool, new_protocol(Instant::now()), stop_after, handlers, stop);
    let driver = Driver {
        client,
        context,
        grace,
        hurry,
        confirmed: Notify::new(),
        registration,
    };
    loop {
        let ending = tokio::select! {
            ending = driver.stay_attached() => ending,
            ending = driver.keep_time() => ending,
            ending = driver.watch_cpu() => ending,
            () = driver.stop_when_told() => Ending::Stopped,
        };
        let is_lease_lost = matches!(ending, Ending::LeaseLost);
        if is_lease_lost {
            tracing::warn!(
                worker = name,
                "the lease ran out; ending the handlers and registering afresh"
            );
        }
        driver.abort_handlers().await;
        let left = driver.leave(is_lease_lost).await;
        if let Ending::Refused(error) = ending {
            return Err(error);
        }
        if driver.context.stop.is_cancelled() {
            return left;
        }
        driver.context.with(|state, now| {
            state.protocol = new_protocol(now);
            state.abort = CancellationToken::new();
            state.pool.set_closed(false, now);
        });
    }
}

fn new_pool(pool_limits: Limits, handlers: &[SubscribedHandler]) -> Pool {
    let mut lanes = Vec::with_capacity(handlers.len());
    for SubscribedHandler { subscription, .. } in handlers {
        let lane_limits = Limits {
            min: subscription.min,
            max: subscription.max.unwrap_or(limits::MAX_POOL_SIZE),
            idle_timeout: pool_limits.idle_timeout,
        };
        lanes.push(Lane::new(subscription.wire.consumer_name(), lane_limits));
    }
    Pool::new(pool_limits, lanes, Instant::now())
}

impl Driver {
    /// Opens one stream after another, on one node after another.
    async fn stay_attached(&self) -> Ending {
        let mut tries = self.client.connection.tries();
        loop {
            let Err(status) = self.stream(&mut tries).await;
            if reason_of(&status) == reason::WORKER_GONE {
                return Ending::LeaseLost;
            }
            match tries.failed(status).await {
                Ok(()) => {}
                Err(error @ Error::Unavailable(_)) => {
                    tracing::warn!("{error}; still trying");
                    self.note_registration(Registration::Failed(error));
                }
                Err(error) => return Ending::Refused(error),
            }
        }
    }

    /// Keeps the first failure, until a success takes its place for good.
    fn note_registration(&self, latest: Registration) {
        self.registration.send_if_modified(|known| {
            let is_news = match known {
                Registration::Pending => true,
                Registration::Failed(_) => matches!(latest, Registration::Done),
                Registration::Done => false,
            };
            if is_news {
                *known = latest;
            }
            is_news
        });
    }

    /// Runs one stream until it fails.
    async fn stream(&self, tries: &mut Tries) -> Result<std::convert::Infallible, Status> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        // If the stream is gone, its response side says why.
        let send = |request| {
            let _ = requests.send(WorkRequest { request: Some(request) });
        };
        let stalled = || Status::unavailable("the node does not confirm the worker's reports");
        let patience = self.context.with(|state, now| {
            send(Request::Attach(state.protocol.attach(now)));
            state.protocol.patience()
        });
        let mut node = service!(WorkServiceClient, tries.channel());
        let opening = node.work(UnboundedReceiverStream::new(outgoing));
        let mut responses = match timeout(patience, opening).await {
            Ok(opened) => opened?.into_inner(),
            Err(_) => return Err(stalled()),
        };
        loop {
            let response = tokio::select! {
                biased;
                response = responses.message() => Some(response?.ok_or_else(stream_ended)?),
                () = self.context.news.notified() => None,
            };
            if response.is_some() {
                tries.answered();
                self.confirmed.notify_one();
                self.note_registration(Registration::Done);
            }
            let is_stalled = self.context.with(|state, now| {
                if let Some(response) = response {
                    state.protocol.receive(response, &mut state.pool, now);
                }
                while let Some(report) = state.protocol.report(&state.pool, now) {
                    send(Request::Report(report));
                }
                state.protocol.is_stalled(now)
            });
            if is_stalled {
                return Err(stalled());
            }
        }
    }

    /// Ticks the protocol, and has the stream look for something to report, until the lease runs out.
    async fn keep_time(&self) -> Ending {
        loop {
            let lease_left = self.context.with(|state, now| {
                state.protocol.tick(&mut state.pool, now);
                let lease_ends = state.protocol.lease_ends();
                lease_ends.map(|ends| ends.saturating_duration_since(now))
            });
            if lease_left == Some(Duration::ZERO) {
                return Ending::LeaseLost;
            }
            self.context.news.notify_one();
            sleep(lease_left.unwrap_or(TICK).min(TICK)).await;
        }
    }

    /// An idle pool is not measured, so that it has nothing new to report.
    async fn watch_cpu(&self) -> Ending {
        let mut handled_before = 0;
        loop {
            sleep(cpu::INTERVAL).await;
            let used = self
                .context
                .with(|state, _| state.pool.stats().pool.unwrap_or_default());
            let is_idle = used.handled == handled_before && used.busy == 0;
            handled_before = used.handled;
            let cpu = if is_idle {
                None
            } else {
                tokio::task::spawn_blocking(cpu::measure).await.ok().flatten()
            };
            self.context.with(|state, _| state.pool.cpu = cpu);
        }
    }

    /// The worker stays attached meanwhile, since a handler that is still running needs its lease.
    async fn stop_when_told(&self) {
        self.context.stop.cancelled().await;
        let within_grace = timeout(self.grace, self.hurry.run_until_cancelled(self.empty_pool())).await;
        let all_ended = matches!(within_grace, Ok(Some(())));
        if !all_ended {
            self.abort_handlers().await;
        }
        while !self.context.with(|state, _| state.protocol.is_settled()) {
            self.confirmed.notified().await;
        }
    }

    /// Tells the running handlers to stop, and waits until they have.
    async fn abort_handlers(&self) {
        self.context.with(|state, _| state.abort.cancel());
        self.empty_pool().await;
    }

    /// Takes no more work, and waits until every instance has ended.
    async fn empty_pool(&self) {
        self.context
            .with(|state, now| state.protocol.close(&mut state.pool, now));
        self.context.news.notify_one();
        while self.context.with(|state, _| state.pool.size() > 0) {
            self.context.instance_ended.notified().await;
        }
    }

    /// Tells the cluster that every handler has ended.
    ///
    /// After a lost lease, drains report this worker's handlers as lost until this call gets through. So it then goes
    /// on trying for as long as the cluster is unavailable, unless the worker is told to stop.
    async fn leave(&self, is_lease_lost: bool) -> Result<(), Error> {
        let leaving = self.context.with(|state, _| {
            if !state.protocol.is_registered() {
                return None;
            }
            let request = state.protocol.leave();
            // Outcomes that did not fit in the request are never sent.
            let carries_all = state.protocol.is_settled();
            Some((request, carries_all))
        });
        let Some((request, carries_all)) = leaving else {
            return Ok(());
        };
        loop {
            match self.send_leave(request.clone()).await {
                Err(Error::Unavailable(cause)) if is_lease_lost && !self.context.stop.is_cancelled() => {
                    tracing::warn!("{cause}; still trying")
                }
                Ok(()) if !carries_all => return Err(Error::LeaseLost),
                result => return result,
            }
        }
    }

    async fn send_leave(&self, request: LeaveRequest) -> Result<(), Error> {
        let has_outcomes = !request.settlements.is_empty();
        let response = call!(self.client, WorkServiceClient::leave, request).await?;
        if has_outcomes && !response.settled {
            Err(Error::LeaseLost)
        } else {
            Ok(())
        }
    }
}
