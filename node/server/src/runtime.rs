//! Puts a node's parts together, on a runtime of its own, and takes them apart in order.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use latchq_proto::window;
use latchq_store::{Directory, Log, State};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::cluster::Cluster;
use crate::peer::{self, Links};
use crate::{Config, Error, Raft, api, clock, formation, leadership, leases, proposer, purging, relay};

/// How much log a checkpoint covers. A message that is done within it never reaches RocksDB.
const CHECKPOINT_BYTES: usize = 32 << 20;
/// How long calls under way may take once the node is stopping.
const FAREWELL: Duration = Duration::from_secs(1);
const PING: Duration = Duration::from_secs(2);

pub(crate) fn run(config: Config, started: oneshot::Sender<SocketAddr>, stop: CancellationToken) -> Result<(), Error> {
    // Outlives the runtime, so that the lock is held until every file is closed.
    let directory = Arc::new(Directory::open(&config.dir, &config.name).map_err(Error::new)?);
    formation::check_directory(&config, &directory)?;
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_name("latchq-node").enable_all().build();
    let runtime = runtime.map_err(Error::new)?;
    runtime.block_on(serve(config, directory.clone(), started, stop))
}

async fn serve(
    config: Config,
    directory: Arc<Directory>,
    started: oneshot::Sender<SocketAddr>,
    stop: CancellationToken,
) -> Result<(), Error> {
    let (clients, address) = listen(config.listen, "--listen")?;
    let (peers, peer_address) = listen(config.peer_listen, "--peer-listen")?;
    let keep_bytes = usize::try_from(config.log_keep).unwrap_or(usize::MAX);
    let log = Log::open(directory.path(), keep_bytes).map_err(Error::new)?;
    let state = State::open(directory.path(), log.clone(), CHECKPOINT_BYTES.min(keep_bytes.max(1 << 16)))
        .map_err(Error::new)?;

    // Each of these runs for as long as the node does, and ends only with the reason why it cannot go on.
    let mut duties: JoinSet<Result<(), Error>> = JoinSet::new();
    let maintained = state.clone();
    duties.spawn(async move { maintained.maintain().await.map(drop).map_err(Error::new) });

    let links = Links::new(directory.clone(), config.peers.clone(), config.election_timeout);
    let raft_config = Arc::new(config.raft().map_err(Error::new)?);
    let raft = Raft::new(directory.identity().id, raft_config, links.clone(), log.clone(), state.clone())
        .await
        .map_err(Error::new)?;
    let (proposer, submissions) = proposer::channel();
    let ((urgent, urgent_queue), (bulk, bulk_queue)) =
        (relay::channel(relay::Lane::Urgent), relay::channel(relay::Lane::Bulk));
    let cluster = Arc::new(Cluster::new(config, directory, raft, state, links, proposer, [urgent, bulk]));

    duties.spawn(leadership::follow(cluster.clone()));
    duties.spawn(clock::keep_agreeing(cluster.clone()));
    duties.spawn(proposer::run(cluster.clone(), submissions));
    duties.spawn(relay::run(cluster.clone(), urgent_queue));
    duties.spawn(relay::run(cluster.clone(), bulk_queue));
    duties.spawn(leases::expire(cluster.clone()));
    duties.spawn(purging::run(cluster.clone(), log));
    duties.spawn(formation::run(cluster.clone(), peer_address));
    let peer_server = server().add_service(peer::service(cluster.clone())).serve_with_incoming(peers);
    duties.spawn(async { peer_server.await.map_err(Error::new) });
    let routes = api::routes(cluster.clone(), &mut duties)?;
    let client_server = tokio::spawn(
        server().add_routes(routes).serve_with_incoming_shutdown(clients, cluster.stopping.clone().cancelled_owned()),
    );

    tracing::info!(node = cluster.config.name, clients = %address, peers = %peer_address, "listening");
    let _ = started.send(address);
    tokio::select! {
        () = stop.cancelled() => {}
        Some(ended) = duties.join_next() => return ended.map_err(Error::new)?,
        fault = cluster.fault() => return Err(fault),
    }

    leadership::hand_over(&cluster).await;
    cluster.stopping.cancel();
    let _ = tokio::time::timeout(FAREWELL, client_server).await;
    duties.shutdown().await;
    cluster.raft.shutdown().await.map_err(Error::new)?;
    cluster.state.close().await.map_err(Error::new)
}

fn listen(address: SocketAddr, flag: &str) -> Result<(TcpIncoming, SocketAddr), Error> {
    let refused = |error| Error::new(format_args!("cannot listen on {address}: {error}; choose another with {flag}"));
    let incoming = TcpIncoming::bind(address).map_err(refused)?.with_nodelay(Some(true));
    if !address.ip().is_loopback() {
        tracing::warn!("{address} has no authentication or encryption; keep it on a network that you trust");
    }
    let bound = incoming.local_addr().map_err(refused)?;
    Ok((incoming, bound))
}

fn server() -> Server {
    Server::builder()
        .initial_stream_window_size(window::STREAM_BYTES)
        .initial_connection_window_size(window::CONNECTION_BYTES)
        .max_frame_size(window::FRAME_BYTES)
        .http2_keepalive_interval(Some(PING))
        .http2_keepalive_timeout(Some(2 * PING))
        // Calls that timed out while this process was frozen arrive as a burst of resets.
        .http2_max_pending_accept_reset_streams(Some(10_000))
}
