//! Reading a log back, and telling a write that a crash cut short from damage.
//!
//! A frame is written only once the one before it is durable. So the only frame that a crash can spoil is the last,
//! and the mark never reaches that one. Anything else that is wrong is damage.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::file::{FilledFile, Location, LogFile};
use super::frame::{BLOCK_BYTES, Frame, HardState};
use super::index::{Index, Slot};
use super::mark::Mark;
use crate::damaged;
use crate::files::sync_parent;
use crate::invalid;

pub(super) struct Recovered {
    pub index: Index,
    /// Oldest first. The last may have room for more frames.
    pub files: VecDeque<FilledFile>,
    /// Where the next frame goes in the last file.
    pub offset: usize,
    pub mark: Mark,
}

pub(super) fn recover(directory: &Path) -> io::Result<Recovered> {
    let found = LogFile::open_all(directory)?;
    let mut mark = Mark::open(&directory.with_extension("mark"), found.is_empty())?;
    let mut index = Index::default();
    let mut files = VecDeque::new();
    let mut serial = 0;
    let mut offset = 0;
    for file in found {
        let file = Arc::new(file);
        offset = replay_file(&file, &mut index, &mut serial).map_err(|error| damaged(&file.path, error))?;
        files.push_back(FilledFile {
            file,
            log_end: index.hard_state.end,
        });
    }
    if serial < mark.serial {
        let path = match files.back() {
            Some(newest) => newest.file.path.as_path(),
            None => directory,
        };
        return Err(damaged(
            path,
            format_args!("the log ends at frame {serial}, and frame {} was flushed", mark.serial),
        ));
    }
    let first_kept = index.hard_state.purged.map_or(0, |id| id.index.saturating_add(1));
    if index.start() > first_kept {
        return Err(damaged(directory, format_args!("it lacks entry {first_kept}")));
    }
    // A process that was killed may have written its last frame, or named its last file, and not flushed that.
    if let Some(newest) = files.back() {
        newest.file.sync()?;
        sync_parent(&newest.file.path)?;
    }
    mark.catch_up(serial)?;
    Ok(Recovered {
        index,
        files,
        offset,
        mark,
    })
}

/// Applies a file's frames to `index`, and returns where they end. `serial` is the last frame's so far, or 0 for none.
fn replay_file(file: &Arc<LogFile>, index: &mut Index, serial: &mut u64) -> io::Result<usize> {
    let length = file.length()? / BLOCK_BYTES * BLOCK_BYTES;
    let bytes = file.read(0..length)?;
    let mut offset = 0;
    while let Some(frame) = Frame::decode(&bytes, offset, file.salt) {
        if (bytes.len() as u64) < frame.header.file_bytes {
            return Err(invalid("it is cut short"));
        }
        if *serial != 0 && serial.checked_add(1) != Some(frame.header.serial) {
            return Err(invalid(format!("frame {} follows frame {serial}", frame.header.serial)));
        }
        *serial = frame.header.serial;
        replay_frame(&frame, file, index)?;
        offset = frame.payloads.end.next_multiple_of(BLOCK_BYTES);
    }
    // A crash spoils only the last frame. So a whole frame further on means that the one here was damaged.
    for later in (offset..bytes.len()).step_by(BLOCK_BYTES) {
        if Frame::decode(&bytes, later, file.salt).is_some() {
            return Err(invalid(format!("the frame at byte {offset} fails its checksum")));
        }
    }
    Ok(offset)
}

fn replay_frame(frame: &Frame, file: &Arc<LogFile>, index: &mut Index) -> io::Result<()> {
    let hard_state = frame.header.hard_state;
    if let Some(purged) = hard_state.purged {
        index.purge(purged);
    }
    let replaced_from = match frame.header.entries.first() {
        Some(first) => first.id.index,
        None => hard_state.end,
    };
    index.truncate(replaced_from);

    let mut offset = frame.payloads.start;
    for header in &frame.header.entries {
        index.push(Slot {
            header: *header,
            cached: None,
            stored: Some(Location {
                file: file.clone(),
                offset,
            }),
        })?;
        offset += header.bytes as usize;
    }

    let has_entries = index.start() < index.hard_state.end;
    if has_entries && index.hard_state.end != hard_state.end {
        return Err(invalid(format!("it lacks entry {}", index.hard_state.end)));
    }
    index.hard_state = HardState {
        purged: index.hard_state.purged,
        ..hard_state
    };
    Ok(())
}
