//! openraft's calls to other nodes.

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use latchq_store::{Member, NodeId, Snapshot, SnapshotFiles, Types, Vote};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};

use super::gathering::AppendRequest;
use super::link::Link;
use super::links::Traffic;
use super::pipeline::Pipeline;
use super::{Ballot, GroupLinks, PeerError, snapshot};

type RpcResult<T> = Result<T, RPCError<Types>>;

/// Every failure counts as unreachable, because openraft retries any other kind at once.
impl From<PeerError> for RPCError<Types> {
    fn from(error: PeerError) -> Self {
        Unreachable::new(&error).into()
    }
}

pub(crate) struct Network {
    link: Link,
    /// Heartbeats come one to a stream, so a unary call serves them better.
    pipelined: bool,
}

impl RaftNetworkFactory<Types> for GroupLinks {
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

impl Network {
    async fn ask_for_vote(&self, ballot: Ballot) -> RpcResult<VoteResponse<Types>> {
        let mut client = self.link.client(Traffic::Control)?;
        let call = client.vote(self.link.request(ballot));
        Ok(self.link.links.in_time(call).await?.into())
    }
}

impl RaftNetworkV2<Types> for Network {
    type SnapshotData = SnapshotFiles;

    async fn append_entries(&mut self, append: AppendRequest, _: RPCOption) -> RpcResult<AppendResult<Types>> {
        let mut client = self.link.client(Traffic::Control)?;
        let call = client.heartbeat(self.link.request(append.into()));
        Ok(self.link.links.in_time(call).await?.into())
    }

    fn stream_append<'s, S>(
        &'s mut self,
        appends: S,
        option: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendRequest> + Send + Unpin + 'static,
    {
        if !self.pipelined {
            return stream_append_sequential(self, appends, option);
        }
        Box::pin(async {
            let mut pipeline = Pipeline::open(&self.link, appends).await?;
            let answers = async_stream::try_stream! {
                while let Some(answer) = pipeline.next_answer().await? {
                    yield answer;
                }
            };
            Ok(answers.boxed())
        })
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        self.ask_for_vote(Ballot::new(request, false)).await
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        self.ask_for_vote(Ballot::new(request, true)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            installed = snapshot::send(&self.link, vote, snapshot) => {
                let installed = installed.map_err(RPCError::from)?;
                Ok(SnapshotResponse::new(installed.vote.into()))
            }
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        handover: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        let mut client = self.link.client(Traffic::Control)?;
        let call = client.take_over(self.link.request(handover.into()));
        Ok(self.link.links.in_time(call).await?.into())
    }
}
