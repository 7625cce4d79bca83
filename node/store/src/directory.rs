//! The data directory: its lock, its format version, and whose it is.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{NodeId, damaged};

/// The version of everything in a data directory.
pub const FORMAT_VERSION: u32 = 1;

const IDENTITY: &str = "identity.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    format: u32,
    pub name: String,
    /// Random, so that a node that lost its disk is never taken for the one that voted before.
    pub id: NodeId,
    /// `None` until the node has accepted a cluster.
    pub cluster: Option<Cluster>,
    /// Whether it has seen itself in a committed membership. After that, not being a member means that it was removed.
    pub admitted: bool,
}

/// A cluster, as this node entered it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub id: u64,
    pub start_paused: bool,
    /// It was started with no peers, and takes no other node.
    pub alone: bool,
    /// This node's own peer address when it helped to found the cluster. At any other, it tells its peers where it is.
    pub founded_at: Option<String>,
}

/// A data directory, locked for as long as this lives.
pub struct Directory {
    path: PathBuf,
    identity: parking_lot::Mutex<Identity>,
    _lock: File,
}

impl Directory {
    /// Opens the directory of the node called `name`, or makes it.
    pub fn open(path: &Path, name: &str) -> io::Result<Directory> {
        let shown = path.display();
        let in_context =
            |error: io::Error| io::Error::new(error.kind(), format!("cannot use {shown} as a data directory: {error}"));
        make_private_directory(path).map_err(in_context)?;
        let lock = File::create(path.join("lock")).map_err(in_context)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other(format!(
                "{shown} is in use by another latchq process; stop that first, or use another directory"
            )),
            TryLockError::Error(error) => in_context(error),
        })?;

        let identity = match read_identity(path)? {
            Some(identity) if identity.name == name => identity,
            Some(Identity { name: owner, .. }) => {
                return Err(io::Error::other(format!(
                    "{shown} belongs to node {owner}, not {name}; use --name {owner}, or another --dir"
                )));
            }
            None if path.join("log").exists() || path.join("state").exists() => {
                return Err(damaged(
                    &path.join(IDENTITY),
                    "it is missing, and the directory has a log or a state",
                ));
            }
            None => {
                let identity = Identity {
                    format: FORMAT_VERSION,
                    name: name.to_owned(),
                    id: rand::random(),
                    cluster: None,
                    admitted: false,
                };
                replace_file(&path.join(IDENTITY), &serde_json::to_vec_pretty(&identity)?).map_err(in_context)?;
                sync_parent(&path.canonicalize()?)?;
                identity
            }
        };
        Ok(Directory {
            path: path.to_owned(),
            identity: identity.into(),
            _lock: lock,
        })
    }

    pub(crate) fn open_existing(path: &Path) -> io::Result<Directory> {
        let not_one = || io::Error::other(format!("{} is not a node's data directory", path.display()));
        Directory::open(path, &read_identity(path)?.ok_or_else(not_one)?.name)
    }

    /// The room left on its disk.
    pub fn free_bytes(&self) -> io::Result<u64> {
        let disk = nix::sys::statvfs::statvfs(&self.path)?;
        Ok((disk.blocks_available() as u128 * disk.fragment_size() as u128) as u64)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn identity(&self) -> Identity {
        self.identity.lock().clone()
    }

    pub fn cluster_id(&self) -> Option<u64> {
        self.identity.lock().cluster.as_ref().map(|cluster| cluster.id)
    }

    /// Durably makes this node a member of a cluster.
    pub fn accept(&self, cluster: Cluster) -> io::Result<()> {
        self.update(|identity| identity.cluster = Some(cluster))
    }

    pub fn note_admitted(&self) -> io::Result<()> {
        if self.identity.lock().admitted {
            Ok(())
        } else {
            self.update(|identity| identity.admitted = true)
        }
    }

    fn update(&self, change: impl FnOnce(&mut Identity)) -> io::Result<()> {
        let mut identity = self.identity.lock();
        let mut changed = identity.clone();
        change(&mut changed);
        replace_file(&self.path.join(IDENTITY), &serde_json::to_vec_pretty(&changed)?)?;
        *identity = changed;
        Ok(())
    }
}

fn read_identity(directory: &Path) -> io::Result<Option<Identity>> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }

    let path = directory.join(IDENTITY);
    let Some(bytes) = read_if_present(&path)? else {
        return Ok(None);
    };
    let Versioned { format } = serde_json::from_slice(&bytes).map_err(|error| damaged(&path, error))?;
    if format != FORMAT_VERSION {
        let shown = directory.display();
        return Err(io::Error::other(format!(
            "{shown} has format version {format}, and this latchq reads only version {FORMAT_VERSION}; \
             use a newer latchq"
        )));
    }
    serde_json::from_slice(&bytes).map_err(|error| damaged(&path, error))
}

pub(crate) fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// After a power loss, the file holds either its old contents or these.
pub(crate) fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let staged = path.with_extension("new");
    let mut file = File::create(&staged)?;
    file.write_all(contents)?;
    file.sync_all()?;
    fs::rename(&staged, path)?;
    sync_parent(path)
}

pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

/// Makes a directory that only its owner can enter, unless it exists.
pub fn make_private_directory(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}
