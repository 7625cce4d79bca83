//! One file of the log. It is read and written in whole blocks, past the page cache.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use latchq_faults::Bug;
use nix::fcntl::OFlag;

use super::frame::BLOCK_BYTES;
use crate::files::sync_parent;

pub(super) struct LogFile {
    pub number: u64,
    /// Begins every frame that belongs to this use of the file.
    pub salt: u64,
    pub path: PathBuf,
    file: File,
}

/// A file, and how far the log had got when its last frame was written.
pub(super) struct FilledFile {
    pub file: Arc<LogFile>,
    /// The index after the log's last entry at that time.
    pub log_end: u64,
}

/// A place in a file of the log.
#[derive(Clone)]
pub(super) struct Location {
    pub file: Arc<LogFile>,
    pub offset: usize,
}

/// What a file's name says: `<number>-<salt>.wal`.
struct FileName {
    number: u64,
    salt: u64,
}

impl FileName {
    /// `None` if the file is not part of the log.
    fn parse(path: &Path) -> Option<FileName> {
        let name = path.file_name()?.to_str()?;
        let (number, salt) = name.strip_suffix(".wal")?.split_once('-')?;
        Some(FileName {
            number: number.parse().ok()?,
            salt: u64::from_str_radix(salt, 16).ok()?,
        })
    }
}

/// The `length` bytes of a buffer that start on a block, as direct I/O needs.
pub(super) fn aligned(buffer: &mut Vec<u8>, length: usize) -> &mut [u8] {
    if buffer.len() < length + BLOCK_BYTES {
        *buffer = vec![0; length + BLOCK_BYTES];
    }
    let start = buffer.as_ptr().align_offset(BLOCK_BYTES);
    &mut buffer[start..start + length]
}

impl LogFile {
    /// The files of a log, oldest first.
    pub fn open_all(directory: &Path) -> io::Result<Vec<LogFile>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(directory)? {
            let path = entry?.path();
            if let Some(name) = FileName::parse(&path) {
                files.push(LogFile::open(path, name.number, name.salt)?);
            }
        }
        files.sort_by_key(|file| file.number);
        Ok(files)
    }

    fn open(path: PathBuf, number: u64, salt: u64) -> io::Result<LogFile> {
        let open = |flags: OFlag| {
            File::options()
                .read(true)
                .write(true)
                .custom_flags(flags.bits())
                .open(&path)
        };
        let flags = if Bug::NoFsync.is_planted() {
            OFlag::empty()
        } else {
            OFlag::O_DIRECT
        };
        let file = match open(flags) {
            Ok(file) => file,
            // The file system has no direct I/O. The fsync makes a write durable either way.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => open(OFlag::empty())?,
            Err(error) => return Err(error),
        };
        Ok(LogFile {
            number,
            salt,
            path,
            file,
        })
    }

    /// Makes the next file, from a spare if there is one. Overwriting needs no journal, which halves an fsync.
    pub fn create(directory: &Path, number: u64, spare: Option<LogFile>) -> io::Result<LogFile> {
        let salt = rand::random_range(1..u64::MAX);
        let path = directory.join(format!("{number:012}-{salt:016x}.wal"));
        match spare {
            Some(spare) => fs::rename(&spare.path, &path)?,
            None => {
                File::create_new(&path)?;
            }
        }
        sync_parent(&path)?;
        LogFile::open(path, number, salt)
    }

    pub fn length(&self) -> io::Result<usize> {
        Ok(self.file.metadata()?.len() as usize)
    }

    /// Durable before it returns: each frame records the length, and recovery refuses a file that is shorter.
    pub fn grow_to(&self, length: usize) -> io::Result<()> {
        if self.length()? < length {
            self.file.set_len(length as u64)?;
            self.sync()?;
        }
        Ok(())
    }

    /// Reads the whole blocks that cover `range`, and returns only the part that was asked for.
    pub fn read(&self, range: Range<usize>) -> io::Result<Bytes> {
        let blocks_start = range.start / BLOCK_BYTES * BLOCK_BYTES;
        let blocks_length = (range.end - blocks_start).next_multiple_of(BLOCK_BYTES);
        let mut buffer = Vec::new();
        let blocks = aligned(&mut buffer, blocks_length);
        self.file.read_exact_at(blocks, blocks_start as u64)?;

        let padding = buffer.as_ptr().align_offset(BLOCK_BYTES);
        let start = padding + (range.start - blocks_start);
        Ok(Bytes::from(buffer).slice(start..start + range.len()))
    }

    pub fn write(&self, blocks: &[u8], offset: usize) -> io::Result<()> {
        assert!(
            offset.is_multiple_of(BLOCK_BYTES),
            "a frame must start on a block, not at byte {offset}"
        );
        assert!(
            blocks.len().is_multiple_of(BLOCK_BYTES),
            "a frame must fill whole blocks"
        );
        self.file.write_all_at(blocks, offset as u64)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    /// Unlinks the file. While it is open, its space is not yet freed.
    pub fn unlink(&self) -> io::Result<()> {
        fs::remove_file(&self.path)?;
        sync_parent(&self.path)
    }

    /// Gives back an unlinked file's space a little at a time, so that no fsync waits long for the file system.
    pub fn free_gently(self) -> io::Result<()> {
        let whole_mebibytes = self.length()? >> 20;
        for mebibytes in (0..=whole_mebibytes).rev() {
            self.file.set_len((mebibytes << 20) as u64)?;
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }
}
