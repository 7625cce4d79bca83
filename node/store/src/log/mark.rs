//! A record, outside the log, of how far the log is known to reach.
//!
//! `raft-log` cannot tell a shortened or missing newest file from a torn write. A node that started from such a log
//! would have forgotten entries or a vote that others rely on.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::damaged;
use crate::directory::{read_if_present, replace_file};
use crate::types::{StoredVote, decode, encode};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub vote: Option<StoredVote>,
    pub last_index: Option<u64>,
}

impl Mark {
    pub fn read(path: &Path) -> io::Result<Mark> {
        let Some(bytes) = read_if_present(path)? else { return Ok(Mark::default()) };
        match bytes.split_first_chunk() {
            Some((checksum, mark)) if u32::from_be_bytes(*checksum) == crc32fast::hash(mark) => decode(mark),
            _ => Err(damaged(path, "it fails its checksum")),
        }
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        let mark = encode(self);
        replace_file(path, &[&crc32fast::hash(&mark).to_be_bytes(), &mark[..]].concat())
    }

    /// Says what a log in the state `found` has lost.
    pub fn lost_by(&self, found: &Mark) -> Option<String> {
        if found.last_index < self.last_index {
            let end = found.last_index.map_or("is empty".to_owned(), |index| format!("ends at entry {index}"));
            return Some(format!("it {end}, and entry {} was flushed", self.last_index?));
        }
        (found.vote < self.vote).then(|| "it has lost this node's vote".to_owned())
    }
}
