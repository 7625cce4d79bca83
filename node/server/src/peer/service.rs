//! Answering other nodes.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use openraft::async_runtime::WatchReceiver;
use tonic::{Request, Response, Status, Streaming};

use super::peer_server::{Peer, PeerServer};
use super::*;
use crate::cluster::Cluster;
use crate::{clock, proposer};

pub(crate) struct Service(Arc<Cluster>);

pub(crate) fn service(cluster: Arc<Cluster>) -> PeerServer<Service> {
    PeerServer::new(Service(cluster)).max_decoding_message_size(MESSAGE_BYTES)
}

/// Probes a member, which may be this node.
pub(crate) async fn probe(cluster: &Cluster, member: &latchq_store::Member) -> Option<Probed> {
    if member.name == cluster.config.name {
        Some(describe(cluster).await)
    } else {
        cluster.links.probe(member).await.ok()
    }
}

async fn describe(cluster: &Cluster) -> Probed {
    // Not from the metrics, which are blank for a moment after a start.
    let formed = cluster.raft.is_initialized().await.unwrap_or(true);
    let metrics = cluster.raft.metrics();
    let metrics = metrics.borrow_watched();
    Probed {
        name: cluster.config.name.clone(),
        id: cluster.id,
        cluster: cluster.directory.cluster_id(),
        formed,
        start_paused: cluster.config.start_paused,
        wall_time: clock::wall_time(),
        term: metrics.current_term,
        applied: metrics.last_applied.map(|id| id.index),
        purged: metrics.purged.map(|id| id.index),
    }
}

impl Service {
    /// Refuses a call that is meant for another cluster, or for an earlier node at this address.
    fn open<T>(&self, request: Request<T>) -> Result<T, Status> {
        let own = self.0.directory.cluster_id().map(|cluster| addressee(Some(cluster), self.0.id));
        match (request.metadata().get(ADDRESSEE), own) {
            (Some(named), Some(own)) if *named == own => Ok(request.into_inner()),
            _ => Err(Status::failed_precondition("this is not the node, or not the cluster, that the call names")),
        }
    }
}

fn answer<T>(result: Result<T, impl std::fmt::Display>) -> Result<Response<T>, Status> {
    result.map(Response::new).map_err(stopped)
}

fn stopped(error: impl std::fmt::Display) -> Status {
    Status::unavailable(error.to_string())
}

fn until_broken<T>(stream: Streaming<T>) -> impl Stream<Item = T> {
    tokio_stream::StreamExt::map_while(stream, Result::ok)
}

#[tonic::async_trait]
impl Peer for Service {
    type ReplicateStream = BoxStream<'static, Result<Appended, Status>>;
    type ForwardStream = BoxStream<'static, Result<Committed, Status>>;

    async fn probe(&self, _: Request<()>) -> Result<Response<Probed>, Status> {
        Ok(Response::new(describe(&self.0).await))
    }

    /// Until Raft has started, a founder that crashed halfway may offer another cluster.
    async fn accept(&self, request: Request<latchq_store::Cluster>) -> Result<Response<()>, Status> {
        let (founding, listed) = (request.into_inner(), &self.0.config.peers.0);
        let as_listed = founding.founders.len() == listed.len()
            && founding.founders.values().all(|founder| listed.iter().any(|peer| peer.name == founder.name));
        if !as_listed {
            tracing::warn!("refusing to join a cluster whose nodes are not those in --peers");
        }
        if !as_listed
            || !founding.founders.contains_key(&self.0.id)
            || self.0.raft.is_initialized().await.map_err(stopped)?
        {
            return Err(Status::failed_precondition("this node cannot join that cluster"));
        }
        answer(self.0.directory.accept(founding))
    }

    async fn vote(&self, request: Request<Ballot>) -> Result<Response<Voted>, Status> {
        match self.open(request)? {
            Ballot { request, pre_vote: true } => answer(self.0.raft.pre_vote(request).await),
            Ballot { request, pre_vote: false } => answer(self.0.raft.vote(request).await),
        }
    }

    async fn heartbeat(&self, request: Request<Append>) -> Result<Response<Appended>, Status> {
        answer(self.0.raft.append_entries(self.open(request)?).await.map(Into::into))
    }

    async fn replicate(&self, request: Request<Streaming<Append>>) -> Result<Response<Self::ReplicateStream>, Status> {
        let results = self.0.raft.stream_append(until_broken(self.open(request)?));
        Ok(Response::new(results.map(|result| result.map(Into::into).map_err(stopped)).boxed()))
    }

    async fn install(&self, request: Request<Streaming<SnapshotPiece>>) -> Result<Response<Installed>, Status> {
        let (vote, snapshot) = snapshot::receive(self.open(request)?, self.0.state.incoming_snapshot()?).await?;
        tracing::info!(index = snapshot.meta.last_log_id.map(|id| id.index), "installing a snapshot");
        answer(self.0.raft.install_full_snapshot(vote, snapshot).await)
    }

    async fn take_over(&self, request: Request<Handover>) -> Result<Response<HandedOver>, Status> {
        answer(self.0.raft.handle_transfer_leader(self.open(request)?).await)
    }

    async fn forward(&self, request: Request<Streaming<Forwarded>>) -> Result<Response<Self::ForwardStream>, Status> {
        Ok(Response::new(proposer::serve(self.0.clone(), until_broken(self.open(request)?))))
    }

    async fn read_index(&self, request: Request<()>) -> Result<Response<u64>, Status> {
        self.open(request)?;
        self.0.read_index().await.map(Response::new)
    }
}
