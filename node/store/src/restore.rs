//! Making a new cluster's first data directory from a backup, or from a survivor of the old cluster.
//!
//! A restore only puts the state in place. The node that first starts on it gives it a name and a cluster.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use latchq_machine::Time;
use openraft::storage::{RaftLogStorage, RaftStateMachine};
use openraft::{LogIdOptionExt, RaftLogReader, StoredMembership};

use crate::database::Database;
use crate::directory::mark_restored;
use crate::files::{make_private_directory, sync_parent};
use crate::snapshot::{STATE, copy_database, newest_state, open_current};
use crate::{Directory, GroupId, Log, Member, SnapshotMeta, State, StoredLogId, blocking, damaged, unpack};

/// The state, until it is whole.
const PARTIAL: &str = "partial";
/// The state, until a node adopts it.
const RESTORED: &str = "restored";
const REPLAY_CHECKPOINT_BYTES: usize = 32 << 20;

/// Where a group keeps its state until it installs a snapshot.
fn first_state(directory: &Path) -> PathBuf {
    directory.join(STATE).join("1")
}

/// Returns where to build a group's directory of its own, around its [`first_state`].
fn prepare(directory: &Path) -> io::Result<PathBuf> {
    make_private_directory(directory)?;
    let partial = directory.join(PARTIAL);
    if partial.exists() {
        fs::remove_dir_all(&partial)?;
    }
    if fs::read_dir(directory)?
        .flatten()
        .any(|entry| entry.file_name() != "lost+found")
    {
        return Err(io::Error::other(format!(
            "{} is not empty, and a restore overwrites nothing",
            directory.display()
        )));
    }
    fs::create_dir_all(first_state(&partial))?;
    Ok(partial)
}

fn finish(directory: &Path, built: io::Result<()>) -> io::Result<()> {
    let partial = directory.join(PARTIAL);
    let finished = built.and_then(|()| {
        let database = open_current(&partial)?;
        database.verify()?;
        let rules = database.rules()?;
        drop(database);
        fs::rename(first_state(&partial), directory.join(RESTORED))?;
        sync_parent(&partial)?;
        mark_restored(directory, rules)
    });
    finished.and(fs::remove_dir_all(partial))
}

/// Fills an empty directory from a backup.
pub fn restore_backup(backup: impl Read, directory: &Path) -> io::Result<()> {
    let files = first_state(&prepare(directory)?);
    finish(
        directory,
        unpack(backup, Some(&files)).and_then(|()| fs::File::open(files)?.sync_all()),
    )
}

/// Fills an empty directory from a stopped node's, with every entry in its log, since any may have been confirmed.
pub async fn restore_survivor(survivor: &Path, directory: &Path) -> io::Result<()> {
    let (_lock, group) = Directory::lock_stopped(survivor)?;
    let mut log = Log::open(&group, usize::MAX)?;
    let partial = prepare(directory)?;
    let replay = async {
        let files = first_state(&partial);
        let original = newest_state(&group).ok().flatten();
        let original = original.ok_or_else(|| damaged(&group.join(STATE), "it is missing"))?;
        fs::remove_dir(&files)?;
        blocking(move || copy_database(&original, &files)).await?;
        let mut state = State::open(&partial, log.clone(), REPLAY_CHECKPOINT_BYTES)?;
        let end = log.get_log_state().await?.last_log_id.next_index();
        let lacking = |error: io::Error| {
            if error.kind() == io::ErrorKind::UnexpectedEof {
                damaged(survivor, error)
            } else {
                error
            }
        };
        state.replay(end).await.map_err(lacking)
    };
    finish(directory, replay.await)
}

impl State {
    /// Applies the log up to the index `end`, committed or not, and writes a checkpoint. Raft must not be running.
    pub async fn replay(&mut self, end: u64) -> io::Result<()> {
        let (applied, _) = self.applied_state().await?;
        let mut next = applied.next_index();
        let mut log = self.0.log.clone();
        while next < end {
            let entries = log.limited_get_log_entries(next, end).await?;
            if entries.first().is_none_or(|first| first.log_id.index != next) {
                return Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    format!("its log lacks entry {next}"),
                ));
            }
            next += entries.len() as u64;
            self.apply(futures::stream::iter(
                entries.into_iter().map(|entry| Ok((entry, None))),
            ))
            .await?;
            if next >= end || self.lock().checkpoint_debt() >= self.0.checkpoint_bytes {
                self.checkpoint(&mut *self.0.written.lock().await).await?;
            }
        }
        Ok(())
    }
}

impl Directory {
    /// Whether it holds a restored state that no node has adopted yet.
    pub fn is_restored(&self) -> bool {
        self.path().join(RESTORED).exists()
    }

    /// Makes the restored state that of a new cluster, with this node as its one member. It is safe to repeat.
    pub fn adopt_restored(&self, member: Member, now: Time) -> io::Result<()> {
        let id = self.identity().id;
        let path = self.path().join(RESTORED);
        let database = Database::open(&path, false)?;
        let (mut machine, _) = database.load()?;
        machine.begin_anew(now);
        let mut batch = database.batch(0);
        batch.set_records(machine.take_changes());
        // As if a log had led here and been purged, so that every other node gets the state as a snapshot.
        let last_log_id = Some(
            StoredLogId {
                term: 0,
                node: id,
                index: 1,
            }
            .into(),
        );
        let members = std::collections::BTreeMap::from([(id, member)]).into();
        batch.commit(&SnapshotMeta {
            last_log_id,
            last_membership: StoredMembership::new(last_log_id, members),
        })?;
        drop(database);

        let group = self.group(GroupId::FIRST);
        let state = first_state(&group);
        fs::create_dir_all(group.join(STATE))?;
        sync_parent(&group.join(STATE))?;
        fs::rename(&path, &state)?;
        sync_parent(&state).and(sync_parent(&path))
    }
}
