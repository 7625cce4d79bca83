//! A check of RocksDB's manifest, for the one kind of damage that RocksDB does not report.
//!
//! RocksDB 11 looks at a record's type before its checksum (`ReadPhysicalRecord` in `db/log_reader.cc`). When the type
//! says "recycled" in a file that is not, it reads the same header for ever. One flipped bit is enough.

use std::path::Path;
use std::{fs, io};

use crate::damaged;

// From RocksDB's `db/log_format.h`.
const BLOCK_BYTES: usize = 32 << 10;
const HEADER_BYTES: usize = 7;
const RECYCLED_TYPES: [u8; 6] = [5, 6, 7, 8, 11, 131];

/// Refuses a database that RocksDB would never finish opening.
pub(crate) fn check(database: &Path) -> io::Result<()> {
    for file in fs::read_dir(database).map_err(|error| damaged(database, error))? {
        let file = file?;
        let is_manifest = file.file_name().to_string_lossy().starts_with("MANIFEST-");
        if is_manifest && fs::read(file.path())?.chunks(BLOCK_BYTES).any(has_recycled_record) {
            return Err(damaged(&file.path(), "a record has the wrong type"));
        }
    }
    Ok(())
}

fn has_recycled_record(mut block: &[u8]) -> bool {
    while let Some(&[_, _, _, _, length_low, length_high, record_type]) = block.first_chunk::<HEADER_BYTES>() {
        if RECYCLED_TYPES.contains(&record_type) {
            return true;
        }
        let length = usize::from(u16::from_le_bytes([length_low, length_high]));
        block = block.get(HEADER_BYTES + length..).unwrap_or_default();
    }
    false
}
