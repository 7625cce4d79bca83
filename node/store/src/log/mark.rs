//! A record, outside the log, of the last frame that was flushed.
//!
//! The log alone cannot tell a damaged last frame, or a lost newest file, from a write that a crash cut short. A node
//! that started from such a log would have forgotten entries or a vote that others rely on.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::damaged;
use crate::files::{read_if_present, replace_file};

pub(super) struct Mark {
    file: File,
    /// The serial of the last frame that was flushed.
    pub serial: u64,
    /// What `serial` was when the mark itself was last flushed.
    synced: u64,
}

/// The serial, then its checksum.
fn encode(serial: u64) -> Vec<u8> {
    let serial = serial.to_be_bytes();
    let checksum = crc32fast::hash(&serial).to_be_bytes();
    [&serial[..], &checksum[..]].concat()
}

fn decode(bytes: &[u8]) -> Option<u64> {
    let serial = u64::from_be_bytes(*bytes.first_chunk()?);
    (encode(serial) == bytes).then_some(serial)
}

impl Mark {
    /// It is made before the log's first file, so only a log with none may lack it.
    pub fn open(path: &Path, log_is_new: bool) -> io::Result<Mark> {
        let serial = match read_if_present(path)? {
            None if log_is_new => {
                replace_file(path, &encode(0))?;
                0
            }
            None => return Err(damaged(path, "it is missing")),
            Some(bytes) => decode(&bytes).ok_or_else(|| damaged(path, "it fails its checksum"))?,
        };
        Ok(Mark {
            file: File::options().write(true).open(path)?,
            serial,
            synced: serial,
        })
    }

    /// Moves the mark on to the next frame, which must be durable already.
    ///
    /// The mark is then true whenever it reaches the disk, so no append has to wait for it to be flushed.
    pub fn advance(&mut self, serial: u64) -> io::Result<()> {
        assert_eq!(
            self.serial.checked_add(1),
            Some(serial),
            "the serials of frames must rise by one"
        );
        self.catch_up(serial)
    }

    /// Like [`Mark::advance`], but over any number of frames. After a crash, the mark may be well behind the log.
    pub fn catch_up(&mut self, serial: u64) -> io::Result<()> {
        assert!(
            serial >= self.serial,
            "the mark must not go back from frame {} to {serial}",
            self.serial
        );
        self.serial = serial;
        self.file.write_all_at(&encode(serial), 0)
    }

    /// Flushes the mark, if it has moved.
    pub fn sync(&mut self) -> io::Result<()> {
        if self.synced == self.serial {
            return Ok(());
        }
        self.synced = self.serial;
        self.file.sync_data()
    }
}
