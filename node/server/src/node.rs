use std::net::{Ipv4Addr, SocketAddr};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use hyper_util::rt::TokioIo;
use latchq_client::{Access, Client, Worker, WorkerBuilder};
use tokio::io::DuplexStream;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::transport::Endpoint;

use crate::net::credentials::loaded::Credentials;
use crate::{Config, Error, runtime};

/// A running node. It has threads of its own, so a busy program cannot make it miss Raft's timers.
/// Dropping it stops it, without waiting.
pub struct Node {
    name: String,
    address: SocketAddr,
    client: Client,
    pool: Option<Worker>,
    stop: DropGuard,
    ended: Shared<BoxFuture<'static, Result<(), Error>>>,
}

impl Node {
    /// Returns once the node listens. Calls to it wait for the cluster to form.
    pub async fn start(config: Config) -> Result<Node, Error> {
        Node::start_holding(config, None).await
    }

    /// A cluster of one for a test, on free loopback ports. Its data is removed when it stops.
    pub async fn throwaway() -> Result<Node, Error> {
        let dir = tempfile::tempdir().map_err(Error::storage)?;
        let free = (Ipv4Addr::LOCALHOST, 0).into();
        let config = Config {
            listen: free,
            peer_listen: free,
            disk_reserve: 0,
            ..Config::new("n1", dir.path())
        };
        Node::start_holding(config, Some(dir)).await
    }

    async fn start_holding(config: Config, scratch: Option<tempfile::TempDir>) -> Result<Node, Error> {
        config.check().map_err(Error::config)?;
        let credentials = config
            .credentials
            .as_ref()
            .map(|dir| Credentials::load(dir, &config.name))
            .transpose()?;
        let (connect, in_process) = mpsc::unbounded_channel();
        let client = in_process_client(connect, credentials.as_deref())?;
        let name = config.name.clone();
        let stop = CancellationToken::new();
        let (started, listening) = oneshot::channel();
        let (end, ended) = oneshot::channel();
        let handle = runtime::Handle {
            credentials,
            in_process,
            listening: started,
            stop: stop.clone(),
        };
        let run = move || {
            let ended = runtime::run(config, handle);
            drop(scratch);
            drop(end.send(ended));
        };
        std::thread::Builder::new()
            .name("latchq-node".to_owned())
            .spawn(run)
            .map_err(Error::internal)?;
        let stop = stop.drop_guard();
        let ended = ended
            .map(|ended| ended.unwrap_or_else(|_| Err(Error::internal("the node panicked"))))
            .boxed()
            .shared();

        let Ok(address) = listening.await else {
            return Err(ended.await.err().unwrap_or_else(|| Error::internal("the node stopped")));
        };
        Ok(Node {
            name,
            address,
            client,
            pool: None,
            stop,
            ended,
        })
    }

    /// Where clients reach it.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A client of this node, in this process, that may do anything.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Prepares the node's own pool, named after the node. Give it handlers, then pass it to [`Node::host`].
    pub fn worker(&self) -> WorkerBuilder {
        self.client.worker().name(&self.name)
    }

    /// Makes this the node's own pool, in place of any earlier one, which first stops gracefully. If the new pool's
    /// settings or handlers fail their check, the earlier one goes on.
    pub async fn host(&mut self, mut pool: WorkerBuilder) -> Result<(), Error> {
        pool.check().await.map_err(Error::pool)?;
        self.stop_pool().await;
        self.pool = Some(pool.spawn().await.map_err(Error::pool)?);
        Ok(())
    }

    /// Stops the node's own pool gracefully, if it has one.
    pub async fn stop_pool(&mut self) {
        if let Some(pool) = self.pool.take()
            && let Err(error) = pool.stop().await
        {
            tracing::warn!("the pool did not stop cleanly: {error}");
        }
    }

    /// Resolves if the node, or its pool, cannot go on.
    pub async fn failed(&self) -> Error {
        let pool = async { self.pool.as_ref()?.stopped().await.err() };
        tokio::select! {
            ended = self.ended.clone() => ended.err().unwrap_or_else(|| Error::internal("the node stopped")),
            Some(error) = pool => Error::pool(format_args!("the node's pool was refused: {error}")),
        }
    }

    /// Stops the pool, hands on the leadership, and closes the data directory.
    pub async fn stop(mut self) -> Result<(), Error> {
        self.stop_pool().await;
        drop(self.stop);
        self.ended.await
    }
}

fn in_process_client(
    connect: mpsc::UnboundedSender<DuplexStream>,
    credentials: Option<&Credentials>,
) -> Result<Client, Error> {
    let connector = tower::service_fn(move |_| {
        let (near, far) = tokio::io::duplex(latchq_proto::window::FRAME_BYTES as usize);
        std::future::ready(
            connect
                .send(far)
                .map(|()| TokioIo::new(near))
                .map_err(|_| std::io::Error::other("the node has stopped")),
        )
    });
    let channel =
        latchq_proto::window::widen(Endpoint::from_static("http://node")).connect_with_connector_lazy(connector);
    let token = credentials.map(|credentials| credentials.own_secret().to_owned());
    Client::over(channel, &Access { token, ca: None }).map_err(Error::internal)
}
