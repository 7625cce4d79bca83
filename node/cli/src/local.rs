//! A cluster of `latchq node` processes on this machine.

use std::ffi::OsString;
use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use latchq_client::api::Role;
use latchq_client::{Access, Client};
use latchq_handlers::ProcessGroup;
pub use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tokio::process::{Child, Command};

/// A node's peer port is this far above its client port.
const PEER_PORT_OFFSET: u16 = 100;
const FORMATION_TIMEOUT: Duration = Duration::from_secs(60);

/// Its nodes die with it, and with this process.
pub struct LocalCluster {
    pub nodes: Vec<LocalNode>,
}

pub struct LocalNode {
    pub name: String,
    pub address: SocketAddr,
    pub peer_address: SocketAddr,
    pub dir: PathBuf,
    /// `--peers` or `--join`, with its value.
    pub peers: [String; 2],
    /// What its clients need.
    pub access: Access,
    /// More flags for `latchq node`.
    pub flags: Vec<OsString>,
    /// More variables for it.
    pub environment: Vec<(&'static str, OsString)>,
    /// Where its output goes. `None` is this process's own.
    pub log: Option<PathBuf>,
    pub program: PathBuf,
    running: Option<RunningNode>,
}

struct RunningNode {
    child: Child,
    /// Dropping it kills the node.
    _group: ProcessGroup,
}

impl LocalCluster {
    /// Plans nodes `n1`, `n2`, … on consecutive ports from `first`, with their data and logs under `dir`.
    pub fn plan(program: &Path, dir: &Path, count: u16, first: SocketAddr) -> LocalCluster {
        let at = |offset: u16| SocketAddr::new(first.ip(), first.port().saturating_add(offset));
        let peers: Vec<_> = (0..count)
            .map(|index| format!("n{}={}", index + 1, at(PEER_PORT_OFFSET + index)))
            .collect();
        let nodes = (0..count).map(|index| {
            let name = format!("n{}", index + 1);
            LocalNode {
                address: at(index),
                peer_address: at(PEER_PORT_OFFSET + index),
                dir: dir.join(&name),
                peers: ["--peers".to_owned(), peers.join(",")],
                access: Access::default(),
                flags: Vec::new(),
                environment: Vec::new(),
                log: Some(dir.join(format!("{name}.log"))),
                program: program.to_owned(),
                running: None,
                name,
            }
        });
        LocalCluster { nodes: nodes.collect() }
    }

    /// Makes credentials in `dir`, and has the nodes require them and the clients use the `admin` token.
    pub fn secure(&mut self, dir: &Path) -> Result<()> {
        let names: Vec<_> = self.nodes.iter().map(|node| node.name.clone()).collect();
        // All the nodes have the same IP address.
        let hosts = [self.nodes[0].address.ip().to_string()];
        latchq_node::credentials::init(dir, &names, &hosts[..], false)?;
        let read = |file| std::fs::read_to_string(dir.join(file)).map(Some);
        for node in &mut self.nodes {
            node.flags.extend(["--credentials".into(), dir.into()]);
            node.access = Access {
                token: read("admin.token")?,
                ca: read("ca.pem")?,
            };
        }
        Ok(())
    }

    /// A first address whose ports are free for this many nodes. It is below the range that the kernel hands out.
    pub fn free_address(count: u16) -> Result<SocketAddr> {
        let is_free = |first: &u16| {
            (0..count)
                .flat_map(|index| [index, PEER_PORT_OFFSET + index])
                .all(|offset| TcpListener::bind((Ipv4Addr::LOCALHOST, first + offset)).is_ok())
        };
        let first = std::iter::repeat_with(|| rand::random_range(20_000..30_000))
            .take(100)
            .find(is_free);
        Ok((Ipv4Addr::LOCALHOST, first.context("found no free ports on 127.0.0.1")?).into())
    }

    /// Starts every node that is not running, and waits until all follow one leader.
    pub async fn start(&mut self) -> Result<()> {
        for node in &mut self.nodes {
            if node.running.is_none() {
                node.start()?;
            }
        }
        let clients: Vec<_> = self.nodes.iter().map(LocalNode::client).collect();
        let formed = futures::future::join_all(clients.iter().map(|client| wait_until_formed(client, clients.len())));
        tokio::select! {
            biased;
            ended = self.any_exit() => bail!("{}", ended?),
            formed = tokio::time::timeout(FORMATION_TIMEOUT, formed) => {
                formed.context("the cluster did not form")?;
                Ok(())
            }
        }
    }

    /// Waits for a running node to exit, and says which did and why.
    pub async fn any_exit(&mut self) -> Result<String> {
        let running = self.nodes.iter_mut().filter(|node| node.running.is_some());
        let exits = running.map(|node| {
            Box::pin(async move {
                let status = node.exit().await?;
                Ok(format!(
                    "{} ended with {status}. {}",
                    node.name,
                    node.output().lines().last().unwrap_or_default()
                ))
            })
        });
        let (first_exit, _, _) = futures::future::select_all(exits).await;
        first_exit
    }

    /// Every node's client address, as `--server` takes them.
    pub fn addresses(&self) -> String {
        self.nodes
            .iter()
            .map(|node| node.address.to_string())
            .collect::<Vec<_>>()
            .join(",")
    }

    pub fn client(&self) -> Client {
        Client::with_access(&self.addresses(), &self.nodes[0].access).expect("socket addresses are valid")
    }

    /// The index of the running node that leads, once there is one.
    pub async fn leader(&self) -> Result<usize> {
        let client = self.client();
        let asking = async {
            loop {
                let leader = client.status().await?.leader;
                if let Some(index) = self
                    .nodes
                    .iter()
                    .position(|node| Some(&node.name) == leader.as_ref() && node.running.is_some())
                {
                    return Ok(index);
                }
            }
        };
        tokio::time::timeout(FORMATION_TIMEOUT, asking)
            .await
            .context("the cluster has no leader")?
    }

    /// Stops the running nodes gracefully.
    pub async fn stop(&mut self) -> Result<()> {
        let running = self.nodes.iter_mut().filter(|node| node.running.is_some());
        futures::future::try_join_all(running.map(|node| node.end(Signal::SIGTERM)))
            .await
            .map(drop)
    }
}

/// Waits until the client's node knows a leader and at least `count` nodes, all of which lead or follow.
async fn wait_until_formed(client: &Client, count: usize) {
    loop {
        if let Ok(status) = client.status().await
            && status.leader.is_some()
            && status.nodes.len() >= count
            && status
                .nodes
                .iter()
                .all(|node| matches!(node.role(), Role::Leader | Role::Follower))
        {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

impl LocalNode {
    pub fn start(&mut self) -> Result<()> {
        let mut command = Command::new(&self.program);
        command
            .args(["node", "--name", &self.name, "--dir"])
            .arg(&self.dir)
            .args(&self.peers);
        command.args([
            "--listen",
            &self.address.to_string(),
            "--peer-listen",
            &self.peer_address.to_string(),
        ]);
        command
            .args(&self.flags)
            .envs(self.environment.iter().cloned())
            .stdin(Stdio::null());
        // These may be set for a real node on this machine, and no flag above outranks them.
        for setting in ["ADVERTISE", "CONFIG", "CREDENTIALS", "JOIN", "START_PAUSED"] {
            command.env_remove(format!("LATCHQ_{setting}"));
        }
        if let Some(path) = &self.log {
            let log = File::options()
                .create(true)
                .append(true)
                .open(path)
                .with_context(|| format!("cannot write {}", path.display()))?;
            command.stdout(log.try_clone()?).stderr(log);
        }
        let group = ProcessGroup::new()?;
        let child = group
            .spawn(&mut command)
            .with_context(|| format!("cannot run {}", self.program.display()))?;
        self.running = Some(RunningNode { child, _group: group });
        Ok(())
    }

    /// A client of this node alone.
    pub fn client(&self) -> Client {
        Client::with_access(&self.address.to_string(), &self.access).expect("a socket address is valid")
    }

    pub fn process_id(&self) -> Option<u32> {
        self.running.as_ref()?.child.id()
    }

    /// How it ended, if it has. Only the first call after its end says so.
    pub fn try_exit(&mut self) -> Result<Option<ExitStatus>> {
        let Some(running) = &mut self.running else {
            return Ok(None);
        };
        let status = running.child.try_wait()?;
        if status.is_some() {
            self.running = None;
        }
        Ok(status)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let id = self.process_id().context("the node is not running")?;
        nix::sys::signal::kill(Pid::from_raw(id as i32), signal)?;
        Ok(())
    }

    /// Sends a signal, and waits for the node to exit.
    pub async fn end(&mut self, signal: Signal) -> Result<ExitStatus> {
        self.signal(signal)?;
        self.exit().await
    }

    pub async fn exit(&mut self) -> Result<ExitStatus> {
        let running = self.running.as_mut().context("the node is not running")?;
        let status = running.child.wait().await?;
        self.running = None;
        Ok(status)
    }

    /// The size of the files in its data directory. A file with two links counts twice.
    pub fn disk_bytes(&self) -> u64 {
        fn size_of(path: &Path) -> u64 {
            match std::fs::read_dir(path) {
                Ok(entries) => entries.flatten().map(|entry| size_of(&entry.path())).sum(),
                Err(_) => path.metadata().map_or(0, |file| file.len()),
            }
        }
        size_of(&self.dir)
    }

    /// The most memory that it has had resident. It reads Linux's `/proc`.
    pub fn peak_memory_bytes(&self) -> Result<u64> {
        let id = self.process_id().context("the node is not running")?;
        let status = std::fs::read_to_string(format!("/proc/{id}/status"))?;
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(1024 * kib.context("its status has no VmHWM")?.trim().parse::<u64>()?)
    }

    /// What it has written to its log.
    pub fn output(&self) -> String {
        self.log
            .as_ref()
            .and_then(|path| std::fs::read_to_string(path).ok())
            .unwrap_or_default()
    }
}
