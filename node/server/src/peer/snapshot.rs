//! A snapshot on the wire: its vote and meta, then its archive.

use std::io;

use futures::{Stream, StreamExt, TryStreamExt};
use latchq_store::{Snapshot, SnapshotMeta, Vote};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::link::Link;
use super::links::Traffic;
use super::{Installed, PeerError, SnapshotPiece};

/// It has no deadline, since a snapshot may be of any size. The connection's pings find a peer that has gone.
pub(super) async fn send(link: &Link, vote: Vote, snapshot: Snapshot) -> Result<Installed, PeerError> {
    // Fails fast for a peer that is down or replaced, before any file is read.
    if link.links.probe(Some(link.id), &link.member).await?.id != link.id {
        return Err(PeerError::Other("the peer is gone".to_owned()));
    }
    let header = SnapshotPiece::Header(vote.into(), Box::new((&snapshot.meta).into()));
    // If reading fails, the peer finds the archive cut short.
    let archive = tokio_stream::StreamExt::map_while(ReceiverStream::new(snapshot.snapshot.archive()), |piece| {
        piece
            .inspect_err(|error| tracing::error!("cannot read a snapshot: {error}"))
            .ok()
            .map(SnapshotPiece::Archive)
    });
    let pieces = futures::stream::iter([header]).chain(archive);
    let to = &link.member.name;
    match link.client(Traffic::Background)?.install(link.request(pieces)).await {
        Ok(installed) => {
            tracing::info!(to, "sent a snapshot");
            Ok(installed.into_inner())
        }
        Err(status) => {
            tracing::warn!(to, "a snapshot did not get through: {}", status.message());
            Err(status.into())
        }
    }
}

/// A snapshot whose header has come.
pub(crate) struct Incoming {
    pub vote: Vote,
    pub meta: SnapshotMeta,
    /// It blocks, so it is for a thread of its own.
    pub archive: Box<dyn io::Read + Send>,
}

pub(crate) async fn receive(
    mut pieces: impl Stream<Item = io::Result<SnapshotPiece>> + Send + Unpin + 'static,
) -> io::Result<Incoming> {
    let Some(SnapshotPiece::Header(vote, meta)) = pieces.try_next().await? else {
        return Err(io::Error::other("the snapshot has no header"));
    };
    let archive = pieces.map(|piece| match piece? {
        SnapshotPiece::Archive(bytes) => Ok(bytes),
        SnapshotPiece::Header(..) => Err(io::Error::other("the snapshot has two headers")),
    });
    Ok(Incoming {
        vote: vote.into(),
        meta: (*meta).try_into()?,
        archive: Box::new(SyncIoBridge::new(StreamReader::new(archive))),
    })
}
