use std::net::{Ipv4Addr, SocketAddr};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use futures::future::try_join_all;
use latchq::{LocalCluster, Signal};
use latchq_client::api::Queue;
use latchq_client::{Client, Message, Receipt};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

pub const LATCHQ: &str = env!("CARGO_BIN_EXE_latchq");
/// Only a test that has failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Cluster {
    local: LocalCluster,
    pub dir: TempDir,
}

impl Deref for Cluster {
    type Target = LocalCluster;

    fn deref(&self) -> &LocalCluster {
        &self.local
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut LocalCluster {
        &mut self.local
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.nodes
                .iter()
                .for_each(|node| eprintln!("--- {}\n{}", node.name, node.output()));
        }
    }
}

impl Cluster {
    pub fn plan(nodes: u16) -> Cluster {
        let dir = tempfile::tempdir().unwrap();
        let octet = || rand::random_range(1..255);
        let first = SocketAddr::from((Ipv4Addr::new(127, octet(), octet(), octet()), 17_400));
        Cluster {
            local: LocalCluster::plan(Path::new(LATCHQ), dir.path(), nodes, first),
            dir,
        }
    }

    pub async fn of(nodes: u16) -> Cluster {
        Cluster::plan(nodes).started().await
    }

    pub fn with_flags(mut self, flags: &[&str]) -> Cluster {
        self.nodes
            .iter_mut()
            .for_each(|node| node.flags.extend(flags.iter().map(Into::into)));
        self
    }

    pub fn secured(mut self) -> Cluster {
        let credentials = self.path("credentials");
        self.secure(&credentials).unwrap();
        self
    }

    /// Runs a node through a shell script, which ends by running `"$@"`.
    pub fn wrap(&mut self, node: usize, script: &str) {
        let wrapper = self.write(
            &format!("wrapper-{node}"),
            format!("#!/bin/sh\nset -- {LATCHQ} \"$@\"\n{script}\n"),
        );
        std::fs::set_permissions(&wrapper, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        self.nodes[node].program = wrapper.into();
    }

    /// Puts a node's data on a disk of 300 MiB, in a mount namespace of its own.
    pub fn give_small_disk(&mut self, node: usize) {
        let dir = self.nodes[node].dir.display().to_string();
        let mount = format!(r#"mount -t tmpfs -o size=300m none {dir} && exec "$@""#);
        self.wrap(
            node,
            &format!(r#"mkdir -p {dir}; exec unshare -rm sh -c '{mount}' sh "$@""#),
        );
    }

    /// Each node's name and role, as in `n1:voter n2:learner`.
    pub async fn members(&self) -> String {
        let nodes = self
            .client()
            .status()
            .await
            .map(|status| status.nodes)
            .unwrap_or_default();
        let role = |node: &latchq_client::api::Node| {
            latchq_client::Word::word(node.role())
                .replace("leader", "voter")
                .replace("follower", "voter")
        };
        nodes
            .iter()
            .map(|node| format!("{}:{}", node.name, role(node)))
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub async fn started(mut self) -> Cluster {
        self.start().await.unwrap();
        self
    }

    /// Returns its index.
    pub async fn kill_leader(&mut self) -> usize {
        let leader = self.leader().await.unwrap();
        self.nodes[leader].end(Signal::SIGKILL).await.unwrap();
        leader
    }

    pub async fn kill_all(&mut self) {
        try_join_all(self.nodes.iter_mut().map(|node| node.end(Signal::SIGKILL)))
            .await
            .unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name).to_str().unwrap().to_owned()
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// `latchq`, as user `ann`, in the cluster's directory. `line` is split at spaces, and `more` is not.
    pub fn command(&self, line: &str, more: &[&str]) -> Command {
        let mut command = Command::new(LATCHQ);
        command
            .args(line.split_whitespace())
            .args(more)
            .current_dir(self.dir.path())
            .kill_on_drop(true);
        command.env("LATCHQ_SERVER", self.addresses()).env("USER", "ann");
        if let Some(token) = &self.nodes[0].access.token {
            command
                .env("LATCHQ_TOKEN", token)
                .env("LATCHQ_CA_FILE", self.path("credentials/ca.pem"));
        }
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn spawn(&self, line: &str, more: &[&str]) -> Process {
        Process(self.command(line, more).spawn().unwrap())
    }

    /// Starts a command whose output goes to the file `log`.
    pub fn spawn_logged(&self, log: &str, line: &str, more: &[&str]) -> Process {
        let log = std::fs::File::options()
            .create(true)
            .append(true)
            .open(self.path(log))
            .unwrap();
        Process(
            self.command(line, more)
                .stdout(log.try_clone().unwrap())
                .stderr(log)
                .spawn()
                .unwrap(),
        )
    }

    /// Starts `latchq work` with a shell script as its handler.
    pub fn work(&self, flags: &str, script: &str) -> Process {
        self.spawn_logged("work.log", &format!("work {flags} -- sh -c"), &[script])
    }

    pub async fn run(&self, line: &str) -> Ran {
        self.spawn(line, &[]).ended().await
    }

    pub async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("--json {line}")).await.ok()).unwrap()
    }

    pub async fn queue_until(&self, name: &str, wanted: impl Fn(&Queue) -> bool) -> Queue {
        let client = self.client();
        let last = &mut None;
        let reached = async {
            while !last.insert(client.queue(name).await).as_ref().is_ok_and(&wanted) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        assert!(
            tokio::time::timeout(PATIENCE, reached).await.is_ok(),
            "{last:#?}\n{}",
            self.read("work.log")
        );
        last.take().unwrap().unwrap()
    }
}

pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, signal: Signal) {
        nix::sys::signal::kill(Pid::from_raw(self.0.id().unwrap() as i32), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }

    pub async fn ended(self) -> Ran {
        let output = soon(self.0.wait_with_output()).await.unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn failed(self, code: i32, saying: &str) -> Ran {
        assert!(
            self.code == Some(code) && self.stderr.contains(saying),
            "wanted exit {code} and {saying:?}: {self:#?}"
        );
        self
    }
}

#[track_caller]
pub fn soon<T>(work: impl IntoFuture<Output = T>) -> impl Future<Output = T> {
    let caller = std::panic::Location::caller();
    let ended = tokio::time::timeout(PATIENCE, work);
    async move {
        ended
            .await
            .unwrap_or_else(|_| panic!("the wait at {caller} never ended"))
    }
}

#[track_caller]
pub fn eventually(mut holds: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    soon(async move {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
}

/// Publishes in order, and waits for every confirmation.
pub async fn publish_all(
    client: &Client,
    queue: &str,
    messages: impl IntoIterator<Item: Into<Message>>,
) -> Vec<Receipt> {
    let mut confirmations = Vec::new();
    let mut receipts = Vec::new();
    for message in messages {
        confirmations.push(client.send(queue, message).await.unwrap());
    }
    for confirmation in confirmations {
        receipts.push(confirmation.await.unwrap());
    }
    receipts
}

pub fn numbers(range: std::ops::Range<u64>) -> impl Iterator<Item = String> {
    range.map(|number| number.to_string())
}

/// A zombie has ended, though its parent has yet to hear.
pub fn is_alive(process_id: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{}/stat", process_id.trim())).is_ok_and(|stat| !stat.contains(") Z "))
}
