//! A directory of credentials, as `latchq credentials` makes it and a node reads it.
//!
//! ```text
//! ca.pem               the CA that every node and client trusts
//! ca.key               its key, which only issuing needs
//! NODE.pem, NODE.key   a node's certificate, for both of its ports
//! tokens.json          the hash, roles and prefixes of each token
//! NAME.token           a token, for its holder; no node reads it
//! ```

mod issue;
pub(crate) mod loaded;
mod tokens;

use std::io::Write;
use std::path::Path;

pub use issue::init;
pub use tokens::{Role, Token, add_token, revoke_token, tokens};

use crate::Error;

/// The DNS name that marks a certificate as a node's. Peers check it and no host name, so a node can move, and a
/// certificate that the same CA signed for anything else is no peer.
pub const PEER_NAME: &str = "latchq-node";
const CA: &str = "ca.pem";

fn read(path: &Path) -> Result<String, Error> {
    crate::read_text(path).map_err(|error| Error::credentials(format!("{error}; `latchq credentials init` makes it")))
}

/// Only its owner can read the file, and a node never sees it half written.
fn write_private(path: &Path, contents: &str) -> Result<(), Error> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(contents.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(std::io::Error::from)
    };
    write().map_err(|error| Error::credentials(format!("cannot write {}: {error}", path.display())))
}

fn check_file_name(what: &str, name: &str) -> Result<(), Error> {
    latchq_limits::check_name(what, name).map_err(Error::credentials)?;
    if name.contains('/') || name == "ca" {
        Err(Error::credentials(format!(
            "{name:?} cannot name a {what}'s file; choose another"
        )))
    } else {
        Ok(())
    }
}
