//! How the log's records are written. `raft-log` frames them and adds a checksum to each.

use std::io::{self, Read, Write};

use bytes::Bytes;
use openraft::EntryPayload;
use raft_log::codeq::{Decode, Encode};
use tokio::sync::oneshot;

use crate::Proposal;
use crate::types::{Membership, StoredLogId, StoredMembers, StoredVote, decode, encode, invalid};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Records;

impl raft_log::Types for Records {
    type LogId = StoredLogId;
    type LogPayload = Payload;
    type Vote = StoredVote;
    type Callback = Flushed;
    type UserData = u8;

    fn log_index(id: &StoredLogId) -> u64 {
        id.index
    }

    fn payload_size(payload: &Payload) -> u64 {
        payload.bytes.len() as u64
    }
}

pub(super) struct Flushed(pub oneshot::Sender<io::Result<()>>);

impl raft_log::Callback for Flushed {
    fn send(self, result: io::Result<()>) {
        // Nobody waits if the node is stopping.
        let _ = self.0.send(result);
    }
}

impl Encode for StoredLogId {
    fn encode<W: Write>(&self, mut w: W) -> io::Result<usize> {
        Ok(self.term.encode(&mut w)? + self.node.encode(&mut w)? + self.index.encode(&mut w)?)
    }
}

impl Decode for StoredLogId {
    fn decode<R: Read>(mut r: R) -> io::Result<Self> {
        Ok(Self { term: u64::decode(&mut r)?, node: u64::decode(&mut r)?, index: u64::decode(&mut r)? })
    }
}

impl Encode for StoredVote {
    fn encode<W: Write>(&self, mut w: W) -> io::Result<usize> {
        Ok(self.term.encode(&mut w)? + self.node.encode(&mut w)? + self.committed.encode(&mut w)?)
    }
}

impl Decode for StoredVote {
    fn decode<R: Read>(mut r: R) -> io::Result<Self> {
        Ok(Self { term: u64::decode(&mut r)?, node: u64::decode(&mut r)?, committed: bool::decode(&mut r)? })
    }
}

const BLANK: u8 = 0;
const COMMANDS: u8 = 1;
const MEMBERSHIP: u8 = 2;

#[derive(Clone)]
pub(super) struct Payload {
    kind: u8,
    pub bytes: Bytes,
}

impl std::fmt::Debug for Payload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes of kind {}", self.bytes.len(), self.kind)
    }
}

impl From<EntryPayload<Proposal, Membership>> for Payload {
    fn from(payload: EntryPayload<Proposal, Membership>) -> Self {
        match payload {
            EntryPayload::Blank => Self { kind: BLANK, bytes: Bytes::new() },
            EntryPayload::Normal(Proposal(bytes)) => Self { kind: COMMANDS, bytes },
            EntryPayload::Membership(members) => {
                Self { kind: MEMBERSHIP, bytes: encode(&StoredMembers::from(&members)).into() }
            }
        }
    }
}

impl TryFrom<Payload> for EntryPayload<Proposal, Membership> {
    type Error = io::Error;

    fn try_from(payload: Payload) -> io::Result<Self> {
        match payload.kind {
            BLANK => Ok(Self::Blank),
            COMMANDS => Ok(Self::Normal(Proposal(payload.bytes))),
            MEMBERSHIP => Ok(Self::Membership(decode::<StoredMembers>(&payload.bytes)?.try_into()?)),
            kind => Err(invalid(format!("an entry is of unknown kind {kind}"))),
        }
    }
}

// The length has a checksum of its own. A damaged one could point past the end of the file, and `raft-log` would
// take that for a torn write and drop everything after it.
impl Encode for Payload {
    fn encode<W: Write>(&self, mut w: W) -> io::Result<usize> {
        let length = self.bytes.len() as u32;
        let head = self.kind.encode(&mut w)? + length.encode(&mut w)? + length_checksum(length).encode(&mut w)?;
        w.write_all(&self.bytes)?;
        Ok(head + self.bytes.len())
    }
}

impl Decode for Payload {
    fn decode<R: Read>(mut r: R) -> io::Result<Self> {
        let (kind, length) = (u8::decode(&mut r)?, u32::decode(&mut r)?);
        if u32::decode(&mut r)? != length_checksum(length) {
            return Err(invalid("the length of an entry fails its checksum"));
        }
        let mut bytes = vec![0; length as usize];
        r.read_exact(&mut bytes)?;
        Ok(Self { kind, bytes: bytes.into() })
    }
}

fn length_checksum(length: u32) -> u32 {
    crc32fast::hash(&length.to_be_bytes())
}
