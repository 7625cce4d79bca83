//! Where the other nodes are, and the connections to them.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use latchq_proto::window;
use latchq_store::{Directory, Member, NodeId};
use parking_lot::Mutex;
use tonic::transport::Channel;
use tonic::{Response, Status};

use super::peer_client::PeerClient;
use super::{Founding, Hello, MESSAGE_BYTES, PeerError, Probed, release};
use crate::net::credentials::loaded::{Credentials, Tls};
use crate::net::endpoint;

const PING: Duration = Duration::from_secs(1);

/// Each has a connection of its own, so that a heartbeat never waits behind a batch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Traffic {
    Control,
    Replication,
    Publishes,
    /// Snapshots and telemetry, which nothing waits for in a hurry.
    Background,
}

pub(crate) struct LinksSetup {
    pub directory: Arc<Directory>,
    pub credentials: Option<Arc<Credentials>>,
    pub own_address: String,
    /// Those in `--peers`.
    pub listed: Vec<Member>,
    pub call_timeout: Duration,
}

pub(crate) struct Links {
    pub(super) setup: LinksSetup,
    /// Where the nodes that have moved or joined say that they are.
    announced: Mutex<HashMap<NodeId, String>>,
    inviting_peer: Mutex<Option<String>>,
    /// The addresses whose node was last found to run a release that cannot work with this one.
    mismatched: Mutex<HashSet<String>>,
    channels: Mutex<HashMap<(String, Traffic), Connection>>,
}

struct Connection {
    channel: Channel,
    made_with: Option<Arc<Tls>>,
}

impl Connection {
    /// The channel connects when it is first used.
    fn new(address: &str, tls: Option<Arc<Tls>>) -> Result<Connection, PeerError> {
        let not_an_address = || PeerError::Other(format!("{address} is not an address"));
        let mut endpoint = endpoint(address, tls.is_some()).ok_or_else(not_an_address)?;
        if let Some(tls) = &tls {
            let secured = endpoint.tls_config(tls.to_peers.clone());
            endpoint = secured.map_err(|error| Status::from_error(error.into()))?;
        }
        let channel = window::widen(endpoint)
            .connect_timeout(PING)
            .http2_keep_alive_interval(PING)
            .keep_alive_timeout(2 * PING)
            .keep_alive_while_idle(true)
            .connect_lazy();
        Ok(Connection {
            channel,
            made_with: tls,
        })
    }

    fn was_made_with(&self, tls: &Option<Arc<Tls>>) -> bool {
        self.made_with.as_ref().map(Arc::as_ptr) == tls.as_ref().map(Arc::as_ptr)
    }
}

impl Links {
    pub fn new(setup: LinksSetup) -> Arc<Links> {
        Arc::new(Links {
            setup,
            announced: Mutex::default(),
            inviting_peer: Mutex::default(),
            mismatched: Mutex::default(),
            channels: Mutex::default(),
        })
    }

    /// What a node says of itself outranks `--peers`, which outranks what the cluster has stored.
    pub fn address(&self, id: Option<NodeId>, member: &Member) -> String {
        if let Some(id) = id
            && let Some(announced) = self.announced.lock().get(&id)
        {
            return announced.clone();
        }
        let listed = self.setup.listed.iter().find(|peer| peer.name == member.name);
        listed.unwrap_or(member).address.clone()
    }

    /// Whether this node's address is another than its peers have had from the start. One like 0.0.0.0 is no address.
    pub fn has_this_node_moved(&self) -> bool {
        let Some(cluster) = self.setup.directory.identity().cluster else {
            return false;
        };
        let own = &self.setup.own_address;
        let is_unspecified = own
            .parse()
            .is_ok_and(|address: SocketAddr| address.ip().is_unspecified());
        cluster.founded_at.as_ref() != Some(own) && !is_unspecified
    }

    /// Learns what a probe says of its sender.
    pub fn hear(&self, hello: Hello) {
        let own_cluster = self.setup.directory.cluster_id();
        if own_cluster.is_none() && hello.cluster.is_some() {
            *self.inviting_peer.lock() = Some(hello.address);
        } else if hello.cluster == own_cluster && hello.has_moved {
            self.announce(hello.id, hello.address);
        } else if hello.cluster == own_cluster {
            self.announced.lock().remove(&hello.id);
        }
    }

    pub fn announce(&self, id: NodeId, address: String) {
        self.announced.lock().insert(id, address);
    }

    /// The address of a cluster's node that called while this one was empty. `--peers` might not list it.
    pub fn inviting_peer(&self) -> Option<String> {
        self.inviting_peer.lock().clone()
    }

    pub fn has_moved(&self, id: NodeId) -> bool {
        // A node never probes itself, so its own move is not announced to it.
        if id == self.setup.directory.identity().id {
            return self.has_this_node_moved();
        }
        self.announced.lock().contains_key(&id)
    }

    /// Connects anew once the certificates have changed.
    pub(super) fn client(&self, address: String, traffic: Traffic) -> Result<PeerClient<Channel>, PeerError> {
        let credentials = self.setup.credentials.as_ref();
        let tls = credentials.map(|credentials| credentials.tls.borrow().clone());
        let key = (address.clone(), traffic);
        let mut channels = self.channels.lock();
        if !channels.get(&key).is_some_and(|known| known.was_made_with(&tls)) {
            channels.insert(key.clone(), Connection::new(&address, tls)?);
        }
        Ok(PeerClient::new(channels[&key].channel.clone()).max_decoding_message_size(MESSAGE_BYTES))
    }

    /// A frozen peer never answers, and openraft cancels nothing.
    pub(super) async fn in_time<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, PeerError> {
        Ok(within(self.setup.call_timeout, call).await??.into_inner())
    }

    /// Asks whichever node is at a member's address who it is.
    pub async fn probe(&self, id: Option<NodeId>, member: &Member) -> Result<Probed, PeerError> {
        let address = self.address(id, member);
        let probed = self.probe_at(&address, &member.name).await;
        let Some(id) = id else { return probed };
        if address == member.address || probed.as_ref().is_ok_and(|probed| probed.id == id) {
            return probed;
        }
        // `--peers` may be out of date, and the stored address right.
        match self.probe_at(&member.address, &member.name).await {
            Ok(found) if found.id == id => {
                self.announce(id, member.address.clone());
                Ok(found)
            }
            _ => probed,
        }
    }

    /// `name` is empty if only the address is known.
    async fn probe_at(&self, address: &str, name: &str) -> Result<Probed, PeerError> {
        let identity = self.setup.directory.identity();
        let hello = Hello {
            id: identity.id,
            cluster: identity.cluster.map(|cluster| cluster.id),
            address: self.setup.own_address.clone(),
            has_moved: self.has_this_node_moved(),
        };
        let mut client = self.client(address.to_owned(), Traffic::Control)?;
        let failure = match within(self.setup.call_timeout, client.probe(release::request(hello))).await? {
            Ok(probed) => {
                self.mismatched.lock().remove(address);
                return Ok(probed.into_inner());
            }
            Err(failure) => failure,
        };
        let node = if name.is_empty() { address } else { name };
        let Some(mismatch) = release::explain_mismatch(node, &failure) else {
            return Err(failure.into());
        };
        let is_news = self.mismatched.lock().insert(address.to_owned());
        if is_news {
            tracing::warn!("{mismatch}");
        }
        Err(PeerError::Mismatch(mismatch))
    }

    pub async fn offer(&self, member: &Member, founding: Founding) -> Result<(), PeerError> {
        let mut client = self.client(self.address(None, member), Traffic::Control)?;
        self.in_time(client.accept(release::request(founding))).await?;
        Ok(())
    }
}

pub(super) async fn within<T>(longest: Duration, call: impl Future<Output = T>) -> Result<T, PeerError> {
    tokio::time::timeout(longest, call).await.map_err(|_| PeerError::Silent)
}
