use std::fmt;
use std::ops::Deref;

use latchq_proto::v1::{Drain, Refusal};
use latchq_proto::{reason, release};
use tonic::{Code, Status};
use tonic_types::StatusExt;

/// Why a call failed. The text names the cause.
///
/// ```
/// use latchq_client::{Error, Message, Target};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let node = latchq_node::Node::throwaway().await?;
/// # let client = node.client();
/// let misspelt = client.pause([Target::queue("odrers")]).await;
/// assert!(matches!(misspelt, Err(Error::NotFound(_))));
///
/// let too_urgent = client.publish("orders", Message::new("2 lamps").priority(10)).await;
/// assert!(matches!(too_urgent, Err(Error::Invalid(_))));
/// # Ok(node.stop().await?) }
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request breaks a rule or a limit. Nothing changed.
    #[error("{0}")]
    Invalid(String),
    /// A name is unknown. Nothing changed.
    #[error("{0}")]
    NotFound(String),
    /// A queue or the cluster is at a limit. Nothing changed, and a later try may succeed.
    #[error("{0}")]
    Full(String),
    /// The cluster's state does not allow it, or its release cannot work with this library's. Nothing changed.
    #[error("{0}")]
    Refused(String),
    /// The token is missing, unknown or revoked, or its roles do not allow the call. Nothing changed.
    #[error("{0}")]
    Denied(String),
    /// No node with a quorum answered in time. A publish was not sent; any other change may still take effect.
    #[error("{0}")]
    Unavailable(Outage),
    /// A message was sent and not confirmed. It may or may not be in its queue.
    #[error("the outcome is unknown: {0}")]
    OutcomeUnknown(String),
    /// A hold expired or was released while it was relied on.
    #[error("{0}")]
    HoldLost(String),
    /// Handlers were still running at the timeout. The hold stays.
    #[error("the drain timed out with {} still running", .0.in_flight)]
    DrainTimedOut(Box<Drain>),
    /// No delivery is live, but a worker was lost with some, and may still be running them. The hold stays.
    #[error("drained, but latchq lost sight of handlers that may still be running")]
    HandlersLost(Box<Drain>),
    /// A handler cannot run at all.
    #[error("{0}")]
    Handler(String),
    /// A worker's lease ran out before its last outcomes were confirmed. Those messages will be delivered again.
    #[error("the worker's lease ran out, so its last messages will be delivered again")]
    LeaseLost,
}

/// Why the cluster was [unavailable](Error::Unavailable). It prints as its text, and derefs to it.
///
/// ```
/// use latchq_client::{Error, OutageKind};
///
/// fn is_nothing_listening(error: &Error) -> bool {
///     matches!(error, Error::Unavailable(outage) if outage.kind() == OutageKind::ConnectionRefused)
/// }
///
/// assert!(!is_nothing_listening(&Error::Unavailable("no quorum".into())));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    kind: OutageKind,
    text: String,
}

/// What sort of [`Outage`] it was. If a call tried several addresses, this is about the last node that answered, or if
/// none did, about the last address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OutageKind {
    /// Nothing listens at the address.
    ConnectionRefused,
    /// The connection failed in another way: for example, the name is unknown, or only one side uses TLS.
    Unreachable,
    /// No answer came within the timeout, or the answer broke off.
    NoAnswer,
    /// A node answered that it cannot serve the call now: for example, it has no quorum.
    ClusterUnavailable,
}

impl Outage {
    pub(crate) fn new(kind: OutageKind, text: String) -> Outage {
        Outage { kind, text }
    }

    /// What sort of outage it was. Branch on this, since the text may change in any release.
    pub fn kind(&self) -> OutageKind {
        self.kind
    }
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.text, f)
    }
}

impl Deref for Outage {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

/// Its kind is [`OutageKind::ClusterUnavailable`].
impl From<String> for Outage {
    fn from(text: String) -> Outage {
        Outage::new(OutageKind::ClusterUnavailable, text)
    }
}

/// Its kind is [`OutageKind::ClusterUnavailable`].
impl From<&str> for Outage {
    fn from(text: &str) -> Outage {
        Outage::from(text.to_owned())
    }
}

impl Error {
    /// `reason` is empty unless the error comes from a node.
    fn of(code: Code, reason: &str, message: String) -> Error {
        if reason == reason::HOLD_LOST {
            return Error::HoldLost(message);
        }
        match code {
            Code::InvalidArgument => Error::Invalid(message),
            Code::Unauthenticated | Code::PermissionDenied => Error::Denied(message),
            Code::NotFound => Error::NotFound(message),
            Code::ResourceExhausted => Error::Full(message),
            Code::Unavailable if reason.is_empty() => Error::Unavailable(Outage::new(OutageKind::NoAnswer, message)),
            Code::Unavailable => Error::Unavailable(Outage::new(OutageKind::ClusterUnavailable, message)),
            Code::Unimplemented => Error::missing_call(),
            _ => Error::Refused(message),
        }
    }

    /// The error for a call that the node does not have.
    pub(crate) fn missing_call() -> Error {
        Error::Refused(format!(
            "the node does not have this call or one of its settings, so it runs an older release than this client \
             library ({}) or is not latchq; upgrade the nodes first",
            release::RELEASE
        ))
    }
}

/// The reason in a status from a node; empty in any other.
pub(crate) fn reason_of(status: &Status) -> String {
    status
        .get_details_error_info()
        .map(|info| info.reason)
        .unwrap_or_default()
}

impl From<Status> for Error {
    fn from(status: Status) -> Error {
        Error::of(status.code(), &reason_of(&status), status.message().to_owned())
    }
}

impl From<&Refusal> for Error {
    fn from(refusal: &Refusal) -> Error {
        Error::of(refusal.code.into(), &refusal.reason, refusal.message.clone())
    }
}
