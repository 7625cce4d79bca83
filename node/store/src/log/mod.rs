//! The Raft log, on `raft-log`, with one fsync in flight and appends gathering behind it.

mod codec;
mod mark;

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use codec::{Flushed, Records};
use mark::Mark;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::EntryOf;
use openraft::{Entry, LogState, RaftLogReader};
use parking_lot::{Mutex, RwLock};
use raft_log::RaftLog;
use raft_log::api::raft_log_writer::RaftLogWriter;
use tokio::sync::{mpsc, oneshot};

use crate::directory::sync_parent;
use crate::{LogId, Types, Vote, blocking, damaged};

/// The log is kept, and purged, in files of an eighth of what is to be kept.
const FILES_KEPT: usize = 8;
const MAX_FILE_BYTES: usize = 16 << 20;
/// Each record has an index entry in memory, so small ones must fill a file too.
const FILE_RECORDS: usize = 32_768;
/// How much one replication request carries, unless one entry is larger.
const REQUEST_BYTES: usize = 1 << 20;

/// A handle to the log. Clones share it.
#[derive(Clone)]
pub struct Log {
    shared: Arc<Shared>,
    to_flush: mpsc::UnboundedSender<IOFlushed<Types>>,
}

struct Shared {
    records: RwLock<RaftLog<Records>>,
    path: PathBuf,
    files_kept: usize,
    flush_began: Arc<Mutex<Option<Instant>>>,
    /// The mark as it is on disk. Held while the log's vote or tail changes in a way that the mark must follow.
    mark: tokio::sync::Mutex<Mark>,
}

impl Log {
    /// Opens the log in a data directory. About `keep_bytes` of it stay behind a snapshot, for followers that lag.
    pub fn open(directory: &Path, keep_bytes: usize) -> io::Result<Log> {
        let path = directory.join("log");
        std::fs::create_dir_all(&path)?;
        sync_parent(&path)?;
        let file_bytes = (keep_bytes / FILES_KEPT).clamp(4096, MAX_FILE_BYTES);
        let mut config = raft_log::Config::new(
            path.to_str().ok_or_else(|| io::Error::other("the data directory's path is not UTF-8"))?,
        );
        config.wal.chunk_max_size = Some(file_bytes);
        config.wal.chunk_max_records = Some(FILE_RECORDS);
        config.wal.read_buffer_size = Some(1 << 20);
        config.wal.flush_batch_wait = Some(Duration::ZERO);
        // Admission bounds what is queued. A limit here would block Raft's own task.
        config.wal.flush_queue_max_bytes = Some(usize::MAX / 2);
        config.log_cache_capacity = Some(2 * file_bytes);
        config.log_cache_max_items = Some(FILE_RECORDS);

        let records = RaftLog::open(Arc::new(config)).map_err(|error| damaged(&path, error))?;
        let mark = Mark::read(&path.with_extension("mark"))?;
        if let Some(lost) = mark.lost_by(&mark_of(&records)) {
            return Err(damaged(&path, lost));
        }
        let files_kept = keep_bytes.div_ceil(file_bytes);
        let shared = Arc::new(Shared {
            records: RwLock::new(records),
            path,
            files_kept,
            flush_began: Arc::default(),
            mark: mark.into(),
        });
        let (to_flush, appended) = mpsc::unbounded_channel();
        tokio::spawn(flush_in_groups(Arc::downgrade(&shared), shared.flush_began.clone(), appended));
        Ok(Log { shared, to_flush })
    }

    /// A node that has been a member has voted, or followed a leader. Without that record it would vote with amnesia.
    pub fn check_has_vote(&self) -> io::Result<()> {
        self.shared
            .records
            .read()
            .log_state()
            .vote()
            .map(drop)
            .ok_or_else(|| damaged(&self.shared.path, "it is missing or empty"))
    }

    /// Returns once everything appended so far is on disk.
    pub(crate) async fn sync(&self) -> io::Result<()> {
        let (flushed, done) = oneshot::channel();
        self.shared.records.write().flush(true, Some(Flushed(flushed)))?;
        done.await.map_err(io::Error::other)?
    }

    /// How long the fsync that is under way has taken.
    pub fn flushing_for(&self) -> Duration {
        self.shared.flush_began.lock().map_or(Duration::ZERO, |began| began.elapsed())
    }

    /// Moves the mark up to the end of the log.
    pub(crate) async fn advance_mark(&self) -> io::Result<()> {
        let mut mark = self.shared.mark.lock().await;
        let reached = mark_of(&self.shared.records.read());
        if reached != *mark {
            self.sync().await?;
            self.write_mark(&mut mark, reached).await?;
        }
        Ok(())
    }

    async fn write_mark(&self, mark: &mut Mark, new: Mark) -> io::Result<()> {
        let path = self.shared.path.with_extension("mark");
        blocking(move || new.write(&path)).await?;
        *mark = new;
        Ok(())
    }

    /// The last index before the part of the log that is to be kept, were that `times` its usual size.
    pub fn surplus(&self, times: usize) -> Option<u64> {
        let files = self.shared.records.read().stat().closed_chunks;
        Some(files.iter().nth_back(self.shared.files_kept * times)?.log_state.last()?.index)
    }

    fn read(&self, start: u64, end: u64, most_bytes: usize) -> io::Result<Vec<EntryOf<Types>>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for record in self.shared.records.read().read(start, end.max(start)) {
            let (id, payload) = record.map_err(|error| damaged(&self.shared.path, error))?;
            bytes += payload.bytes.len();
            if bytes > most_bytes && !entries.is_empty() {
                break;
            }
            entries.push(Entry { log_id: id.into(), payload: payload.try_into()? });
        }
        Ok(entries)
    }
}

/// Gives back an unlinked file's space a little at a time, so that no fsync waits long for the file system.
fn free_gently(file: &std::fs::File) -> io::Result<()> {
    let metadata = file.metadata()?;
    if std::os::unix::fs::MetadataExt::nlink(&metadata) == 0 {
        for mebibytes in (0..=metadata.len() >> 20).rev() {
            file.set_len(mebibytes << 20)?;
            std::thread::sleep(Duration::from_millis(2));
        }
    }
    Ok(())
}

fn mark_of(records: &RaftLog<Records>) -> Mark {
    let state = records.log_state();
    Mark { vote: state.vote().copied(), last_index: state.last().map(|id| id.index) }
}

/// `raft-log` groups flushes only by waiting. This groups whatever arrived during the last fsync, and waits for nothing.
async fn flush_in_groups(
    log: Weak<Shared>,
    began: Arc<Mutex<Option<Instant>>>,
    mut appended: mpsc::UnboundedReceiver<IOFlushed<Types>>,
) {
    let mut group = Vec::new();
    while appended.recv_many(&mut group, usize::MAX).await > 0 {
        *began.lock() = Some(Instant::now());
        let (flushed, done) = oneshot::channel();
        let Some(started) = log.upgrade().map(|log| log.records.write().flush(true, Some(Flushed(flushed)))) else {
            return;
        };
        let result = match started {
            Ok(()) => done.await.unwrap_or_else(|closed| Err(io::Error::other(closed))),
            failed => failed,
        };
        *began.lock() = None;
        for callback in group.drain(..) {
            callback.io_completed(
                result
                    .as_ref()
                    .copied()
                    .map_err(|error| io::Error::new(error.kind(), format!("cannot write the log: {error}"))),
            );
        }
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<RB: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: RB,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let start = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(index) => index.saturating_add(1),
            Bound::Excluded(index) => *index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start, end, usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        self.read(start, end, REQUEST_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.shared.records.read().log_state().vote().copied().map(Into::into))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let records = self.shared.records.read();
        let (purged, last) = (records.log_state().purged().copied(), records.log_state().last().copied());
        Ok(LogState { last_purged_log_id: purged.map(Into::into), last_log_id: last.map(Into::into) })
    }

    async fn get_log_reader(&mut self) -> Log {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.shared.records.write().save_vote((*vote).into())?;
        self.advance_mark().await
    }

    /// Reaches the disk with the next flush. It only spares a restart from waiting for a leader before it replays.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        let mut records = self.shared.records.write();
        let (state, committed) = (records.log_state(), committed.map(Into::into));
        // A snapshot that is being installed commits ids past the end of the log.
        match committed.filter(|id| state.committed() < Some(id) && Some(id) <= state.last()) {
            Some(id) => records.commit(id).map(drop),
            None => Ok(()),
        }
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.shared.records.read().log_state().committed().copied().map(Into::into))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        let records = entries.into_iter().map(|entry| (entry.log_id.into(), entry.payload.into()));
        self.shared.records.write().append(records)?;
        self.to_flush.send(callback).map_err(|_| io::Error::other("the log is closed"))
    }

    /// Durable before it returns. Otherwise a crash could leave the old tail under a newer checkpoint.
    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let mut mark = self.shared.mark.lock().await;
        let last_index = last.map(|id| id.index);
        if last_index < mark.last_index {
            let lowered = Mark { last_index, ..*mark };
            self.write_mark(&mut mark, lowered).await?;
        }
        {
            let mut records = self.shared.records.write();
            let first_kept = records.log_state().purged().map_or(0, |id| id.index + 1);
            if last_index < mark_of(&records).last_index {
                records.truncate(last_index.map_or(0, |index| index + 1).max(first_kept))?;
            }
        }
        self.sync().await
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        // `raft-log` unlinks its files on the thread that fsyncs, and freeing one takes about 10 ms. While they are open
        // here, that costs nothing, and another thread does the work.
        let files = std::fs::read_dir(&self.shared.path)?.flatten().map(|file| file.path());
        let held: Vec<_> = files
            .filter(|path| path.extension().is_some_and(|extension| extension == "wal"))
            .flat_map(|path| std::fs::File::options().write(true).open(path))
            .collect();
        self.shared.records.write().purge(through.into())?;
        let log = self.clone();
        tokio::spawn(async move {
            // The first flush unlinks them, and the second is queued behind that. A failure reaches Raft by the next append.
            let _ = (log.sync().await, log.sync().await);
            tokio::task::spawn_blocking(move || held.iter().try_for_each(free_gently));
        });
        Ok(())
    }
}
