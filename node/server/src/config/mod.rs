//! A node's settings.

mod file;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

pub use file::ConfigFile;
use latchq_limits as limits;
use latchq_store::Member;

use crate::net::endpoint;

/// How a node runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The name that operators know it by, and the name of its own pool.
    pub name: String,
    /// Its data directory, which is made if need be.
    pub dir: PathBuf,
    /// Where clients reach it. The default is 127.0.0.1:7400; port 0 takes a free one.
    pub listen: SocketAddr,
    /// Where other nodes reach it. The default is 127.0.0.1:7500.
    pub peer_listen: SocketAddr,
    /// Every node of the cluster, this one included. With none, and no `join`, it is a cluster of one.
    pub peers: Peers,
    /// The peer address of any node of a running cluster to join, in place of `peers`.
    pub join: Option<String>,
    /// The peer address that other nodes should use, if it is neither this node's entry in `peers` nor `peer_listen`.
    pub advertise: Option<String>,
    /// A directory from `latchq credentials`. Any address but loopback needs one.
    pub credentials: Option<PathBuf>,
    /// Serves the client port without TLS, for a proxy or a private network. Tokens are still required.
    pub plaintext_clients: bool,
    /// Publishes stop while a voter has less free space than this plus the size of its state. The default is 1 GiB.
    pub disk_reserve: u64,
    /// Gives a new cluster's own latch a `start` hold. It does nothing to a cluster that exists.
    pub start_paused: bool,
    /// How long a silent leader keeps its followers. A failover takes up to twice this. The default is 300 ms.
    pub election_timeout: Duration,
    /// How much log stays behind a snapshot, so that a follower that was briefly away needs none.
    /// The default is 128 MiB.
    pub log_keep: u64,
}

impl Config {
    /// A cluster of one, on loopback.
    pub fn new(name: impl Into<String>, dir: impl Into<PathBuf>) -> Config {
        Config {
            name: name.into(),
            dir: dir.into(),
            listen: (Ipv4Addr::LOCALHOST, 7400).into(),
            peer_listen: (Ipv4Addr::LOCALHOST, 7500).into(),
            peers: Peers::default(),
            join: None,
            advertise: None,
            credentials: None,
            plaintext_clients: false,
            disk_reserve: 1 << 30,
            start_paused: false,
            election_timeout: Duration::from_millis(300),
            log_keep: 128 << 20,
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        limits::check_name("node", &self.name)?;
        if !self.peers.0.is_empty() && !self.peers.0.iter().any(|peer| peer.name == self.name) {
            return Err(format!(
                "--peers does not list this node, {}; it must list every node",
                self.name
            ));
        }
        if let Some(exposed) = [self.listen, self.peer_listen]
            .iter()
            .find(|address| !address.ip().is_loopback())
            && self.credentials.is_none()
        {
            return Err(format!(
                "{exposed} is not a loopback address, so it needs --credentials DIR; \
                 make them with `latchq credentials init DIR`"
            ));
        }
        if let Some(address) = self
            .join
            .iter()
            .chain(&self.advertise)
            .find(|address| endpoint(address, false).is_none())
        {
            return Err(format!("{address:?} is not a peer address; write HOST:PORT"));
        }
        if self.join.is_some() && !self.peers.0.is_empty() {
            return Err("give --peers or --join, not both".to_owned());
        }
        if self.join.is_some() && self.advertise.is_none() && self.peer_listen.ip().is_unspecified() {
            return Err(format!(
                "other nodes cannot reach this one at {}; add --advertise HOST:PORT",
                self.peer_listen
            ));
        }
        if !(Duration::from_millis(60)..=Duration::from_secs(60)).contains(&self.election_timeout) {
            return Err("the election timeout must be from 60ms to 60s".to_owned());
        }
        Ok(())
    }

    /// Where other nodes reach this one, given the address that it has bound.
    pub(crate) fn own_member(&self, bound: SocketAddr) -> Member {
        let listed = self
            .peers
            .0
            .iter()
            .find(|peer| peer.name == self.name)
            .map(|peer| peer.address.clone());
        Member {
            name: self.name.clone(),
            address: self.advertise.clone().or(listed).unwrap_or_else(|| bound.to_string()),
        }
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.peers.0.is_empty() && self.join.is_none()
    }
}

/// The nodes of a cluster with their peer addresses, as in `n1=10.0.0.1:7500,n2=db2:7500`. The first founds it.
#[derive(Clone, Debug, Default)]
pub struct Peers(pub(crate) Vec<Member>);

impl FromStr for Peers {
    type Err = String;

    fn from_str(list: &str) -> Result<Peers, String> {
        let mut peers: Vec<Member> = Vec::new();
        for peer in list.split(',').map(str::trim).filter(|peer| !peer.is_empty()) {
            let parts = peer
                .split_once('=')
                .filter(|(_, address)| endpoint(address, false).is_some());
            let (name, address) = parts.ok_or_else(|| format!("{peer:?} is not a peer; write NAME=HOST:PORT"))?;
            limits::check_name("node", name)?;
            if peers.iter().any(|other| other.name == name || other.address == address) {
                return Err(format!("{peer:?} repeats the name or the address of another peer"));
            }
            peers.push(Member {
                name: name.to_owned(),
                address: address.to_owned(),
            });
        }
        Ok(Peers(peers))
    }
}

/// How logs are written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LogFormat {
    /// A line for people.
    #[default]
    Text,
    /// An object on each line.
    Json,
}

impl FromStr for LogFormat {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<LogFormat, Self::Err> {
        match word {
            "text" => Ok(LogFormat::Text),
            "json" => Ok(LogFormat::Json),
            _ => Err("the formats are text and json"),
        }
    }
}
