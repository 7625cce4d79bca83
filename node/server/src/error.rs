use std::fmt::Display;

/// Why a node cannot start or cannot go on, in one line.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What an [`Error`] is about. Branch on this, since the words may change in any release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is wrong, or a file that holds one cannot be read.
    Config,
    /// A certificate, a key or a token cannot be read, used or written.
    Credentials,
    /// A port cannot be listened on.
    Listen,
    /// The data directory is in use, damaged, or of a newer release, or its disk has failed.
    Storage,
    /// The node cannot be a member of the cluster that it was pointed at.
    Membership,
    /// The node's own pool was refused.
    Pool,
    /// A fault in latchq, or the machine ran out of something.
    Internal,
}

impl Error {
    /// What it is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    fn new(kind: ErrorKind, cause: impl Display) -> Error {
        let message = cause.to_string();
        Error { kind, message }
    }

    pub(crate) fn config(cause: impl Display) -> Error {
        Error::new(ErrorKind::Config, cause)
    }

    pub(crate) fn credentials(cause: impl Display) -> Error {
        Error::new(ErrorKind::Credentials, cause)
    }

    pub(crate) fn listen(cause: impl Display) -> Error {
        Error::new(ErrorKind::Listen, cause)
    }

    pub(crate) fn storage(cause: impl Display) -> Error {
        Error::new(ErrorKind::Storage, cause)
    }

    pub(crate) fn membership(cause: impl Display) -> Error {
        Error::new(ErrorKind::Membership, cause)
    }

    pub(crate) fn pool(cause: impl Display) -> Error {
        Error::new(ErrorKind::Pool, cause)
    }

    pub(crate) fn internal(cause: impl Display) -> Error {
        Error::new(ErrorKind::Internal, cause)
    }
}
