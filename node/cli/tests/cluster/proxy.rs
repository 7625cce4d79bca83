//! Network faults: every link between two nodes goes through a relay of its own, which can be cut.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::harness::Cluster;

pub struct Network {
    /// The node that is cut off from its peers. Clients still reach it.
    isolated: watch::Sender<Option<usize>>,
    _relays: JoinSet<()>,
}

impl Network {
    /// Rewires a cluster that has not started.
    pub async fn between(cluster: &mut Cluster) -> Network {
        let isolated = watch::Sender::new(None);
        let mut relays = JoinSet::new();
        let targets: Vec<_> = cluster
            .nodes
            .iter()
            .map(|node| (node.name.clone(), node.peer_address))
            .collect();
        for (from, node) in cluster.nodes.iter_mut().enumerate() {
            let mut peers = Vec::new();
            for (to, (name, target)) in targets.iter().enumerate() {
                let listener = TcpListener::bind((target.ip(), 0)).await.unwrap();
                peers.push(format!("{name}={}", listener.local_addr().unwrap()));
                relays.spawn(relay(listener, *target, [from, to], isolated.subscribe()));
            }
            node.peers[1] = peers.join(",");
        }
        Network {
            isolated,
            _relays: relays,
        }
    }

    pub fn cut_off(&self, node: usize) {
        self.isolated.send_replace(Some(node));
    }

    pub fn heal(&self) {
        self.isolated.send_replace(None);
    }
}

/// A cut link goes silent, as a real one does, and its connections are reset when it heals.
async fn relay(listener: TcpListener, target: SocketAddr, ends: [usize; 2], isolated: watch::Receiver<Option<usize>>) {
    // A node's own entry is its stored address, which the others fall back on.
    let is_cut =
        move |isolated: &Option<usize>| isolated.is_some_and(|node| ends.contains(&node) || ends[0] == ends[1]);
    let mut connections = JoinSet::new();
    while let Ok((mut inbound, _)) = listener.accept().await {
        let mut isolated = isolated.clone();
        connections.spawn(async move {
            let mut outbound = TcpStream::connect(target).await?;
            inbound.set_nodelay(true).and(outbound.set_nodelay(true))?;
            tokio::select! {
                biased;
                _ = isolated.wait_for(is_cut) => {}
                copied = tokio::io::copy_bidirectional(&mut inbound, &mut outbound) => return copied.map(drop),
            }
            drop(isolated.wait_for(|isolated| !is_cut(isolated)).await);
            Ok(())
        });
    }
}
