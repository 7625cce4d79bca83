//! Sockets, and who may use them. Nothing here knows of Raft or of queues.

pub mod credentials;
pub(crate) mod listener;
pub(crate) mod status;
pub(crate) mod transit_limit;

use tonic::transport::Endpoint;

/// `None` unless the address is `HOST:PORT`.
pub(crate) fn endpoint(address: &str, tls: bool) -> Option<Endpoint> {
    let scheme = if tls { "https" } else { "http" };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{address}")).ok()?;
    let is_host_and_port = endpoint.uri().port().is_some() && endpoint.uri().path() == "/";
    is_host_and_port.then_some(endpoint)
}

/// Another site's page can set this content type only after a preflight, which is refused. A page under a name that has
/// been pointed at this node needs none, but no browser speaks HTTP/2 without TLS, and TLS means tokens.
pub(crate) fn is_grpc<B>(request: &http::Request<B>) -> bool {
    let content_type = request.headers().get(http::header::CONTENT_TYPE);
    let says_grpc = content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
    says_grpc && request.version() == http::Version::HTTP_2
}
