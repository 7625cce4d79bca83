//! Accepting connections, with TLS where the node has credentials.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use latchq_limits as limits;
use latchq_proto::window;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_rustls::TlsAcceptor;
use tonic::transport::Server;
use tonic::transport::server::{Connected, TcpIncoming};

use super::credentials::loaded::{Credentials, is_a_nodes};
use super::transit_limit::TransitLimit;
use crate::Error;

/// How long a new connection has for its TLS handshake and its first bytes.
const HANDSHAKE: Duration = Duration::from_secs(5);
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const PING: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Port {
    Clients,
    Peers,
}

pub(crate) fn bind(address: SocketAddr, flag: &str) -> Result<(TcpIncoming, SocketAddr), Error> {
    let refused = |error| {
        Error::listen(format_args!(
            "cannot listen on {address}: {error}; choose another with {flag}"
        ))
    };
    let incoming = TcpIncoming::bind(address).map_err(refused)?.with_nodelay(Some(true));
    let bound = incoming.local_addr().map_err(refused)?;
    Ok((incoming, bound))
}

pub(crate) fn server() -> Server {
    Server::builder()
        .initial_stream_window_size(window::STREAM_BYTES)
        .initial_connection_window_size(window::CONNECTION_BYTES)
        .max_frame_size(window::FRAME_BYTES)
        .max_concurrent_streams(limits::MAX_CONNECTION_CALLS)
        .http2_keepalive_interval(Some(PING))
        .http2_keepalive_timeout(Some(2 * PING))
        // Calls that timed out while this process was frozen arrive as a burst of resets.
        .http2_max_pending_accept_reset_streams(Some(10_000))
}

/// Each handshake uses the certificates that are current, and holds up no other.
pub(crate) fn connections(
    incoming: TcpIncoming,
    credentials: Option<Arc<Credentials>>,
    port: Port,
) -> BoxStream<'static, io::Result<Connection>> {
    let places = Arc::new(Semaphore::new(limits::MAX_CONNECTIONS));
    let transit = TransitLimit::default();
    let handshakes = accepted(incoming).map(move |socket| {
        let credentials = credentials.clone();
        let transit = transit.for_another_connection();
        let place = places.clone().try_acquire_owned().ok();
        async move {
            let place = place?;
            let from = socket.peer_addr().ok();
            let opened = tokio::time::timeout(HANDSHAKE, open(socket, credentials.as_deref(), port))
                .await
                .ok()?;
            let (socket, preface) = opened
                .inspect_err(|error| tracing::debug!(?from, "refused a connection: {error}"))
                .ok()?;
            Some(Connection {
                socket,
                preface,
                transit,
                _place: Some(place),
            })
        }
    });
    handshakes
        .buffer_unordered(usize::MAX)
        .filter_map(|connection| std::future::ready(connection.map(Ok)))
        .boxed()
}

/// Running out of descriptors passes, so it must neither end the server nor spin it.
fn accepted(incoming: TcpIncoming) -> impl Stream<Item = TcpStream> {
    incoming.filter_map(async |socket| {
        if let Err(error) = &socket {
            tracing::warn!("cannot accept a connection: {error}");
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        socket.ok()
    })
}

/// HTTP/2 would wait for the preface for ever, with its buffers made, so that is read here, as far as it matches.
async fn open(
    socket: TcpStream,
    credentials: Option<&Credentials>,
    port: Port,
) -> io::Result<(Pin<Box<dyn Socket>>, Bytes)> {
    let mut socket = secure(socket, credentials, port).await?;
    let mut preface = Vec::with_capacity(PREFACE.len());
    while preface.len() < PREFACE.len() && PREFACE.starts_with(&preface) {
        if socket.read_buf(&mut preface).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok((socket, preface.into()))
}

async fn secure(socket: TcpStream, credentials: Option<&Credentials>, port: Port) -> io::Result<Pin<Box<dyn Socket>>> {
    let Some(credentials) = credentials else {
        return Ok(Box::pin(socket));
    };
    let tls = credentials.tls.borrow().clone();
    let config = match port {
        Port::Clients => tls.for_clients.clone(),
        Port::Peers => tls.for_peers.clone(),
    };
    let stream = TlsAcceptor::from(config).accept(socket).await?;
    let (_, session) = stream.get_ref();
    let certificate = session.peer_certificates().and_then(<[_]>::first);
    if port == Port::Peers && !certificate.is_some_and(is_a_nodes) {
        return Err(io::Error::other("its certificate is not a node's"));
    }
    Ok(Box::pin(stream))
}

trait Socket: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Socket for T {}

/// A plain, a TLS or an in-process connection.
pub(crate) struct Connection {
    socket: Pin<Box<dyn Socket>>,
    /// What has been read from the socket, and not yet from this.
    preface: Bytes,
    transit: TransitLimit,
    _place: Option<OwnedSemaphorePermit>,
}

impl Connection {
    pub fn in_process(pipe: tokio::io::DuplexStream) -> Connection {
        Connection {
            socket: Box::pin(pipe),
            preface: Bytes::new(),
            transit: TransitLimit::default(),
            _place: None,
        }
    }
}

impl Connected for Connection {
    type ConnectInfo = TransitLimit;

    fn connect_info(&self) -> TransitLimit {
        self.transit.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.preface.is_empty() {
            return self.socket.as_mut().poll_read(context, buffer);
        }
        let length = self.preface.len().min(buffer.remaining());
        buffer.put_slice(&self.preface.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.socket.as_mut().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.socket.as_mut().poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_shutdown(context)
    }
}
