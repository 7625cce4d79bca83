//! How a client proves who it is, and checks whom it is talking to.

use std::net::IpAddr;
use std::time::Duration;

use latchq_proto::release::{self, Introduction};
use latchq_proto::window;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{self, Certificate, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

use crate::Error;

/// A frozen node sends no reset, so only pings reveal it.
const PING: Duration = Duration::from_secs(1);

pub(crate) type Channel = InterceptedService<transport::Channel, CallHeaders>;

/// The credentials for a cluster that has them. A cluster on loopback needs none.
///
/// The client uses TLS if it has a CA, if the address starts with `https://`, or if it would otherwise send a token to
/// another machine. Without a CA it trusts the system's. `http://` before an address forces plaintext.
///
/// ```
/// use std::fs::read_to_string;
///
/// use latchq_client::{Access, Client, Error, Target};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let dir = tempfile::tempdir()?;
/// # let credentials = dir.path().join("credentials");
/// # latchq_node::credentials::init(&credentials, &["n1".to_owned()], &[], false)?;
/// # let mut config = latchq_node::Config::new("n1", dir.path().join("data"));
/// # config.listen = "127.0.0.1:0".parse()?;
/// # config.peer_listen = "127.0.0.1:0".parse()?;
/// # config.credentials = Some(credentials.clone());
/// # config.disk_reserve = 0;
/// # let node = latchq_node::Node::start(config).await?;
/// # let addresses = node.address().to_string();
/// let access = Access {
///     token: Some(read_to_string(credentials.join("app.token"))?),
///     ca: Some(read_to_string(credentials.join("ca.pem"))?),
/// };
/// let client = Client::with_access(&addresses, &access)?;
///
/// // The token `app` may publish and consume, but not operate.
/// client.publish("orders", "2 lamps").await?;
/// assert!(matches!(client.pause([Target::queue("orders")]).await, Err(Error::Denied(_))));
/// # Ok(node.stop().await?) }
/// ```
#[derive(Clone, Default)]
pub struct Access {
    /// A token from `latchq credentials`.
    pub token: Option<String>,
    /// The certificate of the CA that signed the nodes', as PEM.
    pub ca: Option<String>,
}

/// The headers that go with every call. Their values are built once, with the channel.
#[derive(Clone)]
pub(crate) struct CallHeaders {
    /// Lets a node refuse a library that it cannot work with.
    release: AsciiMetadataValue,
    authorization: Option<AsciiMetadataValue>,
}

impl Interceptor for CallHeaders {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let headers = request.metadata_mut();
        headers.insert(release::HEADER, self.release.clone());
        if let Some(authorization) = &self.authorization {
            headers.insert("authorization", authorization.clone());
        }
        Ok(request)
    }
}

impl Access {
    /// A channel to one node, which connects on first use.
    pub(crate) fn channel(&self, address: &str) -> Result<Channel, Error> {
        let invalid = || Error::Invalid(format!("{address:?} is not a server address; write HOST:PORT"));
        let (given_scheme, authority) = address.split_once("://").unwrap_or(("", address));
        let (host, _port) = authority.rsplit_once(':').ok_or_else(invalid)?;
        // An IPv6 address is written in brackets.
        let host = host.trim_matches(['[', ']']);
        let scheme = match given_scheme {
            "http" | "https" => given_scheme,
            "" if self.calls_for_tls(host) => "https",
            "" => "http",
            _ => return Err(invalid()),
        };

        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{authority}")).map_err(|_| invalid())?;
        if endpoint.uri().port().is_none() || endpoint.uri().path() != "/" {
            return Err(invalid());
        }
        if scheme == "https" {
            let unusable = |error| Error::Invalid(format!("cannot use TLS with {address}: {error:?}"));
            endpoint = endpoint.tls_config(self.tls_config(host)?).map_err(unusable)?;
        }
        let endpoint = window::widen(endpoint)
            .connect_timeout(PING)
            .http2_keep_alive_interval(PING)
            .keep_alive_timeout(PING);
        self.add_headers(endpoint.connect_lazy())
    }

    /// Whether to use TLS with an address that does not say.
    fn calls_for_tls(&self, host: &str) -> bool {
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        self.ca.is_some() || (self.token.is_some() && !is_local)
    }

    fn tls_config(&self, host: &str) -> Result<ClientTlsConfig, Error> {
        let trusting = match &self.ca {
            Some(ca) if !ca.contains("-----BEGIN CERTIFICATE-----") => {
                return Err(Error::Invalid("the CA is not a PEM certificate".to_owned()));
            }
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        Ok(trusting.domain_name(host).timeout(3 * PING))
    }

    /// Makes a channel send this library's release, and the token, with every call.
    pub(crate) fn add_headers(&self, channel: transport::Channel) -> Result<Channel, Error> {
        let introduction = Introduction::own().to_string();
        let headers = CallHeaders {
            release: introduction.parse().expect("a crate's version is ASCII"),
            authorization: self.authorization()?,
        };
        Ok(InterceptedService::new(channel, headers))
    }

    fn authorization(&self) -> Result<Option<AsciiMetadataValue>, Error> {
        let Some(token) = &self.token else {
            return Ok(None);
        };
        let Ok(mut value) = format!("Bearer {}", token.trim()).parse::<AsciiMetadataValue>() else {
            return Err(Error::Invalid("the token is not one line of ASCII".to_owned()));
        };
        value.set_sensitive(true);
        Ok(Some(value))
    }
}
