use std::fs::File;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::Error;

/// Reads a text file as an editor may have saved it, with or without a byte-order mark.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let unreadable = |error| Error::config(format_args!("cannot read {}: {error}", path.display()));
    let raw = File::open(path).map_err(unreadable)?;
    let decoded = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(raw);
    std::io::read_to_string(decoded).map_err(unreadable)
}
