//! Reads a text file as people save it, a line at a time, in constant memory.

use std::io::{self, BufRead, BufReader, Read};

use bytes::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;
use latchq_limits as limits;
use tokio::sync::mpsc;

const BUFFER_BYTES: usize = 64 * 1024;

pub struct Line {
    /// From 1, counting blank lines too.
    pub number: u64,
    pub text: Bytes,
}

/// Yields the lines that are not blank, in batches, and ends after the first error.
pub fn read(source: impl Read + Send + 'static) -> mpsc::Receiver<io::Result<Vec<Line>>> {
    let (batches, received) = mpsc::channel(2);
    // Not a blocking task, because the runtime would wait for one that is stuck on stdin.
    std::thread::spawn(move || send_batches(source, batches));
    received
}

/// Returns at the end of the input, at the first error, or once nobody takes the batches.
fn send_batches(source: impl Read, batches: mpsc::Sender<io::Result<Vec<Line>>>) {
    let decoded = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(source);
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, decoded);
    let mut batch = Vec::new();
    for number in 1.. {
        // Without a whole line in the buffer the next read may wait, so the lines in hand are sent first.
        let may_wait = !reader.buffer().contains(&b'\n');
        if may_wait && batches.blocking_send(Ok(std::mem::take(&mut batch))).is_err() {
            return;
        }
        match next_line(&mut reader) {
            Ok(None) => return,
            Ok(Some(text)) if text.trim_ascii().is_empty() => {}
            Ok(Some(text)) => batch.push(Line {
                number,
                text: text.into(),
            }),
            Err(error) => {
                let error = io::Error::new(error.kind(), format!("line {number}: {error}"));
                if batches.blocking_send(Ok(batch)).is_ok() {
                    let _ = batches.blocking_send(Err(error));
                }
                return;
            }
        }
    }
}

/// The next line without its ending, or `None` at the end of the input.
fn next_line(reader: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    // There is room for the largest body, and a CRLF.
    let max_bytes = limits::MAX_BODY_BYTES as u64 + 2;
    let mut line = Vec::new();
    if reader.take(max_bytes).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    line.pop_if(|last| *last == b'\n');
    while line.pop_if(|last| *last == b'\r').is_some() {}
    let fault = if line.len() > limits::MAX_BODY_BYTES {
        "it is longer than the limit of 8 MiB"
    } else if line.contains(&0) {
        "it has a NUL byte, so the file is binary, or UTF-16 with no byte-order mark; save it as UTF-8, or use --file"
    } else if line.contains(&b'\r') {
        "it has a carriage return inside it; save the file with LF or CRLF line endings"
    } else {
        return Ok(Some(line));
    };
    Err(io::Error::new(io::ErrorKind::InvalidData, fault))
}
