//! Puts a node's parts together, on a runtime of its own, and takes them apart in order.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use latchq_store::{Directory, Log, State};
use tokio::io::DuplexStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;

use crate::cluster::{Cluster, Parts};
use crate::credentials::loaded::Credentials;
use crate::listener::{self, Connection, Port};
use crate::meter::Metered;
use crate::peer::{self, Links};
use crate::{
    Config, Error, Raft, api, clock, disk, formation, leadership, leases, membership, proposer, purging, relay,
    succession, trends, web,
};

/// The most log that a checkpoint covers. A message that is done within it never reaches RocksDB.
const CHECKPOINT_BYTES: usize = 96 << 20;
/// How long calls under way may take once the node is stopping.
const FAREWELL: Duration = Duration::from_secs(1);

/// What passes between a node's runtime and the `Node` that holds it.
pub(crate) struct Handle {
    pub credentials: Option<Arc<Credentials>>,
    /// The connections of the node's own client, which need no socket.
    pub in_process: mpsc::UnboundedReceiver<DuplexStream>,
    pub listening: oneshot::Sender<SocketAddr>,
    pub stop: CancellationToken,
}

pub(crate) fn run(config: Config, handle: Handle) -> Result<(), Error> {
    // Outlives the runtime, so that the lock is held until every file is closed.
    let directory = Arc::new(Directory::open(&config.dir, &config.name).map_err(Error::new)?);
    formation::check_directory(&config, &directory)?;
    // Waking another thread costs more than most of a command's steps, and the log and RocksDB have threads too.
    let threads = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).max(1));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("latchq-node")
        .enable_all()
        .build();
    runtime
        .map_err(Error::new)?
        .block_on(serve(config, directory.clone(), handle))
}

async fn serve(config: Config, directory: Arc<Directory>, handle: Handle) -> Result<(), Error> {
    let Handle {
        credentials,
        in_process,
        listening,
        stop,
    } = handle;
    let (clients, address) = listener::bind(config.listen, "--listen")?;
    let (peers, peer_address) = listener::bind(config.peer_listen, "--peer-listen")?;
    let own = config.own_member(peer_address);
    let links = Links::new(&config, directory.clone(), credentials.clone(), own.address.clone());
    if directory.is_restored() {
        let Some(adopted) = stop
            .run_until_cancelled(formation::adopt_restored(&config, &directory, &links, &own))
            .await
        else {
            return Ok(());
        };
        adopted?;
    }
    let keep_bytes = usize::try_from(config.log_keep).unwrap_or(usize::MAX);
    let log = Log::open(directory.path(), keep_bytes).map_err(Error::new)?;
    let state = State::open(
        directory.path(),
        log.clone(),
        CHECKPOINT_BYTES.min(keep_bytes.max(1 << 16)),
    )
    .map_err(Error::new)?;

    if directory.identity().admitted {
        log.check_has_vote().map_err(Error::new)?;
    }

    // Each of these runs for as long as the node does, and ends only with the reason why it cannot go on.
    let mut duties: JoinSet<Result<(), Error>> = JoinSet::new();
    let maintained = state.clone();
    duties.spawn(async move { maintained.maintain().await.map(drop).map_err(Error::new) });

    let raft_config = Arc::new(config.raft().map_err(Error::new)?);
    let raft = Raft::new(
        directory.identity().id,
        raft_config,
        links.clone(),
        log.clone(),
        state.clone(),
    )
    .await
    .map_err(Error::new)?;
    let (proposer, submissions) = proposer::channel();
    let ((urgent, urgent_queue), (bulk, bulk_queue)) =
        (relay::channel(relay::Lane::Urgent), relay::channel(relay::Lane::Bulk));
    let parts = Parts {
        config,
        own,
        directory,
        credentials: credentials.clone(),
        raft,
        log,
        state,
        links,
        proposer,
    };
    let cluster = Arc::new(Cluster::new(parts, [urgent, bulk]));

    duties.spawn(proposer::run(cluster.clone(), submissions));
    duties.spawn(relay::run(cluster.clone(), urgent_queue));
    duties.spawn(relay::run(cluster.clone(), bulk_queue));
    start_watches(&cluster, &mut duties);

    let peers = listener::connections(peers, credentials.clone(), Port::Peers);
    let peer_server = listener::server()
        .add_service(peer::service(cluster.clone()))
        .serve_with_incoming(peers);
    duties.spawn(async { peer_server.await.map_err(Error::new) });
    let clients = listener::connections(
        clients,
        credentials.filter(|_| !cluster.config.plaintext_clients),
        Port::Clients,
    );
    let clients = futures::stream::select(
        clients,
        UnboundedReceiverStream::new(in_process).map(|pipe| Ok(Connection::in_process(pipe))),
    );
    let client_server = listener::server()
        .accept_http1(true)
        .layer(tower::layer::layer_fn(Metered))
        .layer(web::layer(cluster.clone()))
        .add_routes(api::routes(cluster.clone(), &mut duties)?);
    let client_server =
        tokio::spawn(client_server.serve_with_incoming_shutdown(clients, cluster.stopping.clone().cancelled_owned()));

    tracing::info!(node = cluster.config.name, clients = %address, peers = %peer_address, "listening");
    let _ = listening.send(address);
    tokio::select! {
        () = stop.cancelled() => {}
        Some(ended) = duties.join_next() => return ended.map_err(Error::new)?,
        fault = cluster.fault() => return Err(fault),
    }

    leadership::hand_over(&cluster, None).await;
    cluster.stopping.cancel();
    let _ = tokio::time::timeout(FAREWELL, client_server).await;
    duties.shutdown().await;
    cluster.raft.shutdown().await.map_err(Error::new)?;
    cluster.state.close().await.map_err(Error::new)
}

fn start_watches(cluster: &Arc<Cluster>, duties: &mut JoinSet<Result<(), Error>>) {
    duties.spawn(leadership::follow(cluster.clone()));
    duties.spawn(succession::run(cluster.clone()));
    duties.spawn(clock::keep_agreeing(cluster.clone()));
    duties.spawn(purging::run(cluster.clone(), cluster.log.clone()));
    duties.spawn(formation::run(cluster.clone()));
    duties.spawn(trends::keep_sampling(cluster.clone()));
    duties.spawn(leadership::while_leading(cluster.clone(), |cluster| async move {
        tokio::join!(
            leases::expire(&cluster),
            disk::guard_reserve(&cluster),
            disk::watch_for_stall(&cluster, &cluster.log),
            membership::tend(&cluster)
        );
    }));
    cluster
        .credentials
        .iter()
        .for_each(|credentials| _ = duties.spawn(credentials.clone().keep_current()));
}
