//! Connections to other nodes.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use latchq_proto::window;
use latchq_store::{Directory, Member, NodeId};
use parking_lot::Mutex;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status, Streaming};

use super::peer_client::PeerClient;
use super::{ADDRESSEE, Committed, Forwarded, Founding, Hello, MESSAGE_BYTES, Probed, addressee};
use crate::credentials::loaded::{Credentials, Tls};
use crate::membership::{Petition, Ruling};
use crate::relay::Lane;
use crate::{Config, Peers};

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
    credentials: Option<Arc<Credentials>>,
    own_address: String,
    configured: Peers,
    call_timeout: Duration,
    /// Where the nodes that have moved or joined say that they are.
    announced: Mutex<HashMap<NodeId, String>>,
    suitor: Mutex<Option<String>>,
    channels: Mutex<HashMap<(String, Traffic), MadeWith>>,
}

/// A channel, and the certificates that it was made with.
type MadeWith = (Channel, Option<Arc<Tls>>);

pub(crate) fn endpoint(address: &str, tls: bool) -> Option<Endpoint> {
    let endpoint = Endpoint::from_shared(format!("{}://{address}", if tls { "https" } else { "http" })).ok();
    endpoint.filter(|endpoint| endpoint.uri().port().is_some() && endpoint.uri().path() == "/")
}

/// The channel connects when it is first used.
fn connect(address: &str, tls: Option<&Tls>) -> Result<Channel, Status> {
    let not_one = || Status::unavailable(format!("{address} is not an address"));
    let mut endpoint = endpoint(address, tls.is_some()).ok_or_else(not_one)?;
    if let Some(tls) = tls {
        endpoint = endpoint
            .tls_config(tls.to_peers.clone())
            .map_err(|error| Status::from_error(error.into()))?;
    }
    let endpoint = window::widen(endpoint)
        .connect_timeout(PING)
        .http2_keep_alive_interval(PING);
    Ok(endpoint
        .keep_alive_timeout(2 * PING)
        .keep_alive_while_idle(true)
        .connect_lazy())
}

impl Links {
    pub fn new(
        config: &Config,
        directory: Arc<Directory>,
        credentials: Option<Arc<Credentials>>,
        own_address: String,
    ) -> Links {
        Links(Arc::new(Shared {
            directory,
            credentials,
            own_address,
            configured: config.peers.clone(),
            call_timeout: 3 * config.election_timeout,
            announced: Mutex::default(),
            suitor: Mutex::default(),
            channels: Mutex::default(),
        }))
    }

    pub fn to(&self, id: NodeId, member: &Member) -> Link {
        Link {
            links: self.clone(),
            id,
            member: member.clone(),
        }
    }

    /// What a node says of itself outranks `--peers`, which outranks what the cluster has stored.
    pub fn address(&self, id: Option<NodeId>, member: &Member) -> String {
        let announced = id.and_then(|id| self.0.announced.lock().get(&id).cloned());
        announced.unwrap_or_else(|| {
            self.0
                .configured
                .0
                .iter()
                .find(|peer| peer.name == member.name)
                .unwrap_or(member)
                .address
                .clone()
        })
    }

    /// This node's address, unless it is the one that its peers have had from the start, or no address at all.
    pub fn moved_to(&self) -> Option<String> {
        let founded_at = self.0.directory.identity().cluster?.founded_at;
        let is_unspecified = self
            .0
            .own_address
            .parse()
            .is_ok_and(|address: SocketAddr| address.ip().is_unspecified());
        Some(self.0.own_address.clone()).filter(|own| Some(own) != founded_at.as_ref() && !is_unspecified)
    }

    pub(super) fn hear(&self, hello: Hello) {
        let own = self.0.directory.cluster_id();
        if own.is_none() && hello.cluster.is_some() {
            *self.0.suitor.lock() = Some(hello.address);
        } else if hello.cluster == own && hello.has_moved {
            self.announce(hello.id, hello.address);
        } else if hello.cluster == own {
            self.0.announced.lock().remove(&hello.id);
        }
    }

    pub(super) fn announce(&self, id: NodeId, address: String) {
        self.0.announced.lock().insert(id, address);
    }

    /// The address of a cluster's node that called while this one was empty. `--peers` might not list it.
    pub fn suitor(&self) -> Option<String> {
        self.0.suitor.lock().clone()
    }

    pub fn has_moved(&self, id: NodeId) -> bool {
        self.0.announced.lock().contains_key(&id)
    }

    fn client(&self, address: String, traffic: Traffic) -> Result<PeerClient<Channel>, Status> {
        let key = (address, traffic);
        let tls = self
            .0
            .credentials
            .as_ref()
            .map(|credentials| credentials.tls.borrow().clone());
        let mut channels = self.0.channels.lock();
        let current = tls.as_ref().map(Arc::as_ptr);
        if channels
            .get(&key)
            .is_none_or(|(_, made_with)| made_with.as_ref().map(Arc::as_ptr) != current)
        {
            let channel = connect(&key.0, tls.as_deref())?;
            channels.insert(key.clone(), (channel, tls));
        }
        Ok(PeerClient::new(channels[&key].0.clone()).max_decoding_message_size(MESSAGE_BYTES))
    }

    /// A frozen peer never answers, and openraft cancels nothing.
    pub(super) async fn in_time<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Status> {
        let answer = tokio::time::timeout(self.0.call_timeout, call).await;
        Ok(answer
            .map_err(|_| Status::unavailable("the peer did not answer in time"))??
            .into_inner())
    }

    /// Asks whichever node is at a member's address who it is.
    pub async fn probe(&self, id: Option<NodeId>, member: &Member) -> Result<Probed, Status> {
        let address = self.address(id, member);
        let probed = self.probe_at(address.clone()).await;
        // `--peers` may be out of date, and the stored address right.
        if let Some(id) =
            id.filter(|id| address != member.address && !probed.as_ref().is_ok_and(|probed| probed.id == *id))
            && let Some(found) = self
                .probe_at(member.address.clone())
                .await
                .ok()
                .filter(|found| found.id == id)
        {
            self.announce(id, member.address.clone());
            return Ok(found);
        }
        probed
    }

    async fn probe_at(&self, address: String) -> Result<Probed, Status> {
        let (identity, has_moved) = (self.0.directory.identity(), self.moved_to().is_some());
        let hello = Hello {
            id: identity.id,
            cluster: identity.cluster.map(|cluster| cluster.id),
            address: self.0.own_address.clone(),
            has_moved,
        };
        self.in_time(self.client(address, Traffic::Control)?.probe(hello)).await
    }

    pub async fn offer(&self, member: &Member, founding: Founding) -> Result<(), Status> {
        self.in_time(
            self.client(self.address(None, member), Traffic::Control)?
                .accept(founding),
        )
        .await
    }
}

/// The way to one member of this node's cluster.
pub(crate) struct Link {
    pub(super) links: Links,
    pub(super) id: NodeId,
    pub(super) member: Member,
}

impl Link {
    pub(super) fn client(&self, traffic: Traffic) -> Result<PeerClient<Channel>, Status> {
        self.links
            .client(self.links.address(Some(self.id), &self.member), traffic)
    }

    pub(super) fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        let addressee = addressee(self.links.0.directory.cluster_id(), self.id);
        request
            .metadata_mut()
            .insert(ADDRESSEE, addressee.parse().expect("it is ASCII"));
        request
    }

    /// A change of membership may take several commits.
    pub async fn petition(&self, petition: Petition) -> Result<Ruling, Status> {
        let ruling = tokio::time::timeout(
            8 * self.links.0.call_timeout,
            self.client(Traffic::Control)?.petition(self.request(petition)),
        )
        .await;
        Ok(ruling
            .map_err(|_| Status::unavailable("the leader did not answer in time"))??
            .into_inner())
    }

    pub async fn read_index(&self) -> Result<u64, Status> {
        self.links
            .in_time(self.client(Traffic::Control)?.read_index(self.request(())))
            .await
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
        self.links
            .in_time(self.client(traffic)?.forward(self.request(commands)))
            .await
    }
}
