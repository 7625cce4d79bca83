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

use file::{FilledFile, Location};
use frame::{BLOCK_BYTES, EntryHeader, Kind};
use index::{Index, Slot};
use latchq_faults::CrashPoint;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::EntryOf;
use openraft::{Entry, LogState, RaftLogReader};
use parking_lot::{Condvar, Mutex, MutexGuard};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::oneshot;
use writer::Writer;

use crate::StoredLogId;
use crate::files::sync_parent;
use crate::{LogId, Types, Vote, blocking, damaged};

/// The log is kept, and purged, in files of an eighth of what is to be kept.
const FILES_KEPT: usize = 8;
const MIN_FILE_BYTES: usize = 32 << 10;
const MAX_FILE_BYTES: usize = 16 << 20;
/// How much one replication request carries, unless one entry is larger.
const REQUEST_BYTES: usize = 1 << 20;

/// Is called once every change that was made before it is on disk, or cannot be put there.
type FlushCallback = Box<dyn FnOnce(io::Result<()>) + Send>;

/// A handle to the log. Clones share it.
#[derive(Clone)]
pub struct Log {
    open: Arc<OpenLog>,
}

/// What the handles own. The writer does not hold it, so dropping the last handle stops the writer.
struct OpenLog {
    core: Arc<LogCore>,
    writer: Option<JoinHandle<()>>,
    /// How many full files make up the part of the log that stays behind a snapshot.
    files_kept: usize,
}

/// What both the handles and the writer's thread use.
struct LogCore {
    /// The directory of the log's files.
    path: PathBuf,
    /// A file is full once its frames reach this size.
    file_bytes: usize,
    state: Mutex<MemoryState>,
    /// Notified when a callback starts to wait, or the log is closed.
    wake_writer: Condvar,
    fsync_seconds: Histogram,
}

/// Everything under the log's lock, which is never held during I/O.
struct MemoryState {
    index: Index,
    /// The files before the one that is being written, oldest first.
    full_files: VecDeque<FilledFile>,
    /// Those who wait for the next frame.
    waiting: Vec<FlushCallback>,
    /// When the writer began the round that it is in.
    busy_since: Option<Instant>,
    /// The last commit that Raft saved, to check truncations against. It is never read from a file, so that no file's
    /// contents can cause a panic.
    committed_since_open: Option<StoredLogId>,
    closed: bool,
}

impl MemoryState {
    /// Drops the entries from index `from` on.
    fn truncate(&mut self, from: u64) {
        // While a snapshot is installed, the commit can name an entry that this log never had.
        if let Some(committed) = self.committed_since_open
            && self.index.contains(committed)
        {
            assert!(
                from > committed.index,
                "committed entry {} must not be truncated",
                committed.index
            );
        }
        self.index.truncate(from);
    }
}

impl Drop for OpenLog {
    fn drop(&mut self) {
        self.core.state.lock().closed = true;
        self.core.wake_writer.notify_one();
        if let Some(writer) = self.writer.take() {
            // If the writer panicked, that has been reported already.
            let _ = writer.join();
        }
    }
}

impl Log {
    /// Opens the log in a group's directory. About `keep_bytes` of it stay behind a snapshot, for followers that lag.
    pub fn open(directory: &Path, keep_bytes: usize) -> io::Result<Log> {
        let path = directory.join("log");
        std::fs::create_dir_all(&path)?;
        sync_parent(&path)?;
        let file_bytes = (keep_bytes / FILES_KEPT)
            .clamp(MIN_FILE_BYTES, MAX_FILE_BYTES)
            .next_multiple_of(BLOCK_BYTES);

        let recovered = recovery::recover(&path)?;
        let mut full_files = recovered.files;
        let newest_file = full_files.pop_back().map(|newest| newest.file);
        let state = MemoryState {
            index: recovered.index,
            full_files,
            waiting: Vec::new(),
            busy_since: None,
            committed_since_open: None,
            closed: false,
        };
        let core = Arc::new(LogCore {
            path,
            file_bytes,
            state: Mutex::new(state),
            wake_writer: Condvar::new(),
            fsync_seconds: Histogram::new(exponential_buckets(0.000_125, 2.0, 16)),
        });

        let writer = Writer::new(core.clone(), newest_file, recovered.offset, recovered.mark)?;
        let thread = std::thread::Builder::new()
            .name("latchq-log".to_owned())
            .spawn(|| writer.run())?;
        let open = OpenLog {
            core,
            writer: Some(thread),
            files_kept: keep_bytes.div_ceil(file_bytes),
        };
        Ok(Log { open: Arc::new(open) })
    }

    fn lock(&self) -> MutexGuard<'_, MemoryState> {
        self.open.core.state.lock()
    }

    /// Fails if the log holds no vote.
    ///
    /// A node that has been a member has voted, or followed a leader. If it has lost that record, it could vote twice
    /// in one term.
    pub fn check_has_vote(&self) -> io::Result<()> {
        let vote = self.lock().index.hard_state.vote;
        if vote.is_none() {
            return Err(damaged(&self.open.core.path, "it is missing or empty"));
        }
        Ok(())
    }

    /// Asks the writer to put everything so far on disk, and then to run `callback`.
    fn flush(&self, callback: FlushCallback) {
        self.lock().waiting.push(callback);
        self.open.core.wake_writer.notify_one();
    }

    /// Returns once everything so far is on disk.
    pub(crate) async fn sync(&self) -> io::Result<()> {
        let (sender, receiver) = oneshot::channel();
        self.flush(Box::new(|result| {
            // The caller may have stopped waiting.
            let _ = sender.send(result);
        }));
        receiver.await.map_err(io::Error::other)?
    }

    /// How long each write of the log took, with its fsync.
    pub fn fsync_seconds(&self) -> Histogram {
        self.open.core.fsync_seconds.clone()
    }

    /// How long the fsync that is under way has taken.
    pub fn flushing_for(&self) -> Duration {
        self.lock().busy_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// The last index before the part of the log that is to be kept, if that part were `times` its usual size.
    pub fn surplus(&self, times: usize) -> Option<u64> {
        let files_kept = self.open.files_kept * times;
        let state = self.lock();
        let newest_surplus_file = state.full_files.iter().nth_back(files_kept)?;
        newest_surplus_file.log_end.checked_sub(1)
    }

    /// Reads as many of the entries as fit in `max_bytes`, and always the first.
    async fn read(&self, indexes: Range<u64>, max_bytes: usize) -> io::Result<Vec<EntryOf<Types>>> {
        let mut slots = self.copy_slots(indexes, max_bytes);
        if slots.iter().any(|slot| slot.cached.is_none()) {
            slots = blocking(|| load_payloads(slots)).await?;
        }
        slots.into_iter().map(into_entry).collect()
    }

    /// The copies let a read go to the disk without the lock. They also keep their files from being reused.
    fn copy_slots(&self, indexes: Range<u64>, max_bytes: usize) -> Vec<Slot> {
        let state = self.lock();
        let mut slots = Vec::new();
        let mut bytes = 0;
        for slot in state.index.slots(indexes) {
            bytes += slot.header.bytes as usize;
            if bytes > max_bytes && !slots.is_empty() {
                break;
            }
            slots.push(slot.clone());
        }
        slots
    }
}

fn into_entry(slot: Slot) -> io::Result<EntryOf<Types>> {
    let payload = slot.cached.expect("the payload was cached, or has been loaded");
    Ok(Entry {
        log_id: slot.header.id.into(),
        payload: slot.header.kind.join(payload)?,
    })
}

/// A slot whose payload is only on disk.
struct Uncached<'a> {
    slot: &'a mut Slot,
    location: Location,
}

/// Fills in the payloads that are only on disk, with one read for each file.
fn load_payloads(mut slots: Vec<Slot>) -> io::Result<Vec<Slot>> {
    let mut uncached = Vec::new();
    for slot in &mut slots {
        if slot.cached.is_none() {
            let location = slot.stored.take().expect("an entry stays cached until it is stored");
            uncached.push(Uncached { slot, location });
        }
    }
    for in_one_file in uncached.chunk_by_mut(|a, b| a.location.file.number == b.location.file.number) {
        load_from_one_file(in_one_file)?;
    }
    Ok(slots)
}

/// Reads from the start of the first payload to the end of the last, and gives each slot its part.
fn load_from_one_file(entries: &mut [Uncached<'_>]) -> io::Result<()> {
    let first = &entries[0];
    let last = &entries[entries.len() - 1];
    let file = first.location.file.clone();
    let read_start = first.location.offset;
    let read_end = last.location.offset + last.slot.header.bytes as usize;
    let bytes = file
        .read(read_start..read_end)
        .map_err(|error| damaged(&file.path, error))?;

    for entry in entries {
        let header = entry.slot.header;
        let start = entry.location.offset - read_start;
        let payload = bytes.slice(start..start + header.bytes as usize);
        header.check(&payload).map_err(|error| damaged(&file.path, error))?;
        entry.slot.cached = Some(payload);
    }
    Ok(())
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
        Ok(self.lock().index.hard_state.vote.map(Into::into))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.lock();
        Ok(LogState {
            last_purged_log_id: state.index.hard_state.purged.map(Into::into),
            last_log_id: state.index.last_id().map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Log {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.lock().index.hard_state.vote = Some((*vote).into());
        self.sync().await
    }

    /// Reaches the disk with the next frame. It only spares a restart from waiting for a leader before it replays.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        let committed = committed.map(StoredLogId::from);
        let mut state = self.lock();
        // A snapshot that is being installed commits ids past the end of the log. A restart could not replay to those.
        let is_within_log = committed <= state.index.last_id();
        if is_within_log && committed > state.index.hard_state.committed {
            state.index.hard_state.committed = committed;
            state.committed_since_open = committed;
        }
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.lock().index.hard_state.committed.map(Into::into))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        for entry in entries {
            let (kind, payload) = Kind::split(entry.payload);
            let header = EntryHeader {
                id: entry.log_id.into(),
                kind,
                bytes: payload.len() as u32,
                // The writer fills it in.
                checksum: 0,
            };
            self.lock().index.push(Slot {
                header,
                cached: Some(payload),
                stored: None,
            })?;
        }
        self.flush(Box::new(|result| callback.io_completed(result)));
        Ok(())
    }

    /// Durable before it returns. Otherwise a crash could leave the old tail under a newer checkpoint.
    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let first_dropped = last.map_or(0, |id| id.index + 1);
        self.lock().truncate(first_dropped);
        self.sync().await
    }

    /// The files go once the purge is durable. If that fails, the next append tells Raft.
    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.lock().index.purge(through.into());
        self.flush(Box::new(|_| CrashPoint::DuringPurge.pass()));
        Ok(())
    }
}
