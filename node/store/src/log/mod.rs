//! The Raft log, with one fsync in flight and appends gathering behind it.
//!
//! openraft's calls change the `index` in memory, and return. The `writer` puts what has changed into a `frame` at
//! the end of the newest `file`, flushes it, and moves the `mark`. `recovery` rebuilds the index from the frames.

mod file;
mod frame;
mod index;
mod mark;
mod recovery;
mod writer;

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use file::LogFile;
use frame::{BLOCK_BYTES, Kind, Label};
use index::{Index, Slot};
use latchq_faults::CrashPoint;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::EntryOf;
use openraft::{Entry, LogState, RaftLogReader};
use parking_lot::{Condvar, Mutex, MutexGuard};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::oneshot;
use writer::Writer;

use crate::directory::sync_parent;
use crate::{LogId, Types, Vote, blocking, damaged};

/// The log is kept, and purged, in files of an eighth of what is to be kept.
const FILES_KEPT: usize = 8;
const FILE_BYTES: Range<usize> = 32 << 10..16 << 20;
/// How much one replication request carries, unless one entry is larger.
const REQUEST_BYTES: usize = 1 << 20;

/// Is told when everything before it is on disk.
type Flushed = Box<dyn FnOnce(io::Result<()>) + Send>;

/// A handle to the log. Clones share it.
#[derive(Clone)]
pub struct Log(Arc<Opened>);

struct Opened {
    shared: Arc<Shared>,
    writer: Option<JoinHandle<()>>,
    files_kept: usize,
}

struct Shared {
    path: PathBuf,
    file_bytes: usize,
    state: Mutex<State>,
    work: Condvar,
    fsync_seconds: Histogram,
}

struct State {
    index: Index,
    /// Each with the end of the log after its last frame.
    full_files: VecDeque<(Arc<LogFile>, u64)>,
    waiting: Vec<Flushed>,
    busy_since: Option<Instant>,
    closed: bool,
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.shared.state.lock().closed = true;
        self.shared.work.notify_one();
        self.writer.take().map(JoinHandle::join);
    }
}

impl Log {
    /// Opens the log in a data directory. About `keep_bytes` of it stay behind a snapshot, for followers that lag.
    pub fn open(directory: &Path, keep_bytes: usize) -> io::Result<Log> {
        let path = directory.join("log");
        std::fs::create_dir_all(&path)?;
        sync_parent(&path)?;
        let file_bytes = (keep_bytes / FILES_KEPT)
            .clamp(FILE_BYTES.start, FILE_BYTES.end)
            .next_multiple_of(BLOCK_BYTES);
        let recovery::Recovered {
            index,
            files: mut full_files,
            offset,
            mark,
        } = recovery::recover(&path)?;
        let newest = full_files.pop_back().map(|(file, _)| file);
        let state = Mutex::new(State {
            index,
            full_files,
            waiting: Vec::new(),
            busy_since: None,
            closed: false,
        });
        let fsync_seconds = Histogram::new(exponential_buckets(0.000_125, 2.0, 16));
        let shared = Arc::new(Shared {
            path,
            file_bytes,
            state,
            work: Condvar::new(),
            fsync_seconds,
        });
        let writer = Writer::new(shared.clone(), newest, offset, mark)?;
        let writer = std::thread::Builder::new()
            .name("latchq-log".to_owned())
            .spawn(|| writer.run())?;
        Ok(Log(Arc::new(Opened {
            shared,
            writer: Some(writer),
            files_kept: keep_bytes.div_ceil(file_bytes),
        })))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.shared.state.lock()
    }

    /// A node that has been a member has voted, or followed a leader. Without that record it would vote with amnesia.
    pub fn check_has_vote(&self) -> io::Result<()> {
        self.lock()
            .index
            .standing
            .vote
            .map(drop)
            .ok_or_else(|| damaged(&self.0.shared.path, "it is missing or empty"))
    }

    fn flush(&self, flushed: Flushed) {
        self.lock().waiting.push(flushed);
        self.0.shared.work.notify_one();
    }

    /// Returns once everything so far is on disk.
    pub(crate) async fn sync(&self) -> io::Result<()> {
        let (flushed, done) = oneshot::channel();
        self.flush(Box::new(|result| drop(flushed.send(result))));
        done.await.map_err(io::Error::other)?
    }

    /// How long each write of the log took, with its fsync.
    pub fn fsync_seconds(&self) -> Histogram {
        self.0.shared.fsync_seconds.clone()
    }

    /// How long the fsync that is under way has taken.
    pub fn flushing_for(&self) -> Duration {
        self.lock().busy_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// The last index before the part of the log that is to be kept, were that `times` its usual size.
    pub fn surplus(&self, times: usize) -> Option<u64> {
        self.lock()
            .full_files
            .iter()
            .nth_back(self.0.files_kept * times)?
            .1
            .checked_sub(1)
    }

    async fn read(&self, indexes: Range<u64>, most_bytes: usize) -> io::Result<Vec<EntryOf<Types>>> {
        let mut bytes = 0;
        let fits = |(nth, slot): &(usize, &Slot)| {
            bytes += slot.label.bytes as usize;
            *nth == 0 || bytes <= most_bytes
        };
        let mut slots: Vec<_> = self
            .lock()
            .index
            .slots(indexes)
            .enumerate()
            .take_while(fits)
            .map(|(_, slot)| slot.clone())
            .collect();
        if slots.iter().any(|slot| slot.cached.is_none()) {
            slots = blocking(|| load(slots)).await?;
        }
        let entry = |Slot { label, cached, .. }| {
            Ok(Entry {
                log_id: label.id.into(),
                payload: label.kind.join(cached.expect("it was loaded"))?,
            })
        };
        slots.into_iter().map(entry).collect()
    }
}

/// Fills in the payloads that are only on disk, with one read for each file.
fn load(mut slots: Vec<Slot>) -> io::Result<Vec<Slot>> {
    let mut missing: Vec<_> = (slots.iter_mut().filter(|slot| slot.cached.is_none()))
        .map(|slot| (slot.stored.take().expect("only what is stored leaves memory"), slot))
        .collect();
    for stretch in missing.chunk_by_mut(|((a, _), _), ((b, _), _)| a.number == b.number) {
        let (((file, start), _), ((_, offset), last)) = (&stretch[0], &stretch[stretch.len() - 1]);
        let (file, start) = (file.clone(), *start);
        let bytes = file
            .read(start..offset + last.label.bytes as usize)
            .map_err(|error| damaged(&file.path, error))?;
        for ((_, offset), slot) in stretch {
            let payload = slot
                .cached
                .insert(bytes.slice(*offset - start..*offset - start + slot.label.bytes as usize));
            slot.label.check(payload).map_err(|error| damaged(&file.path, error))?;
        }
    }
    Ok(slots)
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
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        self.read(start..end, REQUEST_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.lock().index.standing.vote.map(Into::into))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let index = &self.lock().index;
        let (purged, last) = (index.standing.purged, index.last_id());
        Ok(LogState {
            last_purged_log_id: purged.map(Into::into),
            last_log_id: last.map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Log {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.lock().index.standing.vote = Some((*vote).into());
        self.sync().await
    }

    /// Reaches the disk with the next frame. It only spares a restart from waiting for a leader before it replays.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        let (index, committed) = (&mut self.lock().index, committed.map(Into::into));
        // A snapshot that is being installed commits ids past the end of the log.
        if committed <= index.last_id() {
            index.standing.committed = committed.max(index.standing.committed);
        }
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.lock().index.standing.committed.map(Into::into))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        for entry in entries {
            let (kind, payload) = Kind::split(entry.payload);
            let label = Label {
                id: entry.log_id.into(),
                kind,
                bytes: payload.len() as u32,
                checksum: 0,
            };
            self.lock().index.push(Slot {
                label,
                cached: Some(payload),
                stored: None,
            })?;
        }
        self.flush(Box::new(|result| callback.io_completed(result)));
        Ok(())
    }

    /// Durable before it returns. Otherwise a crash could leave the old tail under a newer checkpoint.
    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.lock().index.truncate(last.map_or(0, |id| id.index + 1));
        self.sync().await
    }

    /// The files go once the purge is durable. If that fails, the next append tells Raft.
    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.lock().index.purge(through.into());
        self.flush(Box::new(|_| CrashPoint::DuringPurge.pass()));
        Ok(())
    }
}
