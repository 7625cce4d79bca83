//! One write to the log: everything that changed since the last, under checksums.
//!
//! ```text
//! salt: u64 | head's length: u32 | head's checksum: u32 | head | the entries' payloads | zeros, to a whole block
//! ```
//!
//! The salt is random for each use of a file. It tells a frame from what an earlier use left there, and from anything
//! that a message's body could imitate.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use openraft::EntryPayload;
use serde::{Deserialize, Serialize};

use crate::Proposal;
use crate::types::{Membership, StoredLogId, StoredMembers, StoredVote, decode, encode, invalid};

/// Frames begin at multiples of this, so that no write touches a block that holds an earlier frame.
pub(super) const BLOCK_BYTES: usize = 4096;

/// What the log knows besides its entries. Every frame repeats it, so any older file can go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Standing {
    pub vote: Option<StoredVote>,
    pub purged: Option<StoredLogId>,
    pub committed: Option<StoredLogId>,
    /// The index after the last entry.
    pub end: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    /// From 1, with no gaps.
    pub serial: u64,
    /// The length that its file was given, which reveals one that has been cut short.
    pub file_bytes: u64,
    pub standing: Standing,
    /// The log's last entries. They replace any with their indexes.
    pub entries: Vec<Label>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Label {
    pub id: StoredLogId,
    pub kind: Kind,
    pub bytes: u32,
    pub checksum: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Kind {
    Blank,
    Commands,
    Membership,
}

type Payload = EntryPayload<Proposal, Membership>;

impl Kind {
    pub fn split(payload: Payload) -> (Kind, Bytes) {
        match payload {
            Payload::Blank => (Kind::Blank, Bytes::new()),
            Payload::Normal(Proposal(bytes)) => (Kind::Commands, bytes),
            Payload::Membership(members) => (Kind::Membership, encode(&StoredMembers::from(&members)).into()),
        }
    }

    pub fn join(self, bytes: Bytes) -> io::Result<Payload> {
        Ok(match self {
            Kind::Blank => Payload::Blank,
            Kind::Commands => Payload::Normal(Proposal(bytes)),
            Kind::Membership => Payload::Membership(decode::<StoredMembers>(&bytes)?.try_into()?),
        })
    }
}

impl Label {
    pub fn check(&self, payload: &[u8]) -> io::Result<()> {
        if crc32fast::hash(payload) == self.checksum {
            Ok(())
        } else {
            Err(invalid(format!("entry {} fails its checksum", self.id.index)))
        }
    }
}

impl Head {
    /// All of a frame that comes before its payloads.
    pub fn encode(&self, salt: u64) -> Vec<u8> {
        let head = encode(self);
        let (length, checksum) = (head.len() as u32, crc32fast::hash(&head));
        [
            &salt.to_be_bytes()[..],
            &length.to_be_bytes(),
            &checksum.to_be_bytes(),
            &head,
        ]
        .concat()
    }

    /// The frame at `offset` in a file, with where its payloads are. `None` unless it is whole.
    pub fn decode(file: &[u8], offset: usize, salt: u64) -> Option<(Head, Range<usize>)> {
        let (length, rest) = file
            .get(offset..)?
            .strip_prefix(&salt.to_be_bytes())?
            .split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let (head, mut rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        if crc32fast::hash(head) != u32::from_be_bytes(*checksum) {
            return None;
        }
        let (head, start) = (decode::<Head>(head).ok()?, file.len() - rest.len());
        for label in &head.entries {
            label.check(rest.split_off(..label.bytes as usize)?).ok()?;
        }
        Some((head, start..file.len() - rest.len()))
    }
}
