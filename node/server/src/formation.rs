//! Founding a cluster, and refusing to run in the wrong one.
//!
//! Only the first name in `--peers` founds, and only once every listed peer is empty and has durably accepted the
//! cluster's id and its members' ids. So two clusters cannot form from one list, and a node that lost its disk is
//! never taken for the one that voted before.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{join_all, try_join_all};
use latchq_store::{Cluster as Founding, Directory, Member};

use crate::cluster::Cluster;
use crate::peer::{self, Probed};
use crate::{Config, Error};

const RETRY: Duration = Duration::from_millis(50);
const REMINDER: Duration = Duration::from_secs(5);

fn names<'a>(members: impl IntoIterator<Item = &'a Member>) -> String {
    Vec::from_iter(members.into_iter().map(|member| member.name.as_str()).collect::<BTreeSet<_>>()).join(", ")
}

/// Refuses a directory whose cluster has other members than `--peers` lists.
pub(crate) fn check_directory(config: &Config, directory: &Directory) -> Result<(), Error> {
    let Some(founding) = directory.identity().cluster.filter(|_| !config.peers.0.is_empty()) else { return Ok(()) };
    let (stored, listed) = (names(founding.founders.values()), names(&config.peers.0));
    if stored == listed {
        return Ok(());
    }
    let dir = directory.path().display();
    Err(Error(format!(
        "{dir} belongs to another cluster, of {stored}, and --peers lists {listed}; use an empty --dir, or that cluster's --peers"
    )))
}

pub(crate) async fn run(cluster: Arc<Cluster>, peer_address: SocketAddr) -> Result<(), Error> {
    let alone = [Member { name: cluster.config.name.clone(), address: peer_address.to_string() }];
    let stored: Vec<_> =
        cluster.directory.identity().cluster.into_iter().flat_map(|founding| founding.founders.into_values()).collect();
    let listed =
        [&cluster.config.peers.0[..], &stored, &alone].into_iter().find(|listed| !listed.is_empty()).unwrap_or(&alone);
    let may_found = listed[0].name == cluster.config.name && (listed.len() == 1 || !cluster.config.peers.0.is_empty());

    let mut reminded = Instant::now();
    while cluster.leader.borrow().is_none() {
        let probes = join_all(listed.iter().map(|member| peer::probe(&cluster, member))).await;
        let found: Vec<_> = listed.iter().zip(probes).filter_map(|(member, probed)| Some((member, probed?))).collect();
        check_peers(&cluster, listed, &found)?;
        if may_found && found.len() == listed.len() && !found.iter().any(|(_, probed)| probed.formed) {
            found_cluster(&cluster, &found).await?;
        }
        if reminded.elapsed() >= REMINDER && found.len() < listed.len() {
            let missing = listed.iter().filter(|member| !found.iter().any(|(found, _)| found == member));
            tracing::warn!("waiting for {}", names(missing));
            reminded = Instant::now();
        }
        tokio::time::sleep(RETRY).await;
    }
    std::future::pending().await
}

fn check_peers(cluster: &Cluster, listed: &[Member], found: &[(&Member, Probed)]) -> Result<(), Error> {
    if let Some((member, probed)) = found.iter().find(|(member, probed)| member.name != probed.name) {
        return Err(Error(format!(
            "--peers says that {} is at {}, but the node there is {}",
            member.name, member.address, probed.name
        )));
    }
    // Read after the probes: a founder has this node's acceptance before any peer is formed.
    let (own, dir) = (cluster.directory.cluster_id(), cluster.directory.path().display());
    let foreign: Vec<_> =
        found.iter().filter(|(_, probed)| probed.formed && probed.cluster != own).map(|(member, _)| *member).collect();
    match own {
        None if !foreign.is_empty() => Err(Error(format!(
            "{dir} is empty, but {} already belong to a cluster, which this node cannot join; start it with the --dir that it had",
            names(foreign)
        ))),
        Some(_) if foreign.len() > listed.len() / 2 => {
            Err(Error(format!("{dir} belongs to another cluster than {} do; check --dir", names(foreign))))
        }
        _ => Ok(()),
    }
}

/// If a peer does not accept, the next round starts afresh.
async fn found_cluster(cluster: &Cluster, found: &[(&Member, Probed)]) -> Result<(), Error> {
    let founding = Founding {
        id: rand::random(),
        founders: found.iter().map(|(member, probed)| (probed.id, (*member).clone())).collect(),
        start_paused: found.iter().any(|(_, probed)| probed.start_paused),
    };
    let others = founding.founders.iter().filter(|(id, _)| **id != cluster.id);
    if try_join_all(others.map(|(_, member)| cluster.links.offer(member, founding.clone()))).await.is_ok() {
        cluster.directory.accept(founding.clone()).map_err(Error::new)?;
        cluster.raft.initialize(founding.founders).await.map_err(Error::new)?;
        tracing::info!("founded a cluster of {}", names(found.iter().map(|(member, _)| *member)));
    }
    Ok(())
}
