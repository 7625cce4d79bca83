//! Starting a new cluster on a restored state.

use latchq_store::{Cluster, Directory, Member};
use tokio::time::sleep;

use super::{RETRY, Reminder};
use crate::cluster::clock::wall_time;
use crate::peer::{Links, PeerError};
use crate::{Config, Error};

/// Like a founder, it first sees that every listed peer is empty.
pub(crate) async fn adopt_restored(
    config: &Config,
    directory: &Directory,
    links: &Links,
    own: &Member,
) -> Result<(), Error> {
    let dir = directory.path().display();
    if config.join.is_some() {
        return Err(Error::config(format_args!(
            "{dir} is restored, so it starts a new cluster; give it --peers in place of --join"
        )));
    }
    let mut reminder = Reminder::new();
    for peer in config.peers.0.iter().filter(|peer| peer.name != config.name) {
        if has_formed(links, peer, &mut reminder).await {
            return Err(Error::membership(format_args!(
                "{dir} is restored, and {} belongs to a cluster; the other nodes need an empty --dir",
                peer.name
            )));
        }
    }

    let cluster = Cluster {
        id: rand::random(),
        start_paused: false,
        alone: config.is_alone(),
        founded_at: Some(own.address.clone()),
    };
    directory.accept(cluster).map_err(Error::storage)?;
    directory
        .adopt_restored(own.clone(), wall_time())
        .map_err(Error::storage)?;
    tracing::info!(
        "started a new cluster from the restored state; `latchq resume --cluster --hold restored` lets it run"
    );
    Ok(())
}

/// Waits until the peer answers.
async fn has_formed(links: &Links, peer: &Member, reminder: &mut Reminder) -> bool {
    loop {
        match links.probe(None, peer).await {
            Ok(probed) => return probed.formed,
            Err(PeerError::Mismatch(mismatch)) => reminder.waiting(mismatch),
            Err(_) => reminder.waiting(format_args!(
                "{} must be started, with an empty --dir; restore on one node only",
                peer.name
            )),
        }
        sleep(RETRY).await;
    }
}
