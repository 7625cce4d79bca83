//! How consecutive messages are stored under one key: their ends, and then their bytes, in postcard.
//!
//! A piece starts with its count of messages, which is never zero. So another layout can start with a zero byte.

use std::io;

use bytes::Bytes;
use latchq_machine::Chunk;

use crate::invalid;

/// Replaces what is in `buffer`.
pub(crate) fn encode(messages: &[&[u8]], buffer: &mut Vec<u8>) {
    assert!(!messages.is_empty(), "a piece is never empty");
    let mut bytes = 0;
    let mut ends = Vec::with_capacity(messages.len());
    for message in messages {
        bytes += message.len();
        ends.push(bytes as u32);
    }
    buffer.clear();
    postcard::to_io(&(ends, bytes), &mut *buffer).expect("a vector grows");
    for message in messages {
        buffer.extend_from_slice(message);
    }
}

pub(crate) fn decode(piece: &[u8]) -> io::Result<Chunk> {
    let (ends, data): (Vec<u32>, &[u8]) = postcard::from_bytes(piece).map_err(invalid)?;
    Chunk::new(ends, Bytes::copy_from_slice(data)).ok_or_else(|| invalid("a piece's ends do not match its bytes"))
}
