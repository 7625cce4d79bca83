//! Three `nats-server` processes with JetStream.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use latchq::LocalCluster;
use tempfile::TempDir;
use tokio::process::Command;

use super::NODES;
use super::server::{Server, Waiting};

// Each node's ports are its index above these offsets from the first, which `free_address` has found free.
const CLIENT_PORTS: usize = 0;
const MONITOR_PORTS: usize = NODES;
const ROUTE_PORTS: usize = 100;

pub struct NatsServers {
    pub nodes: Vec<Server>,
    first_port: usize,
    _dir: TempDir,
}

pub fn node_name(node: usize) -> String {
    format!("n{}", node + 1)
}

impl NatsServers {
    pub async fn start(program: &Path, fsync: bool) -> Result<NatsServers> {
        let dir = tempfile::Builder::new().prefix("latchq-bench-nats-").tempdir()?;
        let first_port = usize::from(LocalCluster::free_address(2 * NODES as u16)?.port());
        let mut nodes = Vec::new();
        for node in 0..NODES {
            let store = dir.path().join(node_name(node));
            let file = store.with_extension("conf");
            std::fs::write(&file, configuration(node, first_port, &store, fsync))?;
            let mut command = Command::new(program);
            command.arg("--config").arg(file);
            nodes.push(Server::start(command, store.with_extension("log"))?);
        }
        let mut servers = NatsServers {
            nodes,
            first_port,
            _dir: dir,
        };
        servers.healthy().await?;
        Ok(servers)
    }

    pub fn address(&self, node: usize) -> String {
        address(self.first_port, CLIENT_PORTS + node)
    }

    /// Waits until each node knows JetStream's leader and is current on every stream.
    pub async fn healthy(&mut self) -> Result<()> {
        let http = reqwest::Client::builder()
            .no_proxy()
            .timeout(Duration::from_secs(2))
            .build()?;
        let waiting = Waiting::until("NATS is healthy");
        for node in 0..NODES {
            let url = format!("http://{}/healthz", address(self.first_port, MONITOR_PORTS + node));
            while !http
                .get(url.as_str())
                .send()
                .await
                .is_ok_and(|response| response.status().is_success())
            {
                self.nodes.iter_mut().try_for_each(Server::check_running)?;
                waiting.pause().await?;
            }
        }
        Ok(())
    }
}

fn address(first_port: usize, offset: usize) -> String {
    format!("127.0.0.1:{}", first_port + offset)
}

fn configuration(node: usize, first_port: usize, store: &Path, fsync: bool) -> String {
    let at = |ports: usize| address(first_port, ports + node);
    let routes: Vec<_> = (0..NODES)
        .map(|node| format!("nats://{}", address(first_port, ROUTE_PORTS + node)))
        .collect();
    let sync = if fsync { ", sync_interval: always" } else { "" };
    [
        format!("server_name: {}", node_name(node)),
        format!("listen: {}", at(CLIENT_PORTS)),
        format!("http: {}", at(MONITOR_PORTS)),
        format!("jetstream {{ store_dir: \"{}\"{sync} }}", store.display()),
        format!(
            "cluster {{ name: bench, listen: {}, routes: [{}] }}",
            at(ROUTE_PORTS),
            routes.join(", ")
        ),
        // A lame duck hands over its leadership first. These only shorten how long it lingers afterwards.
        "lame_duck_grace_period: 1s".to_owned(),
        "lame_duck_duration: 30s\n".to_owned(),
    ]
    .join("\n")
}
