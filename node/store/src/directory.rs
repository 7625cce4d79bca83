//! The data directory: its lock, its format version, and whose it is.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use latchq_faults::CrashPoint;
use latchq_machine::Rules;
use serde::{Deserialize, Serialize};

use crate::files::{make_private_directory, read_if_present, replace_file, sync_parent};
use crate::{GroupId, NodeId, damaged, rules_file, v1};

/// The version of a data directory's layout and encodings. What `apply` does has a number of its own, [`Rules`].
pub const FORMAT_VERSION: u32 = 2;

const IDENTITY: &str = "identity.json";
const GROUPS: &str = "groups";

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
    /// Opens the directory of the node called `name`, or makes it. One of format 1 is upgraded.
    ///
    /// One that a newer release has written is refused before anything in it changes.
    pub fn open(path: &Path, name: &str) -> io::Result<Directory> {
        let shown = path.display();
        make_private_directory(path).map_err(|error| unusable(path, error))?;
        let lock = lock(path)?;
        let mut identity = match read_identity(path)? {
            Some(identity) if identity.name == name => identity,
            Some(Identity { name: owner, .. }) => {
                return Err(io::Error::other(format!(
                    "{shown} belongs to node {owner}, not {name}; use --name {owner}, or another --dir"
                )));
            }
            None => make_identity(path, name)?,
        };
        if identity.format == v1::FORMAT {
            v1::check_movable(path)?;
            identity.format = FORMAT_VERSION;
            write_identity(path, &identity).map_err(|error| unusable(path, error))?;
            CrashPoint::UpgradeBegun.pass();
        }
        let group = make_group_directory(path).map_err(|error| unusable(path, error))?;
        v1::move_into_group(path, &group).map_err(|error| unusable(path, error))?;
        Ok(Directory {
            path: path.to_owned(),
            identity: identity.into(),
            _lock: lock,
        })
    }

    /// Locks a stopped node's directory, and leaves it in its format. Returns the lock, and where its group is.
    pub(crate) fn lock_stopped(path: &Path) -> io::Result<(File, PathBuf)> {
        let Some(identity) = read_identity(path)? else {
            let shown = path.display();
            return Err(io::Error::other(format!("{shown} is not a node's data directory")));
        };
        if identity.format == v1::FORMAT {
            return Ok((lock(path)?, path.to_owned()));
        }
        let directory = Directory::open(path, &identity.name)?;
        let group = directory.group(GroupId::FIRST);
        Ok((directory._lock, group))
    }

    /// Where a group keeps its log and its state.
    pub fn group(&self, group: GroupId) -> PathBuf {
        group_directory(&self.path, group)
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
        write_identity(&self.path, &changed)?;
        *identity = changed;
        Ok(())
    }
}

fn group_directory(directory: &Path, group: GroupId) -> PathBuf {
    directory.join(GROUPS).join(group.0.to_string())
}

fn make_group_directory(directory: &Path) -> io::Result<PathBuf> {
    let group = group_directory(directory, GroupId::FIRST);
    fs::create_dir_all(&group)?;
    sync_parent(&group)?;
    sync_parent(&directory.join(GROUPS))?;
    Ok(group)
}

fn unusable(directory: &Path, error: io::Error) -> io::Error {
    let shown = directory.display();
    io::Error::new(error.kind(), format!("cannot use {shown} as a data directory: {error}"))
}

/// Also refuses a newer directory, first before the lock's file is made, and again once nobody else can change it.
fn lock(directory: &Path) -> io::Result<File> {
    check_not_newer(directory)?;
    let lock = File::create(directory.join("lock")).map_err(|error| unusable(directory, error))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other(format!(
            "{} is in use by another latchq process; stop that first, or use another directory",
            directory.display()
        )),
        TryLockError::Error(error) => unusable(directory, error),
    })?;
    check_not_newer(directory)?;
    Ok(lock)
}

fn check_not_newer(directory: &Path) -> io::Result<()> {
    read_identity(directory)?;
    let rules = rules_file::read(&group_directory(directory, GroupId::FIRST))?;
    if rules > Rules::NEWEST {
        return Err(io::Error::other(format!(
            "{} follows rules {rules}, and this latchq supports only rules up to {}; use a newer latchq",
            directory.display(),
            Rules::NEWEST
        )));
    }
    Ok(())
}

/// The part of an identity that every format has. A restored directory has only this, until a node takes it.
#[derive(Serialize, Deserialize)]
struct Versioned {
    format: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
}

/// `None` if the directory belongs to no node yet.
fn read_identity(directory: &Path) -> io::Result<Option<Identity>> {
    let path = directory.join(IDENTITY);
    let Some(bytes) = read_if_present(&path).map_err(|error| unusable(directory, error))? else {
        return Ok(None);
    };
    let Versioned { format, name } = serde_json::from_slice(&bytes).map_err(|error| damaged(&path, error))?;
    if !(v1::FORMAT..=FORMAT_VERSION).contains(&format) {
        let shown = directory.display();
        return Err(io::Error::other(format!(
            "{shown} has format version {format}, and this latchq reads only versions up to {FORMAT_VERSION}; \
             use a newer latchq"
        )));
    }
    if name.is_none() {
        return Ok(None);
    }
    serde_json::from_slice(&bytes).map_err(|error| damaged(&path, error))
}

fn write_identity(directory: &Path, identity: &impl Serialize) -> io::Result<()> {
    replace_file(&directory.join(IDENTITY), &serde_json::to_vec_pretty(identity)?)
}

fn make_identity(directory: &Path, name: &str) -> io::Result<Identity> {
    let group = group_directory(directory, GroupId::FIRST);
    let has_data = |place: &Path| place.join("log").exists() || place.join("state").exists();
    if has_data(&group) || has_data(directory) {
        return Err(damaged(
            &directory.join(IDENTITY),
            "it is missing, and the directory has a log or a state",
        ));
    }
    let identity = Identity {
        format: FORMAT_VERSION,
        name: name.to_owned(),
        id: rand::random(),
        cluster: None,
        admitted: false,
    };
    write_identity(directory, &identity).map_err(|error| unusable(directory, error))?;
    sync_parent(&directory.canonicalize()?)?;
    Ok(identity)
}

/// Says what format and rules a restored directory has, so that an older release refuses it.
pub(crate) fn mark_restored(directory: &Path, rules: Rules) -> io::Result<()> {
    let unnamed = Versioned {
        format: FORMAT_VERSION,
        name: None,
    };
    write_identity(directory, &unnamed)?;
    rules_file::raise(&make_group_directory(directory)?, rules)
}
