//! The processes under test, and putting them back on their feet.

pub mod disk;
pub mod network;
mod releases;
pub mod shim;
mod worker;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use disk::Disk;
use latchq::{LocalCluster, Signal};
use latchq_client::api::Role;
use network::{Host, Network};
use releases::Releases;
use shim::Shim;
use tokio::time::{sleep, timeout};
pub use worker::WorkerProcess;

use crate::history::{self, Event, Moment, Recorder};
use crate::traffic::LEASE;
use crate::traffic::handlers::node_pool;

/// The relays' ports. A node's own are `PRIVATE_OFFSET` higher.
const CLIENT_PORT: u16 = 7400;
pub const PEER_PORT: u16 = 7500;
const PRIVATE_OFFSET: u16 = 10_000;
const FIRST_WORKER_HOST: Host = 100;
const WORKERS: Host = 3;
pub const DISK_RESERVE_BYTES: u64 = 32 << 20;
/// Little enough that checkpoints, purges and snapshots happen every few seconds.
const LOG_KEEP: &str = "512KiB";
/// Only a run that has failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn run_tool(program: &str, arguments: &[&str]) -> Result<String> {
    let output = std::process::Command::new(program)
        .args(arguments)
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{program} {arguments:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

pub struct Testbed {
    pub dir: PathBuf,
    pub started: Moment,
    pub history: Recorder,
    pub cluster: LocalCluster,
    /// One for each node.
    pub machines: Vec<Machine>,
    pub workers: Vec<WorkerProcess>,
    pub network: Network,
    pub disk_refusals: Arc<AtomicU64>,
    pub releases: Releases,
    frozen: Vec<String>,
}

/// What is around a node, and what has been done to it.
pub struct Machine {
    pub host: Host,
    pub shim: Shim,
    pub disk: Option<Disk>,
    pub crash_file: PathBuf,
    /// A fault of this round may make it exit.
    pub may_exit: bool,
    /// Its directory is damaged or it was removed, so it may refuse to run, and must then be wiped.
    pub may_refuse: bool,
    /// Its damage has been neither found nor ruled out.
    pub is_suspect: bool,
}

impl Testbed {
    /// With a previous release, the nodes start on that one.
    pub async fn start(dir: &Path, nodes: u16, own_disks: bool, previous_release: Option<&Path>) -> Result<Testbed> {
        let net = [rand::random_range(1..255), rand::random_range(1..255)];
        let library = shim::build(dir)?;
        let ip = |host: Host| Ipv4Addr::new(127, net[0], net[1], host);
        let at = |host: Host, port: u16| SocketAddr::from((ip(host), port));
        let list = |item: &dyn Fn(Host) -> String| Vec::from_iter((1..=nodes as Host).map(item)).join(",");
        let releases = Releases::new(previous_release)?;
        let mut cluster = LocalCluster::plan(&releases.previous, dir, nodes, at(1, CLIENT_PORT));
        let mut machines = Vec::new();
        for (node, host) in cluster.nodes.iter_mut().zip(1..) {
            let disk = own_disks.then(|| Disk::make(&node.dir)).transpose()?;
            let shim = Shim::new(&library, &node.name, ip(host))?;
            let crash_file = node.dir.with_extension("crash");
            let config = node.dir.with_extension("toml");
            std::fs::write(&config, node_pool(dir, &node.name)?)?;
            node.dir.push("data");
            node.address = at(host, CLIENT_PORT + PRIVATE_OFFSET);
            node.peer_address = at(host, PEER_PORT + PRIVATE_OFFSET);
            node.peers[1] = list(&|host| format!("n{host}={}", at(host, PEER_PORT)));
            let reserve = DISK_RESERVE_BYTES.to_string();
            node.flags = ["--log-keep", LOG_KEEP, "--disk-reserve", &reserve, "--config"]
                .map(Into::into)
                .into();
            node.flags.push(config.into());
            node.environment = [
                &shim.environment[..],
                &[(latchq_faults::CRASH_FILE_VARIABLE, (&crash_file).into())],
            ]
            .concat();
            machines.push(Machine {
                host,
                shim,
                disk,
                crash_file,
                may_exit: false,
                may_refuse: false,
                is_suspect: false,
            });
        }
        let workers = (0..WORKERS).map(|nth| {
            let name = format!("w{}", nth + 1);
            let host = FIRST_WORKER_HOST + nth;
            let servers = list(&|node| at((node + nth) % nodes as Host + 1, CLIENT_PORT).to_string());
            let shim = Shim::new(&library, &name, ip(host))?;
            Ok(WorkerProcess {
                name,
                host,
                dir: dir.to_owned(),
                servers,
                shim,
                running: None,
                told_to_end: false,
            })
        });
        let workers = workers.collect::<Result<_>>()?;
        let history = Recorder::open(dir)?;
        let started = history::now();
        let mut testbed = Testbed {
            dir: dir.to_owned(),
            started,
            history,
            cluster,
            machines,
            workers,
            network: Network::default(),
            disk_refusals: Arc::default(),
            releases,
            frozen: Vec::new(),
        };
        testbed.heal().await.map(|()| testbed)
    }

    pub fn note(&self, what: impl Into<String>) {
        self.history.record(Event::Fault(what.into()));
    }

    pub fn worker_names(&self) -> Vec<String> {
        self.workers
            .iter()
            .map(|it| &it.name)
            .chain(self.cluster.nodes.iter().map(|it| &it.name))
            .cloned()
            .collect()
    }

    /// If it can be found at once.
    pub async fn leader(&self) -> Option<usize> {
        timeout(Duration::from_millis(500), self.cluster.leader())
            .await
            .ok()?
            .ok()
    }

    /// Call before a process with a pool is frozen.
    pub fn note_frozen(&mut self, worker: String) {
        self.history.record(Event::Frozen { worker: worker.clone() });
        self.frozen.push(worker);
    }

    pub async fn start_node(&mut self, index: usize) -> Result<()> {
        let node = &mut self.cluster.nodes[index];
        let route = |private: SocketAddr| (SocketAddr::new(private.ip(), private.port() - PRIVATE_OFFSET), private);
        self.network
            .listen([route(node.address), route(node.peer_address)])
            .await?;
        if node.process_id().is_none() {
            node.start()
        } else {
            Ok(())
        }
    }

    /// Gracefully, unless that takes too long.
    pub async fn stop(&mut self, index: usize) -> Result<()> {
        self.machines[index].may_exit = true;
        self.cluster.nodes[index].signal(Signal::SIGTERM)?;
        if timeout(2 * LEASE, self.cluster.nodes[index].exit()).await.is_err() {
            self.kill(&[index]).await?;
        }
        Ok(())
    }

    /// All at the same moment.
    pub async fn kill(&mut self, nodes: &[usize]) -> Result<()> {
        self.reap().await?;
        let running = Vec::from_iter(
            nodes
                .iter()
                .copied()
                .filter(|it| self.cluster.nodes[*it].process_id().is_some()),
        );
        running
            .iter()
            .try_for_each(|index| self.cluster.nodes[*index].signal(Signal::SIGKILL))?;
        for index in running {
            self.cluster.nodes[index].exit().await?;
            self.network.refuse(self.machines[index].host).await;
        }
        Ok(())
    }

    pub async fn wipe(&mut self, index: usize) -> Result<()> {
        self.kill(&[index]).await?;
        self.remove_data(index)
    }

    fn remove_data(&mut self, index: usize) -> Result<()> {
        self.note(format!("n{} is wiped", index + 1));
        self.machines[index].may_refuse = false;
        self.machines[index].is_suspect = false;
        let dir = &self.cluster.nodes[index].dir;
        if dir.exists() {
            std::fs::remove_dir_all(dir)?;
        }
        if let Some(disk) = &self.machines[index].disk {
            disk.flush()?;
        }
        Ok(())
    }

    /// Finds the nodes that have exited, and fails unless a fault explains it.
    pub async fn reap(&mut self) -> Result<()> {
        for index in 0..self.machines.len() {
            let Some(status) = self.cluster.nodes[index].try_exit()? else {
                continue;
            };
            let output = self.cluster.nodes[index].output();
            let machine = &self.machines[index];
            let last_words = output
                .lines()
                .rfind(|line| line.starts_with("error"))
                .filter(|_| status.code() == Some(1));
            let ending = format!("n{} ended with {status}: {}", index + 1, last_words.unwrap_or_default());
            self.note(&ending);
            self.network.refuse(machine.host).await;
            let is_behind = self.cluster.nodes[index].program != self.releases.current;
            if is_behind && self.releases.may_have_upgraded && ending.contains("use a newer latchq") {
                self.cluster.nodes[index].program.clone_from(&self.releases.current);
            } else if machine.may_refuse && status.code() == Some(1) {
                self.remove_data(index)?;
            } else if !machine.may_exit || ending.contains("is damaged") {
                bail!("no fault explains that {ending}");
            }
        }
        Ok(())
    }

    /// Ends every fault, and waits until every node is a voter again.
    pub async fn heal(&mut self) -> Result<()> {
        self.note("healing");
        self.network.heal().await?;
        for (machine, node) in self.machines.iter().zip(&self.cluster.nodes) {
            machine.shim.reset()?;
            std::fs::write(&machine.crash_file, "")?;
            if let Some(disk) = &machine.disk {
                disk.empty()?;
            }
            node.process_id().map(|_| node.signal(Signal::SIGCONT)).transpose()?;
        }
        for worker in &mut self.workers {
            worker.signal(Signal::SIGCONT);
            worker.ensure_running().await?;
        }
        self.frozen
            .drain(..)
            .for_each(|worker| self.history.record(Event::Thawed { worker }));

        let began = Instant::now();
        loop {
            self.reap().await?;
            for index in 0..self.machines.len() {
                self.start_node(index).await?;
            }
            let verdict = timeout(PATIENCE / 4, self.check_whole())
                .await
                .map_err(Into::into)
                .flatten();
            match verdict {
                Ok(()) if self.clear_suspects().await? => break,
                Err(lack) if began.elapsed() > PATIENCE => return Err(lack.context("the cluster did not heal")),
                _ => sleep(Duration::from_millis(50)).await,
            }
        }
        self.machines.iter_mut().for_each(|machine| machine.may_exit = false);
        self.note("the cluster is whole");
        Ok(())
    }

    /// A write through each node shows that it has caught up, and that its log still takes one.
    async fn check_whole(&self) -> Result<()> {
        for node in &self.cluster.nodes {
            let client = node.client().with_timeout(Duration::from_secs(3));
            client
                .set_queue("probe", Default::default())
                .await
                .with_context(|| node.name.clone())?;
            let nodes = client.status().await?.nodes;
            let voters = nodes
                .iter()
                .filter(|it| matches!(it.role(), Role::Leader | Role::Follower))
                .count();
            ensure!(
                nodes.len() == voters && voters == self.machines.len(),
                "{} sees {nodes:?}",
                node.name
            );
        }
        Ok(())
    }

    /// Damage that lay unread until a second node was damaged would be more than a majority can survive. A backup reads
    /// everything. Returns whether no node had to be wiped.
    async fn clear_suspects(&mut self) -> Result<bool> {
        let Some(index) = self.machines.iter().position(|machine| machine.is_suspect) else {
            return Ok(true);
        };
        self.machines[index].is_suspect = false;
        match self.cluster.nodes[index]
            .client()
            .backup(tokio::io::sink(), |_, _| {})
            .await
        {
            Ok(()) => Ok(true),
            Err(error) => {
                self.note(format!("a backup of n{} failed: {error}", index + 1));
                self.wipe(index).await.map(|()| false)
            }
        }
    }
}
