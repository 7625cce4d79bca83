//! A node's storage: the Raft log, and the machine with its checkpoints and snapshots. There is no network here.
//!
//! The log is the only thing fsynced on a message's path. The machine runs in memory, and a *checkpoint* writes what
//! it has changed to RocksDB from time to time, without RocksDB's own log. After a crash the node loads the last
//! checkpoint and replays the Raft log from there. A message that is done between two checkpoints never reaches
//! RocksDB.
//!
//! ```text
//! DIR/identity.json            the format version, the node's name and id, and its cluster
//! DIR/lock                     held while a node runs
//! DIR/groups/1/rules           the newest rules that the group has followed
//! DIR/groups/1/log/            the Raft log
//! DIR/groups/1/log.mark        the last frame that was flushed, which reveals a log that has lost its end
//! DIR/groups/1/state/N/        RocksDB; N rises with each installed snapshot
//! DIR/groups/1/snapshots/      hard-linked copies of the state, for other nodes; cleared at start-up
//! ```

mod archive;
mod bodies;
mod checkpoint;
mod database;
mod directory;
mod files;
mod log;
mod manifest;
mod piece;
mod raft;
mod restore;
mod rules_file;
mod snapshot;
mod state;
mod v1;

pub use archive::unpack;
pub use bodies::BodyRead;
pub use directory::{Cluster, Directory, FORMAT_VERSION, Identity};
pub use files::make_private_directory;
pub use log::Log;
pub use raft::*;
pub use restore::{restore_backup, restore_survivor};
pub use snapshot::SnapshotFiles;
pub use state::{Replica, State};

/// Runs disk work off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> std::io::Result<T> + Send + 'static) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// An error that names the damaged file and the way to recover.
fn damaged(path: &std::path::Path, cause: impl std::fmt::Display) -> std::io::Error {
    let advice = "if the other nodes are well, move this node's directory aside and start it again";
    std::io::Error::new(
        std::io::ErrorKind::InvalidData,
        format!("{} is damaged ({cause}); {advice}", path.display()),
    )
}

fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, cause)
}
