use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use latchq_proto::v1::RequestId;

use crate::connection::{Connection, Node};
use crate::producer::Producer;
use crate::{Access, Error};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// A handle to a cluster. Clones share its connections and its producer.
///
/// ```
/// use std::time::Duration;
///
/// use latchq_client::Client;
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let node = latchq_node::Node::throwaway().await?;
/// # let addresses = node.address().to_string();
/// // Such as "db1:7400,db2:7400,db3:7400".
/// let client = Client::new(&addresses)?.with_timeout(Duration::from_secs(30));
/// let receipt = client.publish("orders", "2 lamps").await?;
/// assert!(receipt.created_queue);
/// # Ok(node.stop().await?) }
/// ```
#[derive(Clone)]
pub struct Client {
    pub(crate) connection: Connection,
    pub(crate) producer: Arc<OnceLock<Producer>>,
    pub(crate) owner: String,
}

/// Makes a unary call, with retries: `call!(client, Service::method, request)`.
macro_rules! call {
    ($client:expr, $service:ident::$method:ident, $request:expr) => {
        $client.connection.call($request, |channel, request| async move {
            $crate::connection::service!($service, channel).$method(request).await
        })
    };
}
pub(crate) use call;

impl Client {
    /// A client of the nodes at `addresses`: one `HOST:PORT`, or several with commas between. It connects on first
    /// use, and must be made inside a Tokio runtime.
    pub fn new(addresses: &str) -> Result<Client, Error> {
        Client::with_access(addresses, &Access::default())
    }

    /// Like [`Client::new`], for a cluster that has credentials.
    pub fn with_access(addresses: &str, access: &Access) -> Result<Client, Error> {
        Ok(Client::on(Connection::new(addresses, access, DEFAULT_TIMEOUT)?))
    }

    /// A client of the one node at the other end of a channel that you have made.
    pub fn over(channel: tonic::transport::Channel, access: &Access) -> Result<Client, Error> {
        let node = Node {
            address: "the node".to_owned(),
            channel: access.add_headers(channel)?,
        };
        Ok(Client::on(Connection::over(vec![node], DEFAULT_TIMEOUT)))
    }

    fn on(connection: Connection) -> Client {
        let user = std::env::var("USER")
            .or_else(|_| whoami::username())
            .unwrap_or_default();
        Client {
            connection,
            producer: Arc::default(),
            owner: latchq_limits::to_name(&user),
        }
    }

    /// How long a call goes on trying without an answer. The default, 10 s, outlasts a failover.
    pub fn with_timeout(mut self, timeout: Duration) -> Client {
        self.connection.timeout = timeout.min(latchq_limits::MAX_DURATION);
        // A producer keeps the timeout that it started with, so this client needs one of its own.
        Client {
            producer: Arc::default(),
            ..self
        }
    }

    /// Who takes and releases holds, and so the default name of a hold. The default is the login name.
    pub fn with_owner(self, owner: impl Into<String>) -> Client {
        Client {
            owner: owner.into(),
            ..self
        }
    }
}

/// A new id for a change. The cluster remembers it, so that a retry of the change is not applied twice.
pub(crate) fn request_id() -> Option<RequestId> {
    let unix_ms = SystemTime::UNIX_EPOCH.elapsed().map_or(0, latchq_proto::millis);
    Some(RequestId {
        unix_ms,
        nonce: rand::random(),
    })
}
