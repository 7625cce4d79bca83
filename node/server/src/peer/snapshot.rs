//! A snapshot's files on the wire, in checksummed pieces.

use std::io;
use std::path::Path;

use latchq_store::{Snapshot, SnapshotFiles, Vote};
use tokio::fs::{self, File};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::links::{Link, Traffic};
use super::{Installed, SnapshotPiece};

const PIECE_BYTES: usize = 1 << 20;
/// Syncing as it goes keeps a large file from holding up the log's own fsync.
const UNSYNCED_BYTES: usize = 16 << 20;

/// It has no deadline, since a snapshot may be of any size. The connection's pings find a peer that has gone.
pub(super) async fn send(link: &Link, vote: Vote, snapshot: Snapshot) -> Result<Installed, Status> {
    // Fails fast for a peer that is down, before any file is read.
    link.links.probe(&link.member).await?;
    let (pieces, outgoing) = mpsc::channel(2);
    let mut client = link.client(Traffic::Snapshot)?;
    let reading = async {
        let pieces = pieces;
        let send = async |piece| pieces.send(piece).await.map_err(|_| io::Error::other("the peer ended the transfer"));
        let mut files = fs::read_dir(snapshot.snapshot.path()).await?;
        while let Some(entry) = files.next_entry().await? {
            send(SnapshotPiece::File(entry.file_name().to_string_lossy().into_owned())).await?;
            let mut file = File::open(entry.path()).await?;
            while let mut bytes = Vec::with_capacity(PIECE_BYTES)
                && file.read_buf(&mut bytes).await? > 0
            {
                send(SnapshotPiece::Data { checksum: crc32fast::hash(&bytes), bytes: bytes.into() }).await?;
            }
        }
        Ok(send(SnapshotPiece::End(Box::new((vote, snapshot.meta.clone())))).await?)
    };
    let (installed, ()) = tokio::try_join!(client.install(link.request(ReceiverStream::new(outgoing))), reading)?;
    tracing::info!(to = link.member.name, "sent a snapshot");
    Ok(installed.into_inner())
}

pub(super) async fn receive(
    mut pieces: Streaming<SnapshotPiece>,
    files: SnapshotFiles,
) -> Result<(Vote, Snapshot), Status> {
    let (mut file, mut unsynced) = (None::<File>, 0);
    loop {
        let piece = pieces.message().await?.ok_or_else(|| Status::aborted("the snapshot was cut short"))?;
        if let Some(file) =
            file.as_mut().filter(|_| unsynced >= UNSYNCED_BYTES || !matches!(piece, SnapshotPiece::Data { .. }))
        {
            file.flush().await?;
            file.sync_data().await?;
            unsynced = 0;
        }
        match (piece, &mut file) {
            (SnapshotPiece::File(name), _) if Path::new(&name).file_name() == Some(name.as_ref()) => {
                file = Some(File::create_new(files.path().join(name)).await?);
            }
            (SnapshotPiece::Data { bytes, checksum }, Some(file)) if checksum == crc32fast::hash(&bytes) => {
                file.write_all(&bytes).await?;
                unsynced += bytes.len();
            }
            (SnapshotPiece::End(end), Some(_)) => return Ok((end.0, Snapshot { meta: end.1, snapshot: files })),
            _ => return Err(Status::data_loss("a piece of the snapshot is damaged or out of place")),
        }
    }
}
