use std::error::Error;
use std::io;

use tonic::Status;

/// Why a call to another node failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PeerError {
    /// Its host answers, and nothing listens at its port.
    #[error("{0}")]
    ConnectionRefused(String),
    #[error("it did not answer in time")]
    Silent,
    /// Its release cannot work with this one. The text names both, and says what to do.
    #[error("{0}")]
    Mismatch(String),
    #[error("{0}")]
    Other(String),
}

impl From<Status> for PeerError {
    fn from(status: Status) -> PeerError {
        let is_refusal = |cause: &(dyn Error + 'static)| {
            let kind = cause.downcast_ref().map(io::Error::kind);
            kind == Some(io::ErrorKind::ConnectionRefused)
        };
        let mut causes = std::iter::successors(status.source(), |error| (*error).source());
        let cause = latchq_proto::root_cause(&status);
        if causes.any(is_refusal) {
            PeerError::ConnectionRefused(cause)
        } else {
            PeerError::Other(cause)
        }
    }
}
