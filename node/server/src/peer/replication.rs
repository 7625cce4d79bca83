//! openraft's calls to other nodes.

use std::collections::VecDeque;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use latchq_store::{Member, NodeId, Snapshot, SnapshotFiles, Types, Vote};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{AppendResult, VoteRequest};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

use super::gathering::{Gathering, payload_bytes};
use super::links::{Link, Traffic};
use super::{Append, Ballot, HandedOver, Handover, Installed, Links, Replicated, Voted, snapshot};

/// How much replication may be unanswered at once.
const PIPELINE_BYTES: usize = 8 << 20;
const PIPELINE_REQUESTS: usize = 64;
/// A stream with no answer for this long is hung. It would also block purging.
const NO_PROGRESS: Duration = Duration::from_secs(5);

type RpcResult<T> = Result<T, RPCError<Types>>;

pub(crate) struct Network {
    link: Link,
    /// Heartbeats come one to a stream, so a unary call serves them better.
    pipelined: bool,
}

impl RaftNetworkFactory<Types> for Links {
    type Network = Network;

    async fn new_client(&mut self, id: NodeId, member: &Member) -> Network {
        Network {
            link: self.to(id, member),
            pipelined: true,
        }
    }

    async fn new_heartbeat_client(&mut self, id: NodeId, member: &Member) -> Network {
        Network {
            link: self.to(id, member),
            pipelined: false,
        }
    }
}

/// Every failure counts as unreachable, because openraft retries any other kind at once.
fn unreachable(status: Status) -> RPCError<Types> {
    Unreachable::new(&status).into()
}

/// The appends that are on their way, oldest first: the size of each, and the index of its first entry.
#[derive(Default)]
struct Unanswered(VecDeque<(usize, Option<u64>)>);

impl Unanswered {
    fn push(&mut self, append: &Append) {
        self.0.push_back((
            payload_bytes(append),
            append.entries.first().map(|entry| entry.log_id.index),
        ));
    }

    fn pop(&mut self) {
        self.0.pop_front();
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn has_room(&self) -> bool {
        self.0.len() < PIPELINE_REQUESTS && self.0.iter().map(|(bytes, _)| bytes).sum::<usize>() < PIPELINE_BYTES
    }

    fn first_entry(&self) -> Option<u64> {
        self.0.iter().find_map(|(_, first)| *first)
    }
}

impl Network {
    async fn ballot(&self, request: VoteRequest<Types>, pre_vote: bool) -> RpcResult<Voted> {
        let mut client = self.link.client(Traffic::Control).map_err(unreachable)?;
        self.link
            .links
            .in_time(client.vote(self.link.request(Ballot { request, pre_vote })))
            .await
            .map_err(unreachable)
    }

    async fn pipeline(
        &self,
        mut appends: impl Stream<Item = Append> + Send + Unpin + 'static,
    ) -> Result<BoxStream<'static, RpcResult<AppendResult<Types>>>, Status> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let request = self.link.request(UnboundedReceiverStream::new(outgoing));
        let mut answers = self
            .link
            .links
            .in_time(self.link.client(Traffic::Replication)?.replicate(request))
            .await?;
        Ok(Box::pin(async_stream::try_stream! {
            let mut unanswered = Unanswered::default();
            let (mut gathering, mut more, mut progressed) = (Gathering::new(), true, Instant::now());
            let mut alarm = std::pin::pin!(sleep_until(progressed));
            loop {
                gathering.has_clients |= !more;
                if let Some(append) = gathering.take() {
                    if unanswered.is_empty() {
                        progressed = Instant::now();
                    }
                    unanswered.push(&append);
                    // If the stream is gone, its answers say why.
                    let _ = requests.send(append);
                }
                if !more && unanswered.is_empty() {
                    break;
                }
                let has_room = unanswered.has_room();
                let wake = gathering.due().or((!unanswered.is_empty()).then(|| progressed + NO_PROGRESS));
                // Setting a timer earlier wakes the runtime's driver, so one that will ring soon enough is left alone.
                if let Some(wake) = wake.filter(|wake| alarm.is_elapsed() || *wake < alarm.deadline()) {
                    alarm.as_mut().reset(wake);
                }
                let answer = tokio::select! {
                    biased;
                    append = appends.next(), if more && has_room => {
                        more = append.is_some();
                        if let Some(append) = append {
                            gathering.add(append, unanswered.first_entry());
                        }
                        continue;
                    }
                    answer = answers.message() => answer,
                    () = &mut alarm, if wake.is_some() => {
                        if unanswered.is_empty() || progressed.elapsed() < NO_PROGRESS {
                            continue;
                        }
                        Ok(None)
                    }
                };
                let stopped = || Status::unavailable("replication has stopped");
                let answer = answer.and_then(|answer| answer.ok_or_else(stopped));
                let Replicated { appended, has_clients } = answer.map_err(unreachable)?;
                unanswered.pop();
                (gathering.has_clients, progressed) = (has_clients, Instant::now());
                yield appended.into();
            }
        }))
    }
}

impl RaftNetworkV2<Types> for Network {
    type SnapshotData = SnapshotFiles;

    async fn append_entries(&mut self, append: Append, _: RPCOption) -> RpcResult<AppendResult<Types>> {
        let mut client = self.link.client(Traffic::Control).map_err(unreachable)?;
        self.link
            .links
            .in_time(client.heartbeat(self.link.request(append)))
            .await
            .map(Into::into)
            .map_err(unreachable)
    }

    fn stream_append<'s, S>(
        &'s mut self,
        appends: S,
        option: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<AppendResult<Types>>>>>
    where
        S: Stream<Item = Append> + Send + Unpin + 'static,
    {
        if !self.pipelined {
            return stream_append_sequential(self, appends, option);
        }
        Box::pin(async {
            self.pipeline(appends)
                .await
                .map(|answers| answers as BoxStream<'s, _>)
                .map_err(unreachable)
        })
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<Voted> {
        self.ballot(request, false).await
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<Voted> {
        self.ballot(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<Installed, StreamingError<Types>> {
        tokio::select! {
            installed = snapshot::send(&self.link, vote, snapshot) => Ok(installed.map_err(unreachable)?),
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(&mut self, handover: Handover, _: RPCOption) -> RpcResult<HandedOver> {
        let mut client = self.link.client(Traffic::Control).map_err(unreachable)?;
        self.link
            .links
            .in_time(client.take_over(self.link.request(handover)))
            .await
            .map_err(unreachable)
    }
}
