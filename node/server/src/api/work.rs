//! A worker's stream. Its reports go to the log, and its grants come from this node's own replica.
//!
//! The sender keeps only a cursor, and reads what is live above it. So a reattach or a snapshot loses and repeats nothing.

use std::sync::Arc;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use latchq_machine::{self as machine, Command, WorkerId};
use latchq_proto::v1::work_request::Request as Said;
use latchq_proto::v1::work_service_server::WorkService;
use latchq_proto::v1::*;
use prost::Message as _;
use tokio::sync::Notify;
use tonic::{Request, Response, Status, Streaming};

use super::access::Caller;
use super::status::invalid;
use super::{Answer, Api, Responses, parse, render};
use crate::cluster::Cluster;

/// About how much one response carries.
const RESPONSE_BYTES: u64 = 256 * 1024;
const UNCONFIRMED_REPORTS: usize = 8;

#[tonic::async_trait]
impl WorkService for Api {
    type WorkStream = Responses<WorkResponse>;

    async fn work(&self, request: Request<Streaming<WorkRequest>>) -> Answer<Self::WorkStream> {
        let (cluster, (caller, requests)) = (self.0.clone(), self.admit(request)?);
        self.stream(
            &caller.clone(),
            async_stream::try_stream! {
                let mut session = Session::attach(cluster, caller, requests).await?;
                while let Some(response) = session.next().await? {
                    yield response;
                }
            },
        )
    }

    async fn leave(&self, request: Request<LeaveRequest>) -> Answer<LeaveResponse> {
        let request = self.admit(request)?.1;
        let settlements = parse::settlements(request.settlements).map_err(invalid)?;
        let reply = self.0.commit(Command::Leave { worker: WorkerId(request.worker_id), settlements }).await?;
        Ok(Response::new(LeaveResponse { settled: reply == machine::Reply::Done }))
    }
}

struct Session {
    cluster: Arc<Cluster>,
    caller: Caller,
    attach: machine::Attach,
    requests: Streaming<WorkRequest>,
    woken: Arc<Notify>,
    /// Each resolves to its sequence once this node has applied it, so a node that falls behind looks stalled.
    reports: FuturesOrdered<BoxFuture<'static, Result<u64, Status>>>,
    confirmed: u64,
    sent: Sent,
}

/// What the worker has been told.
#[derive(Default)]
struct Sent {
    token: u64,
    confirmed: Option<u64>,
    gates: Vec<machine::Gate>,
    overrides: Option<Vec<(Option<String>, machine::PoolOverride)>>,
}

impl Session {
    async fn attach(
        cluster: Arc<Cluster>,
        caller: Caller,
        mut requests: Streaming<WorkRequest>,
    ) -> Result<Session, Status> {
        let Some(WorkRequest { request: Some(Said::Attach(attach)) }) = requests.message().await? else {
            return Err(invalid("the first request must be an Attach"));
        };
        caller.may_attach(&attach)?;
        let sent = Sent { token: attach.received_token, ..Sent::default() };
        let attach = parse::attach(attach).map_err(invalid)?;
        // Made first, so that the worker is detached even if the stream is dropped during the commit.
        let session = Session {
            cluster,
            caller,
            attach,
            requests,
            woken: Arc::default(),
            reports: FuturesOrdered::new(),
            confirmed: 0,
            sent,
        };
        session.cluster.commit(Command::Attach(session.attach.clone())).await?;
        session.cluster.state.lock().add_sender(session.attach.worker, session.woken.clone());
        session.woken.notify_one();
        Ok(session)
    }

    async fn next(&mut self) -> Result<Option<WorkResponse>, Status> {
        loop {
            tokio::select! {
                biased;
                request = self.requests.message(), if self.reports.len() < UNCONFIRMED_REPORTS => match request? {
                    Some(WorkRequest { request: Some(Said::Report(report)) }) => {
                        self.submit(report).await?;
                        continue;
                    }
                    Some(_) => return Err(invalid("every request after the first must be a Report")),
                    None => return Ok(None),
                },
                Some(sequence) = self.reports.next() => self.confirmed = sequence?,
                () = self.woken.notified() => {}
            }
            if let Some(response) = self.read_outbox().await? {
                return Ok(Some(response));
            }
        }
    }

    async fn submit(&mut self, report: Report) -> Result<(), Status> {
        self.caller.may_settle(&report.settlements)?;
        let (cluster, sequence) = (self.cluster.clone(), report.sequence);
        let committed = cluster.submit(&Command::Report(parse::report(report, &self.attach).map_err(invalid)?)).await?;
        self.reports.push_back(Box::pin(async move { cluster.applied(committed.await?.0).await.map(|()| sequence) }));
        Ok(())
    }

    /// What the worker has not been told yet, if anything.
    async fn read_outbox(&mut self) -> Result<Option<WorkResponse>, Status> {
        let machine::Attach { worker, attachment, .. } = self.attach;
        let read = {
            let replica = self.cluster.state.lock();
            let outbox = replica.machine().outbox(worker, attachment, self.sent.token, RESPONSE_BYTES);
            outbox.map(|outbox| {
                (replica.read_bodies(outbox.grants.iter().map(|grant| (grant.queue, grant.ids.clone()))), outbox)
            })
        };
        let (bodies, outbox) = read.map_err(|refusal| self.cluster.refused(&refusal))?;
        let mut bodies = bodies.finish().await.map_err(|error| self.cluster.fail(error))?.into_iter();
        if !outbox.grants.is_empty() {
            // There may be more.
            self.woken.notify_one();
        }

        let mut deliveries = Vec::with_capacity(outbox.grants.len());
        for machine::Grant { subscription, first_token, ids, attempt, .. } in outbox.grants {
            let mut messages = Vec::with_capacity((ids.end - ids.start) as usize);
            for (token, body) in (first_token..first_token + (ids.end - ids.start)).zip(&mut bodies) {
                match Message::decode_length_delimited(body) {
                    Ok(message) => messages.push(message),
                    // It was taken back and finished during the read.
                    Err(_) if !self.cluster.state.lock().machine().is_live(worker, token) => return Ok(None),
                    Err(error) => {
                        return Err(self
                            .cluster
                            .fail(format_args!("the body of a live message is missing or damaged: {error}")));
                    }
                }
            }
            deliveries.push(Deliveries {
                subscription: subscription.into(),
                first_token,
                first_id: ids.start,
                attempt,
                messages,
            });
        }

        let changed =
            outbox.gates.iter().zip(0..).filter(|(gate, index)| self.sent.gates.get(*index as usize) != Some(gate));
        let gates: Vec<_> =
            changed.map(|(gate, subscription)| Gate { subscription, closed: gate.closed, epoch: gate.epoch }).collect();
        let overrides = (self.sent.overrides.as_ref() != Some(&outbox.overrides))
            .then(|| PoolOverrides { overrides: outbox.overrides.iter().map(render::pool_override).collect() });
        let is_news = !deliveries.is_empty()
            || !gates.is_empty()
            || overrides.is_some()
            || self.sent.confirmed != Some(self.confirmed);
        let token = deliveries.last().map_or(self.sent.token, |last| last.first_token + last.messages.len() as u64 - 1);
        self.sent =
            Sent { token, confirmed: Some(self.confirmed), gates: outbox.gates, overrides: Some(outbox.overrides) };
        Ok(is_news.then_some(WorkResponse { confirmed: self.confirmed, gates, overrides, deliveries }))
    }
}

impl Drop for Session {
    /// Stops the worker's grants. If that fails, its next Attach or the end of its lease does.
    fn drop(&mut self) {
        let (cluster, machine::Attach { worker, attachment, .. }) = (self.cluster.clone(), &self.attach);
        cluster.state.lock().remove_sender(*worker, &self.woken);
        let detach = Command::Detach { worker: *worker, attachment: *attachment };
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { cluster.commit(detach).await });
        }
    }
}
