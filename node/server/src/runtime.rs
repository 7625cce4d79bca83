//! Puts a node's parts together, on a runtime of its own, and takes them apart in order.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use latchq_store::{Directory, GroupId, Member};
use tokio::io::DuplexStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;

use crate::api::Api;
use crate::cluster::{ThisNode, formation, peer_service};
use crate::group::{Clock, Group, GroupSetup};
use crate::net::credentials::loaded::Credentials;
use crate::net::listener::{self, Connection, Port};
use crate::net::transit_limit::WithTransitLimit;
use crate::observe::Observer;
use crate::peer::release::RELEASE;
use crate::peer::{GroupLinks, Links, LinksSetup};
use crate::{Config, Error, api, web};

/// How long calls under way may take once the node is stopping.
const FAREWELL: Duration = Duration::from_secs(1);
/// How long a peer has to answer a call, in election timeouts.
const CALL_TIMEOUTS: u32 = 3;

/// Each runs for as long as the node does, and ends only with the reason why it cannot go on.
type Duties = JoinSet<Result<(), Error>>;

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
    let directory = Arc::new(Directory::open(&config.dir, &config.name).map_err(Error::storage)?);
    formation::check_directory(&config, &directory)?;
    // Waking another thread costs more than most of a command's steps, and the log and RocksDB have threads too.
    let threads = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).max(1));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("latchq-node")
        .enable_all()
        .build()
        .map_err(Error::internal)?;
    runtime.block_on(serve(config, directory.clone(), handle))
}

async fn serve(config: Config, directory: Arc<Directory>, handle: Handle) -> Result<(), Error> {
    let (clients, address) = listener::bind(config.listen, "--listen")?;
    let (peers, peer_address) = listener::bind(config.peer_listen, "--peer-listen")?;
    let member = config.own_member(peer_address);
    let links = Links::new(LinksSetup {
        directory: directory.clone(),
        credentials: handle.credentials.clone(),
        own_address: member.address.clone(),
        listed: config.peers.0.clone(),
        call_timeout: CALL_TIMEOUTS * config.election_timeout,
    });
    if directory.is_restored() {
        let adopting = formation::adopt_restored(&config, &directory, &links, &member);
        match handle.stop.run_until_cancelled(adopting).await {
            Some(adopted) => adopted?,
            None => return Ok(()),
        }
    }

    let mut duties = Duties::new();
    let node = start_node(config, member, directory, handle.credentials, links, &mut duties).await?;
    serve_peers(&node, peers, &mut duties);
    let client_server = serve_clients(&node, clients, handle.in_process, &mut duties)?;
    tracing::info!(node = node.config.name, release = RELEASE, clients = %address, peers = %peer_address, "listening");
    let _ = handle.listening.send(address);
    tokio::select! {
        () = handle.stop.cancelled() => {}
        Some(ended) = duties.join_next() => return ended.map_err(Error::internal)?,
    }

    node.group.hand_over(None).await;
    node.stopping.cancel();
    let _ = tokio::time::timeout(FAREWELL, client_server).await;
    duties.shutdown().await;
    node.group.close().await
}

async fn start_node(
    config: Config,
    member: Member,
    directory: Arc<Directory>,
    credentials: Option<Arc<Credentials>>,
    links: Arc<Links>,
    duties: &mut Duties,
) -> Result<Arc<ThisNode>, Error> {
    let identity = directory.identity();
    let clock = Arc::new(Clock::new());
    let setup = GroupSetup {
        directory: directory.group(GroupId::FIRST),
        links: GroupLinks {
            links: links.clone(),
            group: GroupId::FIRST,
        },
        clock: clock.clone(),
        own_id: identity.id,
        own_name: config.name.clone(),
        was_admitted: identity.admitted,
        election_timeout: config.election_timeout,
        log_keep_bytes: usize::try_from(config.log_keep).unwrap_or(usize::MAX),
    };
    let opened = Group::open(setup, duties).await?;
    let node = Arc::new(ThisNode {
        config,
        id: identity.id,
        member,
        directory,
        credentials,
        links,
        clock,
        group: opened.group.clone(),
        telemetry: Default::default(),
        membership_lock: Default::default(),
        stopping: CancellationToken::new(),
    });
    opened.run(node.clone(), duties);
    node.start_duties(duties);
    Ok(node)
}

fn serve_peers(node: &Arc<ThisNode>, port: TcpIncoming, duties: &mut Duties) {
    let connections = listener::connections(port, node.credentials.clone(), Port::Peers);
    let server = listener::server().add_routes(peer_service::routes(node.clone()));
    duties.spawn(async { server.serve_with_incoming(connections).await.map_err(Error::listen) });
}

/// The task ends once the node is stopping, and its calls have ended.
fn serve_clients(
    node: &Arc<ThisNode>,
    port: TcpIncoming,
    in_process: mpsc::UnboundedReceiver<DuplexStream>,
    duties: &mut Duties,
) -> Result<JoinHandle<Result<(), tonic::transport::Error>>, Error> {
    let observer = Observer::new(node.clone());
    duties.spawn(observer.clone().keep_sampling());
    let api = Api {
        node: node.clone(),
        observer,
    };

    let tls = node.credentials.clone().filter(|_| !node.config.plaintext_clients);
    let from_sockets = listener::connections(port, tls, Port::Clients);
    let from_this_process = UnboundedReceiverStream::new(in_process).map(|pipe| Ok(Connection::in_process(pipe)));
    let connections = futures::stream::select(from_sockets, from_this_process);
    let server = listener::server()
        .accept_http1(true)
        .layer(tower::layer::layer_fn(WithTransitLimit))
        .layer(web::layer(api.clone()))
        .add_routes(api::routes(api, duties)?);
    let stopping = node.stopping.clone().cancelled_owned();
    Ok(tokio::spawn(server.serve_with_incoming_shutdown(connections, stopping)))
}
