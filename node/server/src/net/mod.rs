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
