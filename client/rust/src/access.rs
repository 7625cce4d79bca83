//! How a client proves who it is, and checks whom it is talking to.

use std::net::IpAddr;
use std::time::Duration;

use latchq_proto::window;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{self, Certificate, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

use crate::Error;

/// A frozen node sends no reset, so only pings reveal it.
const PING: Duration = Duration::from_secs(1);

pub(crate) type Channel = InterceptedService<transport::Channel, Bearer>;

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
/// # (config.listen, config.peer_listen) = ("127.0.0.1:0".parse()?, "127.0.0.1:0".parse()?);
/// # (config.credentials, config.disk_reserve) = (Some(credentials.clone()), 0);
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

#[derive(Clone)]
pub(crate) struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        self.0
            .iter()
            .for_each(|token| _ = request.metadata_mut().insert("authorization", token.clone()));
        Ok(request)
    }
}

impl Access {
    pub(crate) fn channel(&self, address: &str) -> Result<Channel, Error> {
        let invalid = || Error::Invalid(format!("{address:?} is not a server address; write HOST:PORT"));
        let (scheme, authority) = address.split_once("://").unwrap_or(("", address));
        let host = authority
            .rsplit_once(':')
            .ok_or_else(invalid)?
            .0
            .trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let uses_tls = match scheme {
            "" => self.ca.is_some() || (self.token.is_some() && !is_local),
            "http" | "https" => scheme == "https",
            _ => return Err(invalid()),
        };
        let endpoint = Endpoint::from_shared(format!("{}://{authority}", if uses_tls { "https" } else { "http" })).ok();
        let mut endpoint = endpoint
            .filter(|endpoint| endpoint.uri().port().is_some() && endpoint.uri().path() == "/")
            .ok_or_else(invalid)?;
        if uses_tls {
            let tls = match &self.ca {
                Some(ca) if !ca.contains("-----BEGIN CERTIFICATE-----") => {
                    return Err(Error::Invalid("the CA is not a PEM certificate".to_owned()));
                }
                Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            let unusable = |error| Error::Invalid(format!("cannot use TLS with {address}: {error:?}"));
            endpoint = endpoint
                .tls_config(tls.domain_name(host).timeout(3 * PING))
                .map_err(unusable)?;
        }
        let endpoint = window::widen(endpoint)
            .connect_timeout(PING)
            .http2_keep_alive_interval(PING)
            .keep_alive_timeout(PING);
        self.authorize(endpoint.connect_lazy())
    }

    pub(crate) fn authorize(&self, channel: transport::Channel) -> Result<Channel, Error> {
        let header = self
            .token
            .as_ref()
            .map(|token| format!("Bearer {}", token.trim()).parse::<AsciiMetadataValue>());
        let mut header = header
            .transpose()
            .map_err(|_| Error::Invalid("the token is not one line of ASCII".to_owned()))?;
        header.iter_mut().for_each(|header| header.set_sensitive(true));
        Ok(InterceptedService::new(channel, Bearer(header)))
    }
}
