//! The thread that writes the log. Whatever gathered during one fsync goes into the next frame.
//!
//! Each round takes these steps, and their order matters:
//!
//! 1. Under the lock, take the waiting callbacks together with the changes that they wait for.
//! 2. Without the lock, write those changes as one frame, and flush it. New appends gather meanwhile.
//! 3. Move the mark. If it moved before the flush, a crash could leave it naming a frame that the log lacks.
//! 4. Tell the index where the payloads are. Only now may it drop them from memory.
//! 5. Run the callbacks, which tell Raft that the changes are durable.
//! 6. Retire the files that hold only purged entries. If one were reused before the purge was durable, a crash could
//!    leave a log that lacks its first entries.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use latchq_faults::{Bug, CrashPoint};

use super::file::{FilledFile, LogFile, aligned};
use super::frame::{BLOCK_BYTES, EntryHeader, FrameHeader, HardState};
use super::index::UnwrittenEntry;
use super::mark::Mark;
use super::{FlushCallback, LogCore};
use crate::invalid;

/// How often the mark is flushed and spare files are looked at.
const CHORE_INTERVAL: Duration = Duration::from_secs(1);
/// Purged files are kept for reuse: this many for good, and more while the log is busy.
const MAX_SPARES_WHEN_QUIET: usize = 2;
const MAX_SPARES_WHEN_BUSY: usize = 8;
/// The log counts as busy for this long after it begins a file.
const BUSY_PERIOD: Duration = Duration::from_secs(5);
/// In a new file, a frame below this size writes zeros ahead of itself. The frames after it then overwrite blocks
/// that exist, which makes their fsyncs quicker.
const SMALL_FRAME_BYTES: usize = 32 << 10;
const ZEROS_AHEAD_BYTES: usize = 512 << 10;
/// A buffer that has grown past this is freed after its frame.
const KEPT_BUFFER_BYTES: usize = 16 << 20;

pub(super) struct Writer {
    log: Arc<LogCore>,
    /// The newest file, where frames go.
    file: Arc<LogFile>,
    file_begun_at: Instant,
    /// Where the next frame goes in the file.
    offset: usize,
    /// How much of the file has been written before.
    allocated: usize,
    /// Purged files that wait to be reused, oldest first.
    spares: VecDeque<Arc<LogFile>>,
    mark: Mark,
    /// The hard state in the last frame.
    written: HardState,
    /// Frames are put together here.
    buffer: Vec<u8>,
}

/// What the writer takes from the log, all at one moment, for one round.
struct Round {
    /// `None` if nobody waits for a flush.
    batch: Option<Batch>,
    /// The files with lower numbers hold only purged entries.
    oldest_needed_file: u64,
    closed: bool,
}

/// The contents of one frame, and those who wait for it.
struct Batch {
    hard_state: HardState,
    entries: Vec<UnwrittenEntry>,
    callbacks: Vec<FlushCallback>,
}

impl Writer {
    /// Goes on from `offset` in the newest file.
    pub fn new(log: Arc<LogCore>, newest: Option<Arc<LogFile>>, offset: usize, mark: Mark) -> io::Result<Writer> {
        let file = match newest {
            Some(file) => file,
            None => Arc::new(LogFile::create(&log.path, 1, None)?),
        };
        file.grow_to(log.file_bytes)?;
        let written = log.state.lock().index.hard_state;
        Ok(Writer {
            log,
            file,
            file_begun_at: Instant::now(),
            offset,
            allocated: offset,
            spares: VecDeque::new(),
            mark,
            written,
            buffer: Vec::new(),
        })
    }

    /// Runs until the log is closed.
    ///
    /// After a failure nothing more is written, since what is on disk is unknown. Every later callback gets the error.
    pub fn run(mut self) {
        let mut chores_due = Instant::now() + CHORE_INTERVAL;
        let mut health: io::Result<()> = Ok(());
        loop {
            let round = self.wait_for_round(chores_due);
            if let Some(batch) = round.batch {
                if health.is_ok() {
                    health = self.write_frame(batch.hard_state, batch.entries);
                }
                run_callbacks(batch.callbacks, &health);
                if health.is_ok() {
                    self.retire_files_before(round.oldest_needed_file);
                }
            }
            if round.closed || Instant::now() >= chores_due {
                if health.is_ok() {
                    health = self.do_chores();
                }
                chores_due = Instant::now() + CHORE_INTERVAL;
            }
            self.log.state.lock().busy_since = None;
            if round.closed {
                return;
            }
        }
    }

    /// Sleeps until someone asks for a flush, the log is closed, or `deadline` comes.
    fn wait_for_round(&self, deadline: Instant) -> Round {
        let mut state = self.log.state.lock();
        self.log
            .wake_writer
            .wait_while_until(&mut state, |state| state.waiting.is_empty() && !state.closed, deadline);

        let callbacks = std::mem::take(&mut state.waiting);
        let batch = if callbacks.is_empty() {
            None
        } else {
            Some(Batch {
                hard_state: state.index.hard_state,
                entries: state.index.take_unwritten(),
                callbacks,
            })
        };
        state.busy_since = Some(Instant::now());
        Round {
            batch,
            oldest_needed_file: state.index.oldest_file().unwrap_or(self.file.number),
            closed: state.closed,
        }
    }

    /// Makes the changes durable, as one frame.
    fn write_frame(&mut self, hard_state: HardState, entries: Vec<UnwrittenEntry>) -> io::Result<()> {
        if entries.is_empty() && hard_state == self.written {
            return Ok(());
        }
        if self.offset >= self.log.file_bytes {
            self.begin_file()?;
        }

        let header = self.next_header(hard_state, &entries)?;
        let encoded_header = header.encode(self.file.salt);
        let payload_bytes: usize = entries.iter().map(|entry| entry.payload.len()).sum();
        let frame_bytes = encoded_header.len() + payload_bytes;
        let frame_end = self.offset + frame_bytes.next_multiple_of(BLOCK_BYTES);
        let write_end = self.end_with_zeros_ahead(frame_bytes, frame_end);

        let blocks = aligned(&mut self.buffer, write_end - self.offset);
        fill_blocks(blocks, &encoded_header, &entries);
        let began = Instant::now();
        self.file.write(blocks, self.offset)?;
        self.allocated = self.allocated.max(write_end);
        self.flush_frame(&header, frame_end, began)?;

        let payloads_offset = self.offset + encoded_header.len();
        self.log
            .state
            .lock()
            .index
            .note_stored(&header.entries, &self.file, payloads_offset);
        self.offset = frame_end;
        self.written = hard_state;
        if self.buffer.len() > KEPT_BUFFER_BYTES {
            self.buffer = Vec::new();
        }
        Ok(())
    }

    /// The payloads' checksums are computed here, so that Raft's own task does not spend time on them.
    fn next_header(&self, hard_state: HardState, entries: &[UnwrittenEntry]) -> io::Result<FrameHeader> {
        // Only a forged file could have brought the serial this far.
        let Some(serial) = self.mark.serial.checked_add(1) else {
            return Err(invalid("a frame's serial is too high"));
        };
        let first_index = hard_state.end - entries.len() as u64;
        let mut headers = Vec::with_capacity(entries.len());
        for (index, entry) in (first_index..hard_state.end).zip(entries) {
            assert_eq!(
                entry.header.id.index, index,
                "a frame's entries must be consecutive, and the last in the log"
            );
            headers.push(EntryHeader {
                checksum: crc32fast::hash(&entry.payload),
                ..entry.header
            });
        }
        Ok(FrameHeader {
            serial,
            file_bytes: self.log.file_bytes as u64,
            hard_state,
            entries: headers,
        })
    }

    /// Where the write of a frame ends: with the frame, or further on if zeros go ahead of it.
    fn end_with_zeros_ahead(&self, frame_bytes: usize, frame_end: usize) -> usize {
        let reaches_new_blocks = frame_end > self.allocated;
        if !reaches_new_blocks || frame_bytes >= SMALL_FRAME_BYTES {
            return frame_end;
        }
        // The zeros stop at the file's usual size. A file's last frame may itself go past that.
        let zeros_end = (frame_end + ZEROS_AHEAD_BYTES).min(self.log.file_bytes);
        frame_end.max(zeros_end)
    }

    /// Flushes the frame whose write started at `began`, and then moves the mark to it.
    fn flush_frame(&mut self, header: &FrameHeader, frame_end: usize, began: Instant) -> io::Result<()> {
        let is_first_in_file = self.offset == 0;
        let is_last_in_file = frame_end >= self.log.file_bytes;
        let changes_vote = header.hard_state.vote != self.written.vote;

        CrashPoint::BeforeFlush.pass();
        // The planted bug still flushes the frames whose loss the next start would notice, so that only a checker
        // can catch it.
        if Bug::NoFsync.is_planted() && !is_first_in_file && !is_last_in_file && !changes_vote {
            self.mark.serial = header.serial;
            return Ok(());
        }
        self.file.sync()?;
        self.log.fsync_seconds.observe(began.elapsed().as_secs_f64());
        CrashPoint::AfterFlush.pass();

        self.mark.advance(header.serial)?;
        if is_first_in_file {
            // Otherwise the whole of a new file could go missing unnoticed, after a power loss.
            self.mark.sync()?;
        }
        Ok(())
    }

    /// Leaves the full file, and goes on in the next.
    fn begin_file(&mut self) -> io::Result<()> {
        let spare = self.take_spare();
        let next = LogFile::create(&self.log.path, self.file.number + 1, spare)?;
        CrashPoint::NewLogFile.pass();
        self.allocated = next.length()?;
        next.grow_to(self.log.file_bytes)?;

        let full = FilledFile {
            file: std::mem::replace(&mut self.file, Arc::new(next)),
            log_end: self.written.end,
        };
        self.log.state.lock().full_files.push_back(full);
        self.offset = 0;
        self.file_begun_at = Instant::now();
        Ok(())
    }

    /// Takes only the oldest spare, so that the numbers of the files that stay have no gap.
    fn take_spare(&mut self) -> Option<LogFile> {
        let oldest = self.spares.pop_front()?;
        match Arc::try_unwrap(oldest) {
            Ok(spare) => Some(spare),
            Err(in_use) => {
                // A read that began before the purge is still using it.
                self.spares.push_front(in_use);
                None
            }
        }
    }

    /// Makes spares of the full files whose numbers are below `number`.
    fn retire_files_before(&mut self, number: u64) {
        let mut state = self.log.state.lock();
        while let Some(full) = state.full_files.pop_front_if(|full| full.file.number < number) {
            self.spares.push_back(full.file);
        }
    }

    fn do_chores(&mut self) -> io::Result<()> {
        self.mark.sync()?;
        self.delete_surplus_spares()
    }

    fn delete_surplus_spares(&mut self) -> io::Result<()> {
        let is_busy = self.file_begun_at.elapsed() < BUSY_PERIOD;
        let max_spares = if is_busy {
            MAX_SPARES_WHEN_BUSY
        } else {
            MAX_SPARES_WHEN_QUIET
        };
        let mut unlinked = Vec::new();
        while self.spares.len() > max_spares
            && let Some(spare) = self.take_spare()
        {
            spare.unlink()?;
            unlinked.push(spare);
        }
        if !unlinked.is_empty() {
            // Freeing their space is slow, and appends must not wait for it.
            std::thread::Builder::new().spawn(|| unlinked.into_iter().try_for_each(LogFile::free_gently))?;
        }
        Ok(())
    }
}

/// Lays a frame out in `blocks`: its header, its payloads, and zeros to the end.
fn fill_blocks(blocks: &mut [u8], encoded_header: &[u8], entries: &[UnwrittenEntry]) {
    let mut filled = encoded_header.len();
    blocks[..filled].copy_from_slice(encoded_header);
    for entry in entries {
        let end = filled + entry.payload.len();
        blocks[filled..end].copy_from_slice(&entry.payload);
        filled = end;
    }
    blocks[filled..].fill(0);
}

fn run_callbacks(callbacks: Vec<FlushCallback>, health: &io::Result<()>) {
    for callback in callbacks {
        // An `io::Error` cannot be cloned, so each callback gets a new one.
        let result = match health {
            Ok(()) => Ok(()),
            Err(error) => Err(io::Error::new(error.kind(), format!("cannot write the log: {error}"))),
        };
        callback(result);
    }
}
