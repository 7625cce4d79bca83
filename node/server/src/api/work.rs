//! A worker's stream. Its reports go to the log, and its grants come from this node's own replica.

use std::sync::Arc;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use latchq_machine::{self as machine, Command, PoolConfig, Token, WorkerId};
use latchq_proto::v1::work_request::Request as Said;
use latchq_proto::v1::work_service_server::WorkService;
use latchq_proto::v1::*;
use tonic::{Request, Response, Status, Streaming};

use super::access::Caller;
use super::sender::Sender;
use super::status::invalid;
use super::{Answer, Api, Responses, parse, receive};
use crate::cluster::ThisNode;
use crate::net::transit_limit::TransitLimit;
use crate::peer::ReportNumber;

/// About how much one response carries.
const RESPONSE_BYTES: u64 = 256 * 1024;
const UNCONFIRMED_REPORTS: usize = 8;

#[tonic::async_trait]
impl WorkService for Api {
    type WorkStream = Responses<WorkResponse>;

    async fn receive(&self, request: Request<ReceiveRequest>) -> Answer<ReceiveResponse> {
        let transit = request.extensions().get::<TransitLimit>().cloned().unwrap_or_default();
        let (caller, request) = self.admit(request)?;
        tokio::select! {
            messages = receive::receive(&self.node, request, &transit) => {
                Ok(Response::new(ReceiveResponse { messages: messages? }))
            }
            status = self.revoked(&caller) => Err(status),
        }
    }

    async fn extend(&self, request: Request<ExtendRequest>) -> Answer<ExtendResponse> {
        receive::extend(&self.node.group, self.open(request)?)
            .await
            .map(|()| Response::new(ExtendResponse {}))
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Answer<SettleResponse> {
        receive::settle(&self.node.group, self.open(request)?)
            .await
            .map(|settled| Response::new(SettleResponse { settled }))
    }

    async fn work(&self, request: Request<Streaming<WorkRequest>>) -> Answer<Self::WorkStream> {
        let (caller, requests) = self.admit(request)?;
        let node = self.node.clone();
        self.stream(
            &caller.clone(),
            async_stream::try_stream! {
                let mut session = Session::attach(node, caller, requests).await?;
                while let Some(response) = session.next().await? {
                    yield response;
                }
            },
        )
    }

    async fn leave(&self, request: Request<LeaveRequest>) -> Answer<LeaveResponse> {
        let request = self.open(request)?;
        let settlements = parse::settlements(request.settlements).map_err(invalid)?;
        let reply = self
            .node
            .group
            .commit(Command::Leave {
                worker: WorkerId(request.worker_id),
                settlements,
            })
            .await?;
        Ok(Response::new(LeaveResponse {
            settled: reply == machine::Reply::Done,
        }))
    }
}

struct Session {
    node: Arc<ThisNode>,
    sender: Sender,
    caller: Caller,
    attach: machine::Attach,
    requests: Streaming<WorkRequest>,
    /// Each resolves to its sequence once this node has applied it, so a node that falls behind looks stalled.
    reports: FuturesOrdered<BoxFuture<'static, Result<u64, Status>>>,
    confirmed: u64,
    /// The limits of the worker's pool, as this stream last logged them.
    logged_pool: Option<PoolConfig>,
}

impl Session {
    async fn attach(
        node: Arc<ThisNode>,
        caller: Caller,
        mut requests: Streaming<WorkRequest>,
    ) -> Result<Session, Status> {
        let Some(WorkRequest {
            request: Some(Said::Attach(attach)),
        }) = requests.message().await?
        else {
            return Err(invalid("the first request must be an Attach"));
        };
        caller.may_subscribe(&attach.subscriptions)?;
        let received = Token(attach.received_token);
        let attach = parse::attach(attach).map_err(invalid)?;
        // Made first, so that the worker is detached even if the stream is dropped during the commit.
        let sender = Sender::new(node.group.clone(), &attach, received);
        let session = Session {
            node: node.clone(),
            sender,
            caller,
            attach,
            requests,
            reports: FuturesOrdered::new(),
            confirmed: 0,
            logged_pool: None,
        };
        node.group.commit(Command::Attach(session.attach.clone())).await?;
        session.sender.listen();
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
                () = self.sender.woken.notified() => {}
            }
            if let Some(response) = self.sender.read(self.confirmed, RESPONSE_BYTES).await? {
                return Ok(Some(response));
            }
        }
    }

    async fn submit(&mut self, report: Report) -> Result<(), Status> {
        self.caller.may_settle(&report.settlements)?;
        let stats = report.stats.clone();
        let mut report = parse::report(report, &self.attach).map_err(invalid)?;
        let sequence = report.sequence;
        if let Some(stats) = stats {
            self.keep_stats(sequence, stats);
        }
        // The limits come with the statistics, every second, and never change.
        if report.pool == self.logged_pool {
            report.pool = None;
        } else if report.pool.is_some() {
            self.logged_pool.clone_from(&report.pool);
        }

        let group = self.node.group.clone();
        let committed = group.submit(&Command::Report(report)).await?;
        self.reports.push_back(Box::pin(async move {
            let logged = committed.await?;
            group.applied(logged.index).await?;
            Ok(sequence)
        }));
        Ok(())
    }

    fn keep_stats(&self, sequence: u64, mut stats: PoolStats) {
        stats.handlers.truncate(self.attach.subscriptions.len());
        stats.handlers.shrink_to_fit();
        let attachment = self.attach.attachment;
        self.node
            .telemetry
            .hear(self.attach.worker, ReportNumber { attachment, sequence }, stats);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.sender.part_with(Command::Detach {
            worker: self.attach.worker,
            attachment: self.attach.attachment,
        });
    }
}
