//! Answering other nodes.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};

use tonic::{Request, Response, Status, Streaming};

use super::peer_server::{Peer, PeerServer};
use super::*;
use crate::cluster::Cluster;
use crate::{clock, disk, formation, membership, proposer};

pub(crate) struct Service(Arc<Cluster>);

pub(crate) fn service(cluster: Arc<Cluster>) -> PeerServer<Service> {
    PeerServer::new(Service(cluster)).max_decoding_message_size(MESSAGE_BYTES)
}

/// Probes a member, which may be this node. Without an id, any node at its address may answer.
pub(crate) async fn try_probe(cluster: &Cluster, id: Option<NodeId>, member: &Member) -> Result<Probed, Status> {
    if id.map_or(member.name == cluster.config.name, |id| id == cluster.id) {
        Ok(describe(cluster).await)
    } else {
        cluster.links.probe(id, member).await
    }
}

/// `None` unless this very member answers.
pub(crate) async fn probe(cluster: &Cluster, (id, member): (NodeId, &Member)) -> Option<Probed> {
    try_probe(cluster, Some(id), member)
        .await
        .ok()
        .filter(|probed| probed.id == id)
}

async fn describe(cluster: &Cluster) -> Probed {
    let metrics = cluster.metrics();
    // The metrics are blank for a moment after a start. Raft itself does not answer while its disk hangs.
    let formed = metrics.current_term > 0
        || !matches!(
            tokio::time::timeout(cluster.config.election_timeout, cluster.raft.is_initialized()).await,
            Ok(Ok(false))
        );
    Probed {
        name: cluster.config.name.clone(),
        id: cluster.id,
        cluster: cluster.directory.cluster_id(),
        formed,
        alone: cluster
            .directory
            .identity()
            .cluster
            .is_some_and(|entered| entered.alone),
        address: cluster.own.address.clone(),
        leader: cluster.leader.borrow().clone().map(|leader| {
            (
                leader.id,
                Member {
                    address: cluster.links.address(Some(leader.id), &leader.member),
                    ..leader.member
                },
            )
        }),
        refused_by: cluster.refusals.current(),
        room: disk::room(cluster),
        start_paused: cluster.config.start_paused,
        wall_time: clock::wall_time(),
        term: metrics.current_term,
        applied: metrics.last_applied.map(|id| id.index),
        purged: metrics.purged.map(|id| id.index),
        lags: cluster.lags(&metrics),
        certificate_expires: cluster.certificate_expires(),
    }
}

impl Service {
    /// Refuses a call that is meant for another cluster, or for an earlier node at this address.
    fn open<T>(&self, request: Request<T>) -> Result<T, Status> {
        let own = self
            .0
            .directory
            .cluster_id()
            .map(|cluster| addressee(Some(cluster), self.0.id));
        match (request.metadata().get(ADDRESSEE), own) {
            (Some(named), Some(own)) if *named == own => Ok(request.into_inner()),
            _ => Err(Status::failed_precondition(
                "this is not the node, or not the cluster, that the call names",
            )),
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
    type ReplicateStream = BoxStream<'static, Result<Replicated, Status>>;
    type ForwardStream = BoxStream<'static, Result<Committed, Status>>;

    async fn probe(&self, request: Request<Hello>) -> Result<Response<Probed>, Status> {
        self.0.links.hear(request.into_inner());
        Ok(Response::new(describe(&self.0).await))
    }

    /// Until Raft has started, a founder that crashed halfway may offer another cluster.
    async fn accept(&self, request: Request<Founding>) -> Result<Response<()>, Status> {
        let (founding, listed, name) = (request.into_inner(), &self.0.config.peers.0, &self.0.config.name);
        let as_listed = founding.members.len() == listed.len()
            && founding
                .members
                .values()
                .all(|member| listed.iter().any(|peer| peer.name == member.name));
        if !as_listed {
            return Err(Status::failed_precondition(format!("{name} was given other --peers")));
        }
        if !founding.members.contains_key(&self.0.id) || self.0.raft.is_initialized().await.map_err(stopped)? {
            return Err(Status::failed_precondition(format!("{name} is not empty")));
        }
        answer(formation::accept(&self.0, &founding))
    }

    async fn petition(&self, request: Request<Petition>) -> Result<Response<Ruling>, Status> {
        let petition = self.open(request)?;
        if let Petition::Join {
            id,
            member,
            fresh: true,
        } = &petition
        {
            // It has no member's address yet to announce itself to.
            self.0.links.announce(*id, member.address.clone());
        }
        Ok(Response::new(membership::rule(self.0.clone(), petition).await))
    }

    async fn vote(&self, request: Request<Ballot>) -> Result<Response<Voted>, Status> {
        match self.open(request)? {
            Ballot {
                request,
                pre_vote: true,
            } => answer(self.0.raft.pre_vote(request).await),
            Ballot {
                request,
                pre_vote: false,
            } => answer(self.0.raft.vote(request).await),
        }
    }

    async fn heartbeat(&self, request: Request<Append>) -> Result<Response<Appended>, Status> {
        answer(self.0.raft.append_entries(self.open(request)?).await.map(Into::into))
    }

    async fn replicate(&self, request: Request<Streaming<Append>>) -> Result<Response<Self::ReplicateStream>, Status> {
        let results = self.0.raft.stream_append(until_broken(self.open(request)?));
        let state = self.0.state.clone();
        let answer = move |result: AppendResult<Types>| Replicated {
            appended: result.into(),
            has_clients: state.is_watched(),
        };
        Ok(Response::new(results.map_ok(answer).map_err(stopped).boxed()))
    }

    async fn install(&self, request: Request<Streaming<SnapshotPiece>>) -> Result<Response<Installed>, Status> {
        let (vote, snapshot) = snapshot::receive(self.open(request)?, &self.0.state).await?;
        tracing::info!(
            index = snapshot.meta.last_log_id.map(|id| id.index),
            "installing a snapshot"
        );
        answer(self.0.raft.install_full_snapshot(vote, snapshot).await)
    }

    async fn take_over(&self, request: Request<Handover>) -> Result<Response<HandedOver>, Status> {
        answer(self.0.raft.handle_transfer_leader(self.open(request)?).await)
    }

    async fn forward(&self, request: Request<Streaming<Forwarded>>) -> Result<Response<Self::ForwardStream>, Status> {
        Ok(Response::new(proposer::serve(
            self.0.clone(),
            until_broken(self.open(request)?),
        )))
    }

    async fn read_index(&self, request: Request<()>) -> Result<Response<u64>, Status> {
        self.open(request)?;
        self.0.read_index().await.map(Response::new)
    }
}
