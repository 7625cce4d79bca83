//! Snapshots, which are hard-linked copies of the database, and the swap that installs one.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use latchq_faults::CrashPoint;
use tempfile::TempDir;

use crate::bodies::Bodies;
use crate::database::Database;
use crate::files::sync_parent;
use crate::{Snapshot, State, blocking, damaged, rules_file};

pub(crate) const STATE: &str = "state";
const SNAPSHOTS: &str = "snapshots";
const STAGED: &str = "staged";

/// A directory of database files, deleted when its last handle is dropped.
#[derive(Clone, Debug)]
pub struct SnapshotFiles(Arc<TempDir>);

impl SnapshotFiles {
    pub fn path(&self) -> PathBuf {
        self.0.path().join("files")
    }

    /// Reads every record and body against its checksum.
    pub fn verify(&self) -> io::Result<()> {
        Database::open_read_only(&self.path())?.verify()
    }

    fn reserve(directory: &Path) -> io::Result<SnapshotFiles> {
        Ok(SnapshotFiles(Arc::new(TempDir::new_in(directory.join(SNAPSHOTS))?)))
    }
}

/// Opens the newest state, and clears away whatever a crash left beside it.
pub(crate) fn open_current(directory: &Path) -> io::Result<Database> {
    let states = directory.join(STATE);
    let snapshots = directory.join(SNAPSHOTS);
    if snapshots.exists() {
        fs::remove_dir_all(&snapshots)?;
    }
    fs::create_dir(&snapshots)?;
    fs::create_dir_all(&states)?;
    sync_parent(&states)?;

    let newest = newest_state(directory)?;
    for entry in fs::read_dir(&states)? {
        let path = entry?.path();
        if Some(&path) != newest.as_ref() {
            fs::remove_dir_all(path)?;
        }
    }
    match newest {
        Some(newest) => Database::open(&newest, false),
        None => {
            drop(Database::open(&states.join(STAGED), true)?);
            promote_staged(&states, 1)
        }
    }
}

pub(crate) fn newest_state(directory: &Path) -> io::Result<Option<PathBuf>> {
    let mut states = Vec::new();
    for entry in fs::read_dir(directory.join(STATE))? {
        let path = entry?.path();
        if let Some(generation) = generation(&path) {
            states.push((generation, path));
        }
    }
    Ok(states.into_iter().max().map(|(_, path)| path))
}

fn generation(path: &Path) -> Option<u64> {
    path.file_name()?.to_str()?.parse().ok()
}

/// The rename is the moment at which a complete database becomes the node's state.
fn promote_staged(states: &Path, generation: u64) -> io::Result<Database> {
    let path = states.join(generation.to_string());
    File::open(states.join(STAGED))?.sync_all()?;
    fs::rename(states.join(STAGED), &path)?;
    sync_parent(&path)?;
    Database::open(&path, false)
}

/// Table files never change, so they are linked where they can be. RocksDB writes to the others.
pub(crate) fn copy_database(snapshot: &Path, staged: &Path) -> io::Result<()> {
    fs::create_dir(staged)?;
    for entry in fs::read_dir(snapshot)? {
        let entry = entry?;
        let from = entry.path();
        let to = staged.join(entry.file_name());
        if from.extension().is_none_or(|extension| extension != "sst") || fs::hard_link(&from, &to).is_err() {
            fs::copy(&from, &to)?;
        }
        File::open(&to)?.sync_all()?;
    }
    Ok(())
}

impl State {
    /// Unpacks another node's snapshot, and reads it through, so that damage there does not spread here.
    pub async fn receive_snapshot(&self, archive: impl io::Read + Send + 'static) -> io::Result<SnapshotFiles> {
        let files = SnapshotFiles::reserve(&self.0.directory)?;
        blocking(move || {
            fs::create_dir(files.path())?;
            crate::unpack(archive, Some(&files.path()))?;
            CrashPoint::SnapshotReceived.pass();
            files.verify().map(|()| files)
        })
        .await
    }

    /// A snapshot of the state as it is now.
    pub async fn take_snapshot(&self) -> io::Result<Snapshot> {
        // On a task of its own, since a checkpoint must not be dropped halfway.
        let state = self.clone();
        tokio::spawn(async move { state.write_snapshot().await }).await?
    }

    async fn write_snapshot(&self) -> io::Result<Snapshot> {
        let mut written = self.0.written.lock().await;
        self.checkpoint(&mut written).await?;
        let database = self.lock().database.clone();
        let files = SnapshotFiles::reserve(&self.0.directory)?;
        let files = blocking(move || database.copy_to(&files.path()).map(|()| files)).await?;
        let snapshot = Snapshot {
            meta: written.clone(),
            snapshot: files,
        };
        self.replace_snapshot(snapshot.clone()).await?;
        Ok(snapshot)
    }

    async fn replace_snapshot(&self, snapshot: Snapshot) -> io::Result<()> {
        let old = self.0.snapshot.lock().replace(snapshot);
        Ok(tokio::task::spawn_blocking(|| drop(old)).await?)
    }

    /// Waits out any checkpoint, then replaces the state. Changes that were not yet written go with the old one.
    pub(crate) async fn install(&self, snapshot: Snapshot) -> io::Result<()> {
        let mut written = self.0.written.lock().await;
        let directory = self.0.directory.clone();
        let states = directory.join(STATE);
        let files = snapshot.snapshot.clone();
        let old_path = self.lock().database.path();
        let next = generation(&old_path).expect("only a numbered state is opened") + 1;
        let (database, machine, applied) = blocking(move || {
            copy_database(&files.path(), &states.join(STAGED))?;
            // It fails for rules that this release does not know, and the node keeps the state that it has.
            let rules = Database::open(&states.join(STAGED), false)?.rules()?;
            rules_file::raise(&directory, rules)?;
            CrashPoint::SnapshotStaged.pass();
            let database = promote_staged(&states, next)?;
            CrashPoint::SnapshotPromoted.pass();
            let (machine, applied) = database.load()?;
            Ok((Arc::new(database), machine, applied))
        })
        .await?;
        if applied != snapshot.meta {
            return Err(damaged(
                &database.path(),
                "the snapshot is not the one that its sender described",
            ));
        }

        *written = applied.clone();
        let (old_machine, old_database) = {
            let replica = &mut *self.lock();
            self.0
                .applied_index
                .send_replace(applied.last_log_id.map_or(0, |id| id.index));
            replica.bodies = Bodies::default();
            replica.applied = applied;
            replica.unwritten_bytes = 0;
            for sender in replica.senders.values() {
                sender.notify_one();
            }
            (
                std::mem::replace(&mut replica.machine, machine),
                std::mem::replace(&mut replica.database, database),
            )
        };
        self.replace_snapshot(snapshot).await?;
        blocking(move || {
            old_database.abandon_compactions();
            drop(old_database);
            drop(old_machine);
            fs::remove_dir_all(old_path)
        })
        .await
    }
}
