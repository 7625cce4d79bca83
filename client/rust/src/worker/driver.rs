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

use super::instance::Shared;
use super::pool::{Lane, Limits, Pool};
use super::protocol::Protocol;
use super::{WorkerBuilder, cpu};
use crate::client::call;
use crate::connection::{Tries, service, stream_ended};
use crate::error::reason_of;
use crate::{Client, Error};

const TICK: Duration = Duration::from_millis(50);

struct Driver {
    client: Client,
    shared: Arc<Shared>,
    grace: Duration,
    /// Ends the grace early.
    hurry: CancellationToken,
    confirmed: Notify,
    /// The first failure to register, until a registration takes its place.
    contact: watch::Sender<Option<Result<(), Error>>>,
}

enum Ending {
    Stopped,
    LeaseLost,
    Refused(Error),
}

pub(super) async fn run(
    worker: WorkerBuilder,
    stop: CancellationToken,
    hurry: CancellationToken,
    contact: watch::Sender<Option<Result<(), Error>>>,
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
    let lanes = handlers.iter().map(|(subscription, _)| {
        let own = Limits {
            min: subscription.min,
            max: subscription.max.unwrap_or(limits::MAX_POOL_SIZE),
            ..limits
        };
        Lane::new(subscription.wire.consumer_name(), own)
    });
    let subscriptions: Vec<_> = handlers
        .iter()
        .map(|(subscription, _)| subscription.wire.clone())
        .collect();
    let new_protocol = |now| Protocol::new(rand::random(), &name, lease, subscriptions.clone(), now);
    let pool = Pool::new(limits, lanes.collect(), Instant::now());
    let shared = Shared::new(pool, new_protocol(Instant::now()), stop_after, handlers, stop);
    let driver = Driver {
        client,
        shared,
        grace,
        hurry,
        confirmed: Notify::new(),
        contact,
    };
    loop {
        let ending = tokio::select! {
            ending = driver.stay_attached() => ending,
            ending = driver.keep_time() => ending,
            ending = driver.watch_cpu() => ending,
            () = driver.stop_when_told() => Ending::Stopped,
        };
        if let Ending::LeaseLost = ending {
            tracing::warn!(
                worker = name,
                "the lease ran out; ending the handlers and registering afresh"
            );
        }
        driver.shared.with(|state, _| state.abort.cancel());
        driver.empty_pool().await;
        let left = driver.leave(matches!(ending, Ending::LeaseLost)).await;
        match ending {
            Ending::Refused(error) => return Err(error),
            _ if driver.shared.stop.is_cancelled() => return left,
            _ => driver.shared.with(|state, now| {
                (state.protocol, state.abort) = (new_protocol(now), CancellationToken::new());
                state.pool.set_closed(false, now);
            }),
        }
    }
}

impl Driver {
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
                    self.note_contact(Err(error));
                }
                Err(error) => return Ending::Refused(error),
            }
        }
    }

    fn note_contact(&self, result: Result<(), Error>) {
        self.contact.send_if_modified(|contact| {
            let is_news = contact
                .as_ref()
                .is_none_or(|earlier| earlier.is_err() && result.is_ok());
            if is_news {
                *contact = Some(result);
            }
            is_news
        });
    }

    async fn stream(&self, tries: &mut Tries) -> Result<std::convert::Infallible, Status> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        // If the stream is gone, its response side says why.
        let send = |request| drop(requests.send(WorkRequest { request: Some(request) }));
        let stalled = || Status::unavailable("the node does not confirm the worker's reports");
        let (attach, patience) = self
            .shared
            .with(|state, now| (state.protocol.attach(now), state.protocol.patience()));
        send(Request::Attach(attach));
        let mut node = service!(WorkServiceClient, tries.channel());
        let mut responses = timeout(patience, node.work(UnboundedReceiverStream::new(outgoing)))
            .await
            .map_err(|_| stalled())??
            .into_inner();
        loop {
            let response = tokio::select! {
                biased;
                response = responses.message() => Some(response?.ok_or_else(stream_ended)?),
                () = self.shared.news.notified() => None,
            };
            if response.is_some() {
                tries.answered();
                self.confirmed.notify_one();
                self.note_contact(Ok(()));
            }
            self.shared.with(|state, now| {
                if let Some(response) = response {
                    state.protocol.receive(response, &mut state.pool, now);
                }
                while let Some(report) = state.protocol.report(&state.pool, now) {
                    send(Request::Report(report));
                }
                if state.protocol.is_stalled(now) {
                    Err(stalled())
                } else {
                    Ok(())
                }
            })?;
        }
    }

    async fn keep_time(&self) -> Ending {
        loop {
            let lease_left = self.shared.with(|state, now| {
                state.protocol.tick(&mut state.pool, now);
                state
                    .protocol
                    .lease_ends()
                    .map(|ends| ends.saturating_duration_since(now))
            });
            if lease_left == Some(Duration::ZERO) {
                return Ending::LeaseLost;
            }
            self.shared.news.notify_one();
            sleep(lease_left.unwrap_or(TICK).min(TICK)).await;
        }
    }

    /// An idle pool is not measured, so that it has nothing new to report.
    async fn watch_cpu(&self) -> Ending {
        let mut handled = 0;
        loop {
            sleep(cpu::INTERVAL).await;
            let used = self.shared.with(|state, _| state.pool.stats().pool.unwrap_or_default());
            let is_idle = std::mem::replace(&mut handled, used.handled) == used.handled && used.busy == 0;
            let cpu = if is_idle {
                None
            } else {
                tokio::task::spawn_blocking(cpu::measure).await.ok().flatten()
            };
            self.shared.with(|state, _| state.pool.cpu = cpu);
        }
    }

    /// The worker stays attached meanwhile, since a handler that is still running needs its lease.
    async fn stop_when_told(&self) {
        self.shared.stop.cancelled().await;
        if !matches!(
            timeout(self.grace, self.hurry.run_until_cancelled(self.empty_pool())).await,
            Ok(Some(()))
        ) {
            self.shared.with(|state, _| state.abort.cancel());
            self.empty_pool().await;
        }
        while !self.shared.with(|state, _| state.protocol.is_settled()) {
            self.confirmed.notified().await;
        }
    }

    async fn empty_pool(&self) {
        self.shared
            .with(|state, now| state.protocol.close(&mut state.pool, now));
        self.shared.news.notify_one();
        while self.shared.with(|state, _| state.pool.size() > 0) {
            self.shared.instance_ended.notified().await;
        }
    }

    /// Tells the cluster that every handler has ended. After a lost lease that clears the loss, so it must get through.
    async fn leave(&self, persist: bool) -> Result<(), Error> {
        let leaving = self.shared.with(|state, _| {
            state
                .protocol
                .lease_ends()
                .map(|_| (state.protocol.leave(), state.protocol.is_settled()))
        });
        let Some((request, carries_all)) = leaving else {
            return Ok(());
        };
        loop {
            match self.send_leave(request.clone()).await {
                Err(Error::Unavailable(cause)) if persist && !self.shared.stop.is_cancelled() => {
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
