//! Reading a log back, and telling a write that a crash cut short from damage.
//!
//! A frame is written only once the one before it is durable. So the only frame that a crash can spoil is the last,
//! and the mark never reaches that one. Anything else that is wrong is damage.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::file::LogFile;
use super::frame::{BLOCK_BYTES, Head, Standing};
use super::index::{Index, Slot};
use super::mark::Mark;
use crate::damaged;
use crate::directory::sync_parent;
use crate::types::invalid;

pub(super) struct Recovered {
    pub index: Index,
    /// Each with the end of the log after its last frame.
    pub files: VecDeque<(Arc<LogFile>, u64)>,
    /// Where the next frame goes in the last file.
    pub offset: usize,
    pub mark: Mark,
}

pub(super) fn recover(directory: &Path) -> io::Result<Recovered> {
    let found = LogFile::open_all(directory)?;
    let mut mark = Mark::open(&directory.with_extension("mark"), found.is_empty())?;
    let (mut index, mut files, mut serial, mut offset) = (Index::default(), VecDeque::new(), 0, 0);
    for file in found.into_iter().map(Arc::new) {
        offset = replay_file(&file, &mut index, &mut serial).map_err(|error| damaged(&file.path, error))?;
        files.push_back((file, index.standing.end));
    }
    if serial < mark.serial {
        let path = files.back().map_or(directory, |(file, _)| &file.path);
        return Err(damaged(
            path,
            format_args!("the log ends at frame {serial}, and frame {} was flushed", mark.serial),
        ));
    }
    let first_kept = index.standing.purged.map_or(0, |id| id.index.saturating_add(1));
    if index.start() > first_kept {
        return Err(damaged(directory, format_args!("it lacks entry {first_kept}")));
    }
    // A process that was killed may have written its last frame, or named its last file, and not flushed that.
    files
        .back()
        .map_or(Ok(()), |(file, _)| file.sync().and_then(|()| sync_parent(&file.path)))?;
    mark.advance(serial)?;
    Ok(Recovered {
        index,
        files,
        offset,
        mark,
    })
}

/// Returns where its frames end.
fn replay_file(file: &Arc<LogFile>, index: &mut Index, serial: &mut u64) -> io::Result<usize> {
    let (bytes, mut offset) = (file.read(0..file.length()? / BLOCK_BYTES * BLOCK_BYTES)?, 0);
    while let Some((head, payloads)) = Head::decode(&bytes, offset, file.salt) {
        if (bytes.len() as u64) < head.file_bytes {
            return Err(invalid("it is cut short"));
        }
        if *serial != 0 && serial.checked_add(1) != Some(head.serial) {
            return Err(invalid(format!("frame {} follows frame {serial}", head.serial)));
        }
        *serial = head.serial;
        replay_frame(head, file, payloads.start, index)?;
        offset = payloads.end.next_multiple_of(BLOCK_BYTES);
    }
    if (offset..bytes.len())
        .step_by(BLOCK_BYTES)
        .any(|later| Head::decode(&bytes, later, file.salt).is_some())
    {
        return Err(invalid(format!("the frame at byte {offset} fails its checksum")));
    }
    Ok(offset)
}

fn replay_frame(head: Head, file: &Arc<LogFile>, mut offset: usize, index: &mut Index) -> io::Result<()> {
    head.standing.purged.into_iter().for_each(|purged| index.purge(purged));
    index.truncate(head.entries.first().map_or(head.standing.end, |first| first.id.index));
    for label in head.entries {
        index.push(Slot {
            label,
            cached: None,
            stored: Some((file.clone(), offset)),
        })?;
        offset += label.bytes as usize;
    }
    if index.start() < index.standing.end && index.standing.end != head.standing.end {
        return Err(invalid(format!("it lacks entry {}", index.standing.end)));
    }
    index.standing = Standing {
        purged: index.standing.purged,
        ..head.standing
    };
    Ok(())
}
