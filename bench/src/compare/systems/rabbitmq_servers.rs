//! Three RabbitMQ nodes, with an Erlang port mapper and a cookie of their own.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Result, ensure};
use latchq::LocalCluster;
use latchq_handlers::ProcessGroup;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::Command;

use super::NODES;
use super::server::{Server, Waiting};

// Offsets from the first port, which `free_address` has found free. A node's ports are its index above them.
const CLIENT_PORTS: usize = 0;
const MAPPER_PORT: usize = NODES;
const DISTRIBUTION_PORTS: usize = 100;

const TUNING: [&str; 4] = [
    "tcp_listen_options.nodelay = true",
    "queue_leader_locator = client-local",
    // By default a channel is held back at 32 unconfirmed commands, which would shrink the publish window.
    "quorum_queue.commands_soft_limit = 2048",
    // As the guide to quorum queues advises for small messages.
    "raft.segment_max_entries = 32768",
];

pub struct RabbitMqServers {
    pub nodes: Vec<Server>,
    _port_mapper: Server,
    site: Site,
}

/// Where the programs, files and ports are.
struct Site {
    prefix: PathBuf,
    first_port: usize,
    dir: TempDir,
}

fn node_name(node: usize) -> String {
    format!("n{}@localhost", node + 1)
}

impl RabbitMqServers {
    pub async fn start(prefix: &Path) -> Result<RabbitMqServers> {
        let site = Site {
            prefix: std::path::absolute(prefix)?,
            first_port: usize::from(LocalCluster::free_address(NODES as u16 + 1)?.port()),
            dir: tempfile::Builder::new().prefix("latchq-bench-rabbitmq-").tempdir()?,
        };
        // A node that finds no port mapper starts one that would outlive us.
        let mut port_mapper = Server::start(site.command("bin/epmd"), site.dir.path().join("epmd.log"))?;
        let waiting = Waiting::until("epmd listens");
        while TcpStream::connect(site.address(MAPPER_PORT)).await.is_err() {
            port_mapper.check_running()?;
            waiting.pause().await?;
        }

        // Each node waits for the others to appear, so they start together, and must not race to make the cookie.
        let cookie = site.dir.path().join(".erlang.cookie");
        std::fs::write(&cookie, format!("{:032x}", rand::random::<u128>()))?;
        std::fs::set_permissions(&cookie, std::os::unix::fs::PermissionsExt::from_mode(0o400))?;
        let nodes = (0..NODES).map(|node| site.start_node(node)).collect::<Result<_>>()?;
        let mut servers = RabbitMqServers {
            nodes,
            _port_mapper: port_mapper,
            site,
        };
        servers.healthy().await?;
        Ok(servers)
    }

    pub fn uri(&self, node: usize) -> String {
        format!("amqp://{}/%2f", self.site.address(CLIENT_PORTS + node))
    }

    /// A queue that is declared while a node is away would get too few replicas.
    pub async fn healthy(&mut self) -> Result<()> {
        for node in 0..NODES {
            booted(&mut self.nodes[node]).await?;
        }
        let mut command = self.site.command("lib/rabbitmq/sbin/rabbitmqctl");
        command
            .arg("--node")
            .arg(node_name(0))
            .arg("await_online_nodes")
            .arg(NODES.to_string());
        command
            .args(["--timeout", "30"])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let group = ProcessGroup::new()?;
        let output = group.spawn(&mut command)?.wait_with_output().await?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "the RabbitMQ nodes are not one cluster: {}",
            complaint.trim()
        );
        Ok(())
    }
}

async fn booted(server: &mut Server) -> Result<()> {
    let waiting = Waiting::until("RabbitMQ has booted");
    while !server.output().contains("completed with") {
        server.check_running()?;
        waiting.pause().await?;
    }
    Ok(())
}

impl Site {
    fn address(&self, offset: usize) -> String {
        format!("127.0.0.1:{}", self.first_port + offset)
    }

    /// It inherits no settings, which could be those of a real RabbitMQ on this machine.
    fn command(&self, program: &str) -> Command {
        let mut path = OsString::from(self.prefix.join("bin"));
        path.push(":");
        path.push(std::env::var_os("PATH").unwrap_or_default());
        let mut command = Command::new(self.prefix.join(program));
        command.env_clear().current_dir(self.dir.path());
        command
            .env("PATH", path)
            .env("HOME", self.dir.path())
            .env("LANG", "C.UTF-8");
        command
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("ERL_EPMD_PORT", (self.first_port + MAPPER_PORT).to_string());
        command.env("RABBITMQ_CTL_ERL_ARGS", "-kernel inet_dist_use_interface {127,0,0,1}");
        command
    }

    fn start_node(&self, node: usize) -> Result<Server> {
        let base = self.dir.path().join(format!("n{}", node + 1));
        let mut settings = vec![
            format!("listeners.tcp.1 = {}", self.address(CLIENT_PORTS + node)),
            "distribution.listener.interface = 127.0.0.1".to_owned(),
            "cluster_formation.peer_discovery_backend = classic_config".to_owned(),
        ];
        for peer in 0..NODES {
            settings.push(format!(
                "cluster_formation.classic_config.nodes.{} = {}",
                peer + 1,
                node_name(peer)
            ));
        }
        settings.extend(TUNING.map(str::to_owned));
        std::fs::write(base.with_extension("conf"), settings.join("\n") + "\n")?;
        std::fs::write(base.with_extension("plugins"), "[].\n")?;

        let mut command = self.command("lib/rabbitmq/sbin/rabbitmq-server");
        command
            .env("RABBITMQ_NODENAME", node_name(node))
            .env(
                "RABBITMQ_DIST_PORT",
                (self.first_port + DISTRIBUTION_PORTS + node).to_string(),
            )
            .env("RABBITMQ_CONFIG_FILE", base.with_extension("conf"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", base.with_extension("plugins"))
            .env("RABBITMQ_MNESIA_BASE", &base)
            .env("RABBITMQ_LOG_BASE", base.with_extension("logs"))
            // The script then becomes the Erlang VM, so that signals and readings go to the server itself.
            .env("RUNNING_UNDER_SYSTEMD", "true");
        Server::start(command, base.with_extension("out"))
    }
}
