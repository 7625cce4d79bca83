use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use latchq_node::{ConfigFile, Node, Peers};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::exit::usage;
use crate::signals::Interrupts;
use crate::values;

/// A flag outranks its variable, which outranks the config file.
#[derive(clap::Args)]
pub struct Arguments {
    /// The node's name, such as n1
    #[arg(long, env = "LATCHQ_NAME")]
    name: Option<String>,
    /// Its data directory
    #[arg(long, env = "LATCHQ_DIR")]
    dir: Option<PathBuf>,
    /// Where clients reach it [default: 127.0.0.1:7400]
    #[arg(long, env = "LATCHQ_LISTEN", value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Where other nodes reach it [default: 127.0.0.1:7500]
    #[arg(long, env = "LATCHQ_PEER_LISTEN", value_name = "IP:PORT")]
    peer_listen: Option<SocketAddr>,
    /// Every node's peer address, this one's too; without it or --join, a cluster of one
    #[arg(long, env = "LATCHQ_PEERS", value_name = "n1=ADDR,n2=ADDR,…")]
    peers: Option<Peers>,
    /// Join the running cluster that has a node at this peer address
    #[arg(long, env = "LATCHQ_JOIN", value_name = "ADDR")]
    join: Option<String>,
    /// The peer address that other nodes should use [default: its entry in --peers, or --peer-listen]
    #[arg(long, env = "LATCHQ_ADVERTISE", value_name = "ADDR")]
    advertise: Option<String>,
    /// A directory from `latchq credentials init`; any address but loopback needs one
    #[arg(long, env = "LATCHQ_CREDENTIALS", value_name = "DIR")]
    credentials: Option<PathBuf>,
    /// Serve clients without TLS, behind a proxy or on a private network; tokens are still required
    #[arg(
        long,
        env = "LATCHQ_PLAINTEXT_CLIENTS",
        value_parser = BoolishValueParser::new(),
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true",
        value_name = "BOOL"
    )]
    plaintext_clients: Option<bool>,
    /// Refuse publishes while free space is below this plus the size of the node's state [default: 1GiB]
    #[arg(long, env = "LATCHQ_DISK_RESERVE", value_parser = values::size, value_name = "SIZE")]
    disk_reserve: Option<u64>,
    /// A TOML file with these settings and the node's own handlers; SIGHUP reloads the handlers
    #[arg(long, env = "LATCHQ_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Run no handler in a new cluster until `latchq latch open --cluster`
    #[arg(
        long,
        env = "LATCHQ_START_PAUSED",
        value_parser = BoolishValueParser::new(),
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true",
        value_name = "BOOL"
    )]
    start_paused: Option<bool>,
    /// How long a silent leader keeps its followers; raise it on a slow network [default: 300ms]
    #[arg(long, env = "LATCHQ_ELECTION_TIMEOUT", value_parser = values::duration, value_name = "D")]
    election_timeout: Option<Duration>,
    /// How much log to keep for a follower that is briefly away [default: 128MiB]
    #[arg(long, env = "LATCHQ_LOG_KEEP", value_parser = values::size, value_name = "SIZE")]
    log_keep: Option<u64>,
}

pub async fn run(global: &crate::Global, arguments: Arguments) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let mut hangups = signal(SignalKind::hangup())?;
    let file = match arguments.config.as_deref() {
        Some(path) => ConfigFile::read(path)?,
        None => ConfigFile::default(),
    };
    crate::logs::start(global.log_format.or(file.log_format()).unwrap_or_default(), true);
    let mut config = file.node(arguments.name, arguments.dir).map_err(usage)?;
    config.listen = arguments.listen.unwrap_or(config.listen);
    config.peer_listen = arguments.peer_listen.unwrap_or(config.peer_listen);
    config.peers = arguments.peers.unwrap_or(config.peers);
    config.join = arguments.join.or(config.join);
    config.advertise = arguments.advertise.or(config.advertise);
    config.credentials = arguments.credentials.or(config.credentials);
    config.plaintext_clients = arguments.plaintext_clients.unwrap_or(config.plaintext_clients);
    config.disk_reserve = arguments.disk_reserve.unwrap_or(config.disk_reserve);
    config.start_paused = arguments.start_paused.unwrap_or(config.start_paused);
    config.election_timeout = arguments.election_timeout.unwrap_or(config.election_timeout);
    config.log_keep = arguments.log_keep.unwrap_or(config.log_keep);

    raise_open_file_limit()?;
    let mut node = interrupts.unless(Node::start(config)).await?;
    if let Err(error) = host(&mut node, &file).await {
        node.stop().await?;
        return Err(error);
    }
    loop {
        tokio::select! {
            error = node.failed() => return Err(error.into()),
            () = interrupts.next() => break,
            _ = hangups.recv() => match reload(&mut node, arguments.config.as_deref()).await {
                Ok(()) => tracing::info!("reloaded the handlers"),
                Err(error) => tracing::error!("the handlers stay as they were: {error}"),
            },
        }
    }
    tracing::info!("stopping");
    interrupts.unless(node.stop()).await
}

/// The usual soft limit of 1,024 descriptors is far below the limit on connections.
fn raise_open_file_limit() -> Result<()> {
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let soft_limit = hard_limit.min(4 * latchq_limits::MAX_CONNECTIONS as u64);
    setrlimit(Resource::RLIMIT_NOFILE, soft_limit, hard_limit)?;
    Ok(())
}

async fn reload(node: &mut Node, path: Option<&Path>) -> Result<()> {
    let Some(path) = path else {
        anyhow::bail!("the node has no --config");
    };
    let file = ConfigFile::read(path)?;
    host(node, &file).await
}

/// Makes the node's own pool run the file's handlers.
async fn host(node: &mut Node, file: &ConfigFile) -> Result<()> {
    match file.pool(node.worker())? {
        Some(pool) => node.host(pool).await?,
        None => node.stop_pool().await,
    }
    Ok(())
}
