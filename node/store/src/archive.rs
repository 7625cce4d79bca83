//! A snapshot as one stream of bytes, which is both the backup file and what a lagging node is sent.
//!
//! After the magic line come frames: a kind, a length, the bytes, and a checksum that runs over everything before it.
//! So a frame that is damaged, missing or out of place fails the next checksum.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use bytes::{BufMut, Bytes};
use tokio::sync::mpsc;

use crate::{FORMAT_VERSION, SnapshotFiles, invalid, v1};

const MAGIC: &[u8; 14] = b"latchq backup\n";
const FRAME_BYTES: usize = 1 << 20;
/// Syncing as it goes keeps a large file from holding up the log's own fsync.
const UNSYNCED_FRAMES: u64 = 8;

const VERSION: u8 = 0;
const FILE: u8 = 1;
const DATA: u8 = 2;
const END: u8 = 3;

impl SnapshotFiles {
    /// About how long its archive is.
    pub fn bytes(&self) -> io::Result<u64> {
        fs::read_dir(self.path())?
            .map(|entry| Ok(entry?.metadata()?.len()))
            .sum()
    }

    /// Its archive, read as fast as it is taken.
    pub fn archive(self) -> mpsc::Receiver<io::Result<Bytes>> {
        let (sender, frames) = mpsc::channel(2);
        tokio::task::spawn_blocking(move || {
            let send = |frame| {
                sender
                    .blocking_send(frame)
                    .map_err(|_| io::Error::other("nobody reads the archive"))
            };
            pack(&self.path(), |frame| send(Ok(frame))).or_else(|error| send(Err(error)))
        });
        frames
    }
}

fn pack(files: &Path, send: impl Fn(Bytes) -> io::Result<()>) -> io::Result<()> {
    let mut checksum = crc32fast::Hasher::new();
    let mut frame = |kind: u8, bytes: &[u8]| {
        let mut frame = Vec::with_capacity(bytes.len() + 9);
        frame.put_u8(kind);
        frame.put_u32(bytes.len() as u32);
        frame.put_slice(bytes);
        checksum.update(&frame);
        frame.put_u32(checksum.clone().finalize());
        send(frame.into())
    };
    send(Bytes::from_static(MAGIC))?;
    frame(VERSION, &FORMAT_VERSION.to_be_bytes())?;
    let mut buffer = vec![0; FRAME_BYTES];
    for entry in fs::read_dir(files)? {
        let entry = entry?;
        frame(FILE, entry.file_name().as_encoded_bytes())?;
        let mut file = File::open(entry.path())?;
        while let read @ 1.. = file.read(&mut buffer)? {
            frame(DATA, &buffer[..read])?;
        }
    }
    frame(END, &[])
}

/// Checks an archive to its end. With a directory, it also writes the files there, durably.
pub fn unpack(mut archive: impl Read, into: Option<&Path>) -> io::Result<()> {
    let mut read = |buffer: &mut [u8]| {
        let cut_short = |error: io::Error| {
            if error.kind() == io::ErrorKind::UnexpectedEof {
                invalid("it is cut short")
            } else {
                error
            }
        };
        archive.read_exact(buffer).map_err(cut_short)
    };
    let mut magic = [0; MAGIC.len()];
    if read(&mut magic).is_err() || magic != *MAGIC {
        return Err(invalid("it is not a latchq backup"));
    }
    let mut checksum = crc32fast::Hasher::new();
    let mut file: Option<File> = None;
    let mut bytes = Vec::new();
    for nth in 0u64.. {
        let mut head = [0; 5];
        let mut tail = [0; 4];
        read(&mut head)?;
        let [kind, length @ ..] = head;
        bytes.resize((u32::from_be_bytes(length) as usize).min(FRAME_BYTES), 0);
        read(&mut bytes)?;
        read(&mut tail)?;
        checksum.update(&head);
        checksum.update(&bytes);
        if checksum.clone().finalize().to_be_bytes() != tail {
            return Err(invalid(format!("its part {nth} fails its checksum")));
        }
        if let Some(file) = file
            .as_ref()
            .filter(|_| kind != DATA || nth.is_multiple_of(UNSYNCED_FRAMES))
        {
            file.sync_data()?;
        }
        match (kind, nth) {
            (VERSION, 0) if (v1::FORMAT..=FORMAT_VERSION).any(|format| bytes == format.to_be_bytes()) => {}
            (_, 0) => return Err(invalid("it is of a newer format; use a newer latchq")),
            (FILE, _) => {
                let name = str::from_utf8(&bytes)
                    .ok()
                    .filter(|name| Path::new(name).file_name() == Some(name.as_ref()));
                let name = name.ok_or_else(|| invalid("a file in it has a bad name"))?;
                file = into.map(|into| File::create_new(into.join(name))).transpose()?;
            }
            (DATA, _) => {
                if let Some(file) = &mut file {
                    file.write_all(&bytes)?;
                }
            }
            (END, _) => break,
            _ => return Err(invalid("it has a part of an unknown kind")),
        }
    }
    Ok(())
}
