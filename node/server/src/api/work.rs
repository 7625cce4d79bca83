//! A worker's stream. Its reports go to the log, and its grants come from this node's own replica.

use std::sync::Arc;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use latchq_machine::{self as machine, Command, WorkerId};
use latchq_proto::v1::work_request::Request as Said;
use latchq_proto::v1::work_service_server::WorkService;
use latchq_proto::v1::*;
use tonic::{Request, Response, Status, Streaming};

use super::access::Caller;
use super::sender::Sender;
use super::status::invalid;
use super::{Answer, Api, Responses, parse, receive};
use crate::cluster::Cluster;
use crate::meter::Meter;

/// About how much one response carries.
const RESPONSE_BYTES: u64 = 256 * 1024;
const UNCONFIRMED_REPORTS: usize = 8;

#[tonic::async_trait]
impl WorkService for Api {
    type WorkStream = Responses<WorkResponse>;

    async fn receive(&self, request: Request<ReceiveRequest>) -> Answer<ReceiveResponse> {
        let meter = request.extensions().get::<Meter>().cloned().unwrap_or_default();
        let (caller, request) = self.admit(request)?;
        tokio::select! {
            messages = receive::receive(&self.0, request, &meter) => {
                Ok(Response::new(ReceiveResponse { messages: messages? }))
            }
            status = self.revoked(&caller) => Err(status),
        }
    }

    async fn extend(&self, request: Request<ExtendRequest>) -> Answer<ExtendResponse> {
        receive::extend(&self.0, self.admit(request)?.1)
            .await
            .map(|()| Response::new(ExtendResponse {}))
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Answer<SettleResponse> {
        receive::settle(&self.0, self.admit(request)?.1)
            .await
            .map(|settled| Response::new(SettleResponse { settled }))
    }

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
        let reply = self
            .0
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
    sender: Sender,
    caller: Caller,
    attach: machine::Attach,
    requests: Streaming<WorkRequest>,
    /// Each resolves to its sequence once this node has applied it, so a node that falls behind looks stalled.
    reports: FuturesOrdered<BoxFuture<'static, Result<u64, Status>>>,
    confirmed: u64,
}

impl Session {
    async fn attach(
        cluster: Arc<Cluster>,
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
        let (received_token, attach) = (attach.received_token, parse::attach(attach).map_err(invalid)?);
        // Made first, so that the worker is detached even if the stream is dropped during the commit.
        let sender = Sender::new(cluster.clone(), &attach, received_token);
        let session = Session {
            sender,
            caller,
            attach,
            requests,
            reports: FuturesOrdered::new(),
            confirmed: 0,
        };
        cluster.commit(Command::Attach(session.attach.clone())).await?;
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
        let (cluster, sequence) = (self.sender.cluster.clone(), report.sequence);
        let committed = cluster
            .submit(&Command::Report(parse::report(report, &self.attach).map_err(invalid)?))
            .await?;
        self.reports.push_back(Box::pin(async move {
            cluster.applied(committed.await?.0).await.map(|()| sequence)
        }));
        Ok(())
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
