//! One write to the log: everything that changed since the last, under checksums.
//!
//! ```text
//! salt: u64 | header's length: u32 | header's checksum: u32 | header | the entries' payloads | zeros to a whole block
//! ```
//!
//! The salt is random for each use of a file. It tells a frame from what an earlier use left there, and from anything
//! that a message's body could imitate.
//!
//! The header is encoded with postcard, so the order and the types of the fields here are part of the stored format.
//! It starts with a serial, which is never zero. So another layout can start with a zero byte.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use latchq_machine::encoding;
use openraft::EntryPayload;
use serde::{Deserialize, Serialize};

use crate::{Membership, Proposal, StoredLogId, StoredMembers, StoredVote, invalid, v1};

/// Frames begin at multiples of this, so that no write touches a block that holds an earlier frame.
pub(super) const BLOCK_BYTES: usize = 4096;

/// What the log knows besides its entries. Every frame repeats it, so any older file can go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct HardState {
    pub vote: Option<StoredVote>,
    pub purged: Option<StoredLogId>,
    pub committed: Option<StoredLogId>,
    /// The index after the last entry.
    pub end: u64,
}

/// Describes a frame, and the payloads that follow it.
#[derive(Serialize, Deserialize)]
pub(super) struct FrameHeader {
    /// Counts the log's frames from 1, with no gaps.
    pub serial: u64,
    /// The length that its file was given, which reveals one that has been cut short.
    pub file_bytes: u64,
    pub hard_state: HardState,
    /// The log's last entries. They replace any with their indexes.
    pub entries: Vec<EntryHeader>,
}

/// Everything about an entry but its payload.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct EntryHeader {
    pub id: StoredLogId,
    pub kind: Kind,
    /// The payload's length.
    pub bytes: u32,
    /// The payload's CRC-32.
    pub checksum: u32,
}

/// A frame that was read back whole.
pub(super) struct Frame {
    pub header: FrameHeader,
    /// Where its payloads are in the file.
    pub payloads: Range<usize>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Kind {
    Blank,
    Commands,
    /// Only read.
    Format1Membership,
    Membership,
}

type Payload = EntryPayload<Proposal, Membership>;

impl Kind {
    /// Turns one of openraft's payloads into the kind and the bytes that are stored.
    pub fn split(payload: Payload) -> (Kind, Bytes) {
        match payload {
            Payload::Blank => (Kind::Blank, Bytes::new()),
            Payload::Normal(Proposal(bytes)) => (Kind::Commands, bytes),
            Payload::Membership(members) => {
                let members = StoredMembers::from(&members);
                (Kind::Membership, encoding::encode(&members).into())
            }
        }
    }

    /// The reverse of [`Kind::split`].
    pub fn join(self, bytes: Bytes) -> io::Result<Payload> {
        Ok(match self {
            Kind::Blank => Payload::Blank,
            Kind::Commands => Payload::Normal(Proposal(bytes)),
            Kind::Format1Membership => Payload::Membership(v1::decode_members(&bytes)?.try_into()?),
            Kind::Membership => {
                let members: StoredMembers = encoding::decode(&bytes).map_err(invalid)?;
                Payload::Membership(members.try_into()?)
            }
        })
    }
}

impl EntryHeader {
    pub fn check(&self, payload: &[u8]) -> io::Result<()> {
        if crc32fast::hash(payload) == self.checksum {
            Ok(())
        } else {
            Err(invalid(format!("entry {} fails its checksum", self.id.index)))
        }
    }
}

impl FrameHeader {
    /// All of a frame that comes before its payloads.
    pub fn encode(&self, salt: u64) -> Vec<u8> {
        let header = postcard::to_stdvec(self).expect("a header always encodes");
        let length = header.len() as u32;
        let checksum = crc32fast::hash(&header);
        [
            &salt.to_be_bytes()[..],
            &length.to_be_bytes(),
            &checksum.to_be_bytes(),
            &header,
        ]
        .concat()
    }
}

impl Frame {
    /// The frame at `offset` in a file. `None` unless it is whole and passes every checksum.
    pub fn decode(file: &[u8], offset: usize, salt: u64) -> Option<Frame> {
        let rest = file.get(offset..)?;
        let rest = rest.strip_prefix(&salt.to_be_bytes())?;
        let (length, rest) = rest.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let (encoded, mut rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        if crc32fast::hash(encoded) != u32::from_be_bytes(*checksum) {
            return None;
        }
        let header = postcard::from_bytes::<FrameHeader>(encoded).ok()?;

        let payloads_start = file.len() - rest.len();
        for entry in &header.entries {
            let payload = rest.split_off(..entry.bytes as usize)?;
            entry.check(payload).ok()?;
        }
        let payloads_end = file.len() - rest.len();
        Some(Frame {
            header,
            payloads: payloads_start..payloads_end,
        })
    }
}
