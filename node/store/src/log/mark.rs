//! A record, outside the log, of the last frame that was flushed.
//!
//! The log alone cannot tell a damaged last frame, or a lost newest file, from a write that a crash cut short. A node
//! that started from such a log would have forgotten entries or a vote that others rely on.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::damaged;
use crate::directory::{read_if_present, replace_file};

pub(super) struct Mark {
    file: File,
    pub serial: u64,
    synced: u64,
}

fn encode(serial: u64) -> Vec<u8> {
    [
        &serial.to_be_bytes()[..],
        &crc32fast::hash(&serial.to_be_bytes()).to_be_bytes(),
    ]
    .concat()
}

impl Mark {
    /// It is made before the log's first file, so only a log with none may lack it.
    pub fn open(path: &Path, log_is_new: bool) -> io::Result<Mark> {
        let serial = match read_if_present(path)? {
            None if log_is_new => replace_file(path, &encode(0)).map(|()| 0)?,
            None => return Err(damaged(path, "it is missing")),
            Some(bytes) => (bytes.first_chunk().map(|serial| u64::from_be_bytes(*serial)))
                .filter(|serial| encode(*serial) == bytes)
                .ok_or_else(|| damaged(path, "it fails its checksum"))?,
        };
        Ok(Mark {
            file: File::options().write(true).open(path)?,
            serial,
            synced: serial,
        })
    }

    /// Call it once the frame is durable. Then the mark is true whenever it reaches the disk, so nothing waits.
    pub fn advance(&mut self, serial: u64) -> io::Result<()> {
        self.serial = serial;
        self.file.write_all_at(&encode(serial), 0)
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.synced, self.serial) == self.serial {
            Ok(())
        } else {
            self.file.sync_data()
        }
    }
}
