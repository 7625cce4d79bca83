//! The thread that writes the log. Whatever gathered during one fsync goes into the next frame.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use latchq_faults::{Bug, CrashPoint};

use super::file::{LogFile, aligned};
use super::frame::{BLOCK_BYTES, Head, Label, Standing};
use super::mark::Mark;
use super::{Flushed, Shared};

/// How often the mark is flushed and spare files are looked at.
const CHORE_INTERVAL: Duration = Duration::from_secs(1);
/// Purged files are kept for reuse: this many for good, and more while files are filling quickly.
const SPARES: std::ops::Range<usize> = 2..8;
const QUICKLY: Duration = Duration::from_secs(5);
/// In a new file, a frame below this size writes zeros ahead of itself, so that those after it overwrite.
const SMALL_FRAME_BYTES: usize = 32 << 10;
const ZEROS_AHEAD_BYTES: usize = 512 << 10;
const KEPT_BUFFER_BYTES: usize = 16 << 20;

pub(super) struct Writer {
    shared: Arc<Shared>,
    file: Arc<LogFile>,
    opened: Instant,
    offset: usize,
    /// How much of the file has been written before.
    allocated: usize,
    spares: VecDeque<Arc<LogFile>>,
    mark: Mark,
    written: Standing,
    buffer: Vec<u8>,
}

impl Writer {
    /// Goes on from `offset` in the newest file.
    pub fn new(shared: Arc<Shared>, newest: Option<Arc<LogFile>>, offset: usize, mark: Mark) -> io::Result<Writer> {
        let file = newest.map_or_else(|| LogFile::create(&shared.path, 1, None).map(Arc::new), Ok)?;
        file.grow_to(shared.file_bytes)?;
        let (written, (spares, buffer)) = (shared.state.lock().index.standing, Default::default());
        Ok(Writer {
            shared,
            file,
            opened: Instant::now(),
            offset,
            allocated: offset,
            spares,
            mark,
            written,
            buffer,
        })
    }

    /// After a failure nothing more is written, since what is on disk is unknown.
    pub fn run(mut self) {
        let (shared, mut chores_due, mut health) = (self.shared.clone(), Instant::now() + CHORE_INTERVAL, Ok(()));
        loop {
            let mut state = shared.state.lock();
            shared.work.wait_while_until(
                &mut state,
                |state| state.waiting.is_empty() && !state.closed,
                chores_due,
            );
            let (waiting, closed) = (std::mem::take(&mut state.waiting), state.closed);
            let change = (!waiting.is_empty()).then(|| (state.index.standing, state.index.take_unwritten()));
            let oldest_needed = state.index.oldest_file().unwrap_or(self.file.number);
            state.busy_since = Some(Instant::now());
            drop(state);

            if let Some((standing, entries)) = change {
                health = health.and_then(|()| self.write(standing, entries));
                let failure =
                    |error: &io::Error| io::Error::new(error.kind(), format!("cannot write the log: {error}"));
                waiting
                    .into_iter()
                    .for_each(|flushed: Flushed| flushed(health.as_ref().copied().map_err(failure)));
                health.iter().for_each(|()| self.retire_before(oldest_needed));
            }
            if closed || Instant::now() >= chores_due {
                health = health.and_then(|()| self.mark.sync()).and_then(|()| self.shed_spares());
                chores_due = Instant::now() + CHORE_INTERVAL;
            }
            shared.state.lock().busy_since = None;
            if closed {
                return;
            }
        }
    }

    fn write(&mut self, standing: Standing, entries: Vec<(Label, Bytes)>) -> io::Result<()> {
        if entries.is_empty() && standing == self.written {
            return Ok(());
        }
        if self.offset >= self.shared.file_bytes {
            self.begin_file()?;
        }
        let labels = entries.iter().map(|(label, payload)| Label {
            checksum: crc32fast::hash(payload),
            ..*label
        });
        let (serial, file_bytes) = (self.mark.serial + 1, self.shared.file_bytes);
        let head = Head {
            serial,
            file_bytes: file_bytes as u64,
            standing,
            entries: labels.collect(),
        };
        let encoded = head.encode(self.file.salt);
        let used = encoded.len() + entries.iter().map(|(_, payload)| payload.len()).sum::<usize>();
        let end = self.offset + used.next_multiple_of(BLOCK_BYTES);
        let ahead = if end > self.allocated && used < SMALL_FRAME_BYTES {
            ZEROS_AHEAD_BYTES
        } else {
            0
        };
        let blocks = aligned(&mut self.buffer, end.max((end + ahead).min(file_bytes)) - self.offset);

        let mut rest = &mut *blocks;
        for part in std::iter::once(&encoded[..]).chain(entries.iter().map(|(_, payload)| &payload[..])) {
            rest.split_off_mut(..part.len())
                .expect("it was measured")
                .copy_from_slice(part);
        }
        rest.fill(0);
        let began = Instant::now();
        self.file.write(blocks, self.offset)?;
        self.allocated = self.allocated.max(self.offset + blocks.len());
        CrashPoint::BeforeFlush.pass();
        // The planted bug spares what the next start would miss, so that only a checker can catch it.
        if Bug::NoFsync.is_planted() && self.offset > 0 && end < file_bytes && standing.vote == self.written.vote {
            self.mark.serial = serial;
        } else {
            self.file.sync()?;
            self.shared.fsync_seconds.observe(began.elapsed().as_secs_f64());
            CrashPoint::AfterFlush.pass();
            self.mark.advance(serial)?;
        }
        if self.offset == 0 {
            // Otherwise the whole of a new file could go missing unnoticed, after a power loss.
            self.mark.sync()?;
        }
        self.shared
            .state
            .lock()
            .index
            .note_stored(&head.entries, &self.file, self.offset + encoded.len());
        (self.offset, self.written) = (end, standing);
        if self.buffer.len() > KEPT_BUFFER_BYTES {
            self.buffer = Vec::new();
        }
        Ok(())
    }

    fn begin_file(&mut self) -> io::Result<()> {
        let spare = self.take_spare();
        let file = LogFile::create(&self.shared.path, self.file.number + 1, spare)?;
        CrashPoint::NewLogFile.pass();
        self.allocated = file.length()?;
        file.grow_to(self.shared.file_bytes)?;
        let full = std::mem::replace(&mut self.file, Arc::new(file));
        self.shared.state.lock().full_files.push_back((full, self.written.end));
        (self.offset, self.opened) = (0, Instant::now());
        Ok(())
    }

    /// The oldest, so that the files that stay have no gap. A read that began before the purge may still be using it.
    fn take_spare(&mut self) -> Option<LogFile> {
        Arc::try_unwrap(self.spares.pop_front()?)
            .map_err(|in_use| self.spares.push_front(in_use))
            .ok()
    }

    fn retire_before(&mut self, number: u64) {
        let files = &mut self.shared.state.lock().full_files;
        self.spares
            .extend(std::iter::from_fn(|| files.pop_front_if(|(file, _)| file.number < number)).map(|it| it.0));
    }

    fn shed_spares(&mut self) -> io::Result<()> {
        let (kept, mut shed) = (
            if self.opened.elapsed() < QUICKLY {
                SPARES.end
            } else {
                SPARES.start
            },
            Vec::new(),
        );
        while self.spares.len() > kept
            && let Some(spare) = self.take_spare()
        {
            spare.unlink()?;
            shed.push(spare);
        }
        if !shed.is_empty() {
            std::thread::Builder::new().spawn(|| shed.into_iter().try_for_each(LogFile::free_gently))?;
        }
        Ok(())
    }
}
