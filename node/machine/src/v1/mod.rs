//! Reads stored format 1, which release 0.1.0 wrote. Nothing here writes it.
//!
//! A checkpoint of format 1 is converted when it is opened, a record at a time. The log's entries stay as they are,
//! and are decoded here and replayed under rules 1, since their settlements name tokens that those rules derived.
//!
//! Format 1 is postcard, in which fields and variants are known only by their position. So the lists in this folder
//! are the format, and must never be reordered.

mod commands;
mod limits;
mod reader;
mod records;
mod replies;

use bytes::Bytes;
pub(crate) use limits::limits;
use reader::Reader;
pub use records::{RECORD_KEYS_END, convert_record};

use crate::{Entry, Fault};

/// The first byte of an entry, and of the totals.
pub(crate) const FORMAT: u8 = 1;

/// Decodes what follows an entry's first byte.
pub(crate) fn decode_entry(bytes: Bytes) -> Result<Entry, Fault> {
    Ok(Reader::new(bytes).read()?)
}
