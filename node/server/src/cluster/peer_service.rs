//! Answering other nodes.

use std::io;
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use super::{ThisNode, formation, membership, telemetry};
use crate::group::Group;
use crate::peer::peer_server::{Peer, PeerServer};
use crate::peer::*;

type Answer<T> = Result<Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub(crate) fn routes(node: Arc<ThisNode>) -> Routes {
    let service = PeerServer::new(Service(node)).max_decoding_message_size(MESSAGE_BYTES);
    let refuse = async || release::refusal_of_first_release().into_http::<axum::body::Body>();
    let router = Routes::new(service).into_axum_router();
    router
        .route("/latchq.peer.v1.Peer/{call}", axum::routing::any(refuse))
        .into()
}

struct Service(Arc<ThisNode>);

impl Service {
    /// Opens a call to this node, whatever cluster it is in.
    fn open<T>(&self, request: Request<T>) -> Result<T, Status> {
        release::check_caller(request.metadata())?;
        Ok(request.into_inner())
    }

    /// Refuses a call that is meant for another cluster or group, or for an earlier node at this address.
    fn open_addressed<T>(&self, request: Request<T>) -> Result<(&Arc<Group>, T), Status> {
        let node = &self.0;
        let own = node
            .directory
            .cluster_id()
            .map(|cluster| addressee(cluster, node.id, node.group.id));
        match (request.metadata().get(ADDRESSEE), own) {
            (Some(named), Some(own)) if *named == own => Ok((&node.group, self.open(request)?)),
            _ => Err(Status::failed_precondition(
                "this is not the node, or not the cluster, that the call names",
            )),
        }
    }
}

fn answer<T>(result: Result<T, impl std::fmt::Display>) -> Answer<T> {
    result.map(Response::new).map_err(unavailable)
}

fn unavailable(error: impl std::fmt::Display) -> Status {
    Status::unavailable(error.to_string())
}

fn until_broken<T>(stream: Streaming<T>) -> impl Stream<Item = T> {
    tokio_stream::StreamExt::map_while(stream, Result::ok)
}

#[tonic::async_trait]
impl Peer for Service {
    type WatchPoolsStream = Answers<PoolReading>;
    type ReplicateStream = Answers<Replicated>;
    type ForwardStream = Answers<Committed>;

    async fn probe(&self, request: Request<Hello>) -> Answer<Probed> {
        self.0.links.hear(self.open(request)?);
        Ok(Response::new(self.0.describe().await))
    }

    async fn accept(&self, request: Request<Founding>) -> Answer<Nothing> {
        let offered = formation::consider_offer(&self.0, &self.open(request)?).await;
        offered.map_err(|error| Status::failed_precondition(error.to_string()))?;
        Ok(Response::new(Nothing {}))
    }

    async fn watch_pools(&self, request: Request<Nothing>) -> Answer<Self::WatchPoolsStream> {
        self.open_addressed(request)?;
        Ok(Response::new(telemetry::stream(self.0.clone()).map(Ok).boxed()))
    }

    async fn membership(&self, request: Request<MembershipRequest>) -> Answer<MembershipResponse> {
        let (_, request) = self.open_addressed(request)?;
        if let MembershipRequest::Join(joiner) = &request
            && joiner.fresh
        {
            // It has no member's address yet to announce itself to.
            self.0.links.announce(joiner.id, joiner.member.address.clone());
        }
        Ok(Response::new(membership::answer(self.0.clone(), request).await))
    }

    async fn vote(&self, request: Request<Ballot>) -> Answer<Voted> {
        let (group, ballot) = self.open_addressed(request)?;
        answer(group.answer_ballot(ballot).await)
    }

    async fn heartbeat(&self, request: Request<Append>) -> Answer<Appended> {
        let (group, append) = self.open_addressed(request)?;
        answer(group.answer_heartbeat(append).await)
    }

    async fn replicate(&self, request: Request<Streaming<Append>>) -> Answer<Self::ReplicateStream> {
        let (group, appends) = self.open_addressed(request)?;
        let answers = group.answer_appends(until_broken(appends));
        Ok(Response::new(answers.map_err(unavailable).boxed()))
    }

    async fn install(&self, request: Request<Streaming<SnapshotPiece>>) -> Answer<Installed> {
        let (group, pieces) = self.open_addressed(request)?;
        let incoming = snapshot::receive(pieces.map_err(io::Error::other)).await?;
        answer(group.install_snapshot(incoming).await)
    }

    async fn take_over(&self, request: Request<Handover>) -> Answer<HandedOver> {
        let (group, handover) = self.open_addressed(request)?;
        answer(group.answer_handover(handover).await)
    }

    async fn check_leader(&self, request: Request<Nothing>) -> Answer<LeaderCheck> {
        let (group, _) = self.open_addressed(request)?;
        Ok(Response::new(group.answer_leader_check()))
    }

    async fn forward(&self, request: Request<Streaming<Forwarded>>) -> Answer<Self::ForwardStream> {
        let (group, commands) = self.open_addressed(request)?;
        let answers = group.answer_commands(until_broken(commands));
        Ok(Response::new(answers.map_err(unavailable).boxed()))
    }

    async fn read_index(&self, request: Request<Nothing>) -> Answer<ReadIndex> {
        let (group, _) = self.open_addressed(request)?;
        answer(group.read_index().await.map(|index| ReadIndex { index }))
    }
}
