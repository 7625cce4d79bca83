//! Connections to other nodes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use latchq_proto::window;
use latchq_store::{Cluster, Directory, Member, NodeId};
use parking_lot::Mutex;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status, Streaming};

use super::peer_client::PeerClient;
use super::{ADDRESSEE, Committed, Forwarded, MESSAGE_BYTES, Probed, addressee};
use crate::Peers;
use crate::relay::Lane;

const PING: Duration = Duration::from_secs(1);

/// Each has a connection of its own, so that a heartbeat never waits behind a batch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Traffic {
    Control,
    Replication,
    Publishes,
    Snapshot,
}

#[derive(Clone)]
pub(crate) struct Links(Arc<Shared>);

struct Shared {
    directory: Arc<Directory>,
    configured: Peers,
    call_timeout: Duration,
    channels: Mutex<HashMap<(String, Traffic), Channel>>,
}

pub(crate) fn endpoint(address: &str) -> Option<Endpoint> {
    let endpoint = Endpoint::from_shared(format!("http://{address}")).ok();
    endpoint.filter(|endpoint| endpoint.uri().port().is_some() && endpoint.uri().path() == "/")
}

impl Links {
    pub fn new(directory: Arc<Directory>, configured: Peers, election_timeout: Duration) -> Links {
        Links(Arc::new(Shared {
            directory,
            configured,
            call_timeout: 3 * election_timeout,
            channels: Mutex::default(),
        }))
    }

    pub fn to(&self, id: NodeId, member: &Member) -> Link {
        Link { links: self.clone(), id, member: member.clone() }
    }

    /// `--peers` outranks the address that the cluster has stored, so that a node can move.
    pub fn address<'a>(&'a self, member: &'a Member) -> &'a str {
        &self.0.configured.0.iter().find(|peer| peer.name == member.name).unwrap_or(member).address
    }

    fn client(&self, member: &Member, traffic: Traffic) -> Result<PeerClient<Channel>, Status> {
        let key = (self.address(member).to_owned(), traffic);
        let mut channels = self.0.channels.lock();
        if !channels.contains_key(&key) {
            let endpoint =
                endpoint(&key.0).ok_or_else(|| Status::unavailable(format!("{} is not an address", key.0)))?;
            let channel = endpoint
                .connect_timeout(PING)
                .http2_keep_alive_interval(PING)
                .keep_alive_timeout(2 * PING)
                .keep_alive_while_idle(true)
                .initial_stream_window_size(window::STREAM_BYTES)
                .initial_connection_window_size(window::CONNECTION_BYTES)
                .max_frame_size(window::FRAME_BYTES)
                .connect_lazy();
            channels.insert(key.clone(), channel);
        }
        Ok(PeerClient::new(channels[&key].clone()).max_decoding_message_size(MESSAGE_BYTES))
    }

    /// A frozen peer never answers, and openraft cancels nothing.
    pub(super) async fn in_time<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Status> {
        let answer = tokio::time::timeout(self.0.call_timeout, call).await;
        Ok(answer.map_err(|_| Status::unavailable("the peer did not answer in time"))??.into_inner())
    }

    /// Asks whichever node is at a member's address who it is.
    pub async fn probe(&self, member: &Member) -> Result<Probed, Status> {
        self.in_time(self.client(member, Traffic::Control)?.probe(())).await
    }

    pub async fn offer(&self, member: &Member, cluster: Cluster) -> Result<(), Status> {
        self.in_time(self.client(member, Traffic::Control)?.accept(cluster)).await
    }
}

/// The way to one member of this node's cluster.
pub(crate) struct Link {
    pub(super) links: Links,
    id: NodeId,
    pub(super) member: Member,
}

impl Link {
    pub(super) fn client(&self, traffic: Traffic) -> Result<PeerClient<Channel>, Status> {
        self.links.client(&self.member, traffic)
    }

    pub(super) fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        let addressee = addressee(self.links.0.directory.cluster_id(), self.id);
        request.metadata_mut().insert(ADDRESSEE, addressee.parse().expect("it is ASCII"));
        request
    }

    pub async fn read_index(&self) -> Result<u64, Status> {
        self.links.in_time(self.client(Traffic::Control)?.read_index(self.request(()))).await
    }

    pub async fn forward(
        &self,
        lane: Lane,
        commands: impl Stream<Item = Forwarded> + Send + 'static,
    ) -> Result<Streaming<Committed>, Status> {
        let traffic = match lane {
            Lane::Urgent => Traffic::Control,
            Lane::Bulk => Traffic::Publishes,
        };
        self.links.in_time(self.client(traffic)?.forward(self.request(commands))).await
    }
}
