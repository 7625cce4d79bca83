//! A snapshot on the wire: its vote and meta, then its archive.

use std::io;

use futures::{StreamExt, TryStreamExt};
use latchq_store::{Snapshot, State, Vote};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::{StreamReader, SyncIoBridge};
use tonic::{Status, Streaming};

use super::links::{Link, Traffic};
use super::{Installed, SnapshotPiece};

/// It has no deadline, since a snapshot may be of any size. The connection's pings find a peer that has gone.
pub(super) async fn send(link: &Link, vote: Vote, snapshot: Snapshot) -> Result<Installed, Status> {
    // Fails fast for a peer that is down or replaced, before any file is read.
    if !link
        .links
        .probe(Some(link.id), &link.member)
        .await
        .is_ok_and(|probed| probed.id == link.id)
    {
        return Err(Status::unavailable("the peer is gone"));
    }
    let head = SnapshotPiece::Head(Box::new((vote, snapshot.meta)));
    // If reading fails, the peer finds the archive cut short.
    let archive = tokio_stream::StreamExt::map_while(ReceiverStream::new(snapshot.snapshot.archive()), |piece| {
        piece
            .inspect_err(|error| tracing::error!("cannot read a snapshot: {error}"))
            .ok()
            .map(SnapshotPiece::Archive)
    });
    let installed = link
        .client(Traffic::Snapshot)?
        .install(link.request(futures::stream::iter([head]).chain(archive)))
        .await;
    match &installed {
        Ok(_) => tracing::info!(to = link.member.name, "sent a snapshot"),
        Err(status) => tracing::warn!(
            to = link.member.name,
            "a snapshot did not get through: {}",
            status.message()
        ),
    }
    Ok(installed?.into_inner())
}

pub(super) async fn receive(mut pieces: Streaming<SnapshotPiece>, state: &State) -> Result<(Vote, Snapshot), Status> {
    let Some(SnapshotPiece::Head(head)) = pieces.message().await? else {
        return Err(Status::invalid_argument("the snapshot has no head"));
    };
    let archive = pieces.map_err(io::Error::other).and_then(|piece| match piece {
        SnapshotPiece::Archive(bytes) => std::future::ready(Ok(bytes)),
        SnapshotPiece::Head(_) => std::future::ready(Err(io::Error::other("the snapshot has two heads"))),
    });
    let files = state
        .receive_snapshot(SyncIoBridge::new(StreamReader::new(archive)))
        .await?;
    Ok((
        head.0,
        Snapshot {
            meta: head.1,
            snapshot: files,
        },
    ))
}
