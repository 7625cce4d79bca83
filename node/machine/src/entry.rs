use bytes::Bytes;
use minicbor::{Decode, Encoder};

use crate::{Command, Fault, Rules, StateDigest, Time, encoding, v1};

/// An entry's first byte says how the rest is encoded. A log that was upgraded has entries of both formats.
const FORMAT: u8 = 2;

/// One Raft entry: whatever commands gathered at the leader, under one time.
#[derive(Clone, Debug, Default, Decode)]
#[cbor(map)]
pub struct Entry {
    #[n(0)]
    pub time: Time,
    /// The leader's, when it made the entry.
    #[n(1)]
    pub digest: StateDigest,
    #[n(2)]
    pub commands: Vec<Command>,
}

impl Entry {
    /// Packs commands that are already encoded, so that the leader need not decode what followers forward.
    pub fn encode<'a>(
        time: Time,
        digest: StateDigest,
        commands: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
    ) -> Bytes {
        let mut entry = encode_head(time, digest, commands.len()).expect("a vector grows");
        entry.reserve_exact(commands.clone().map(<[u8]>::len).sum());
        for command in commands {
            entry.extend_from_slice(command);
        }
        entry.into()
    }

    /// The newest rules that any of its commands puts in force.
    pub fn upgrades_to(&self) -> Option<Rules> {
        let upgrades = self.commands.iter().filter_map(|command| match command {
            Command::Upgrade { rules, .. } => Some(*rules),
            _ => None,
        });
        upgrades.max()
    }

    pub fn decode(bytes: &Bytes) -> Result<Entry, Fault> {
        match bytes.first().copied() {
            Some(FORMAT) => Ok(encoding::decode_sharing(&bytes.slice(1..))?),
            Some(v1::FORMAT) => v1::decode_entry(bytes.slice(1..)),
            other => Err(Fault::UnknownFormat(other.unwrap_or(0))),
        }
    }
}

/// All of an [`Entry`] that comes before its first command.
fn encode_head(
    time: Time,
    digest: StateDigest,
    commands: usize,
) -> Result<Vec<u8>, minicbor::encode::Error<std::convert::Infallible>> {
    let mut head = Encoder::new(vec![FORMAT]);
    head.map(3)?;
    head.u8(0)?.encode(time)?;
    head.u8(1)?.encode(digest)?;
    head.u8(2)?.array(commands as u64)?;
    Ok(head.into_writer())
}
