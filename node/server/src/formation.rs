//! A node's own side of membership: founding a cluster, joining one, and refusing to run in the wrong one.
//!
//! Only the first name in `--peers` founds, and only once every listed peer is empty and has durably accepted the
//! cluster's id. An empty node that finds a formed cluster joins it under a new id. So two clusters cannot form from
//! one list, and a node that lost its disk never votes with amnesia.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{join_all, try_join_all};
use latchq_store::{Cluster as Entered, Directory, Member, NodeId};
use openraft::RaftMetrics;
use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::membership::{Petition, Ruling};
use crate::peer::{self, Founding, Links, Probed};
use crate::{Config, Error, clock};

const RETRY: Duration = Duration::from_millis(50);
const SETTLED: Duration = Duration::from_millis(500);
const LISTEN_FIRST: Duration = Duration::from_millis(1200);
const REMINDER: Duration = Duration::from_secs(5);

/// A node that answered, and where it was looked for.
type Found = (Member, Probed);

fn names<'a>(found: impl IntoIterator<Item = &'a Found>) -> String {
    found
        .into_iter()
        .map(|(_, probed)| probed.name.as_str())
        .collect::<Vec<_>>()
        .join(", ")
}

pub(crate) fn check_directory(config: &Config, directory: &Directory) -> Result<(), Error> {
    if directory.identity().cluster.is_some_and(|cluster| cluster.alone)
        && (config.join.is_some() || config.peers.0.len() > 1)
    {
        let dir = directory.path().display();
        return Err(Error(format!(
            "{dir} belongs to another cluster, of this node alone; use an empty --dir, \
             or move its data with `latchq restore {dir} --dir NEW`"
        )));
    }
    Ok(())
}

/// Says why the node is waiting, now and then.
struct Reminder(Instant);

impl Reminder {
    fn waiting(&mut self, why: impl std::fmt::Display) {
        if self.0.elapsed() >= REMINDER {
            tracing::warn!("waiting: {why}");
            self.0 = Instant::now();
        }
    }
}

/// Starts a new cluster on a restored state. Like a founder, it first sees that every listed peer is empty.
pub(crate) async fn adopt_restored(
    config: &Config,
    directory: &Directory,
    links: &Links,
    own: &Member,
) -> Result<(), Error> {
    let (dir, mut reminder) = (directory.path().display(), Reminder(Instant::now()));
    if config.join.is_some() {
        return Err(Error(format!(
            "{dir} is restored, so it starts a new cluster; give it --peers in place of --join"
        )));
    }
    for peer in config.peers.0.iter().filter(|peer| peer.name != config.name) {
        loop {
            match links.probe(None, peer).await {
                Ok(probed) if probed.formed => {
                    return Err(Error(format!(
                        "{dir} is restored, and {} belongs to a cluster; the other nodes need an empty --dir",
                        peer.name
                    )));
                }
                Ok(_) => break,
                Err(_) => reminder.waiting(format_args!(
                    "{} must be started, with an empty --dir; restore on one node only",
                    peer.name
                )),
            }
            sleep(RETRY).await;
        }
    }
    let entered = Entered {
        id: rand::random(),
        start_paused: false,
        alone: config.is_alone(),
        founded_at: Some(own.address.clone()),
    };
    directory
        .accept(entered)
        .and_then(|()| directory.adopt_restored(own.clone(), clock::wall_time()))
        .map_err(Error::new)?;
    tracing::info!(
        "started a new cluster from the restored state; `latchq resume --cluster --hold restored` lets it run"
    );
    Ok(())
}

/// Keeps this node a voter, at its own address, or ends with the reason why it cannot be one.
pub(crate) async fn run(cluster: Arc<Cluster>) -> Result<(), Error> {
    if cluster.config.peers.0.len() == 1 && cluster.directory.cluster_id().is_none() {
        // Its cluster may have grown by joins, and this node been wiped. If so, the others are calling.
        sleep(LISTEN_FIRST).await;
    }
    let mut reminder = Reminder(Instant::now());
    loop {
        let RaftMetrics {
            membership_config: membership,
            committed_membership_config: committed,
            ..
        } = cluster.metrics();
        if committed.get_node(&cluster.id).is_some() && cluster.leader.borrow().is_some() {
            cluster.directory.note_admitted().map_err(Error::new)?;
        }
        let is_in_place = cluster.links.moved_to().is_none() || membership.get_node(&cluster.id) == Some(&cluster.own);
        if cluster.leader.borrow().is_some() && membership.voter_ids().any(|id| id == cluster.id) && is_in_place {
            reminder = Reminder(Instant::now());
            sleep(if cluster.directory.identity().admitted {
                SETTLED
            } else {
                RETRY
            })
            .await;
            continue;
        }
        if let Some(why) = seek_place(&cluster).await? {
            reminder.waiting(why);
        }
        sleep(RETRY).await;
    }
}

/// The nodes to look for, by name or else by address, with the id of each that is a member.
type Wanted = BTreeMap<String, (Option<NodeId>, Member)>;

/// Every node that this one has heard of. Of two with one name, the member outranks the one in `--peers`.
fn heard_of(cluster: &Cluster, members: Vec<(NodeId, Member)>) -> Wanted {
    let config = &cluster.config;
    // The address to join, and that of any cluster that is looking for this node, have no name yet.
    let unnamed = config
        .join
        .iter()
        .cloned()
        .chain(cluster.links.suitor().filter(|_| !config.is_alone()));
    let joined = unnamed.map(|address| Member {
        name: String::new(),
        address,
    });
    let listed = config
        .peers
        .0
        .iter()
        .cloned()
        .chain(joined)
        .chain([cluster.own.clone()])
        .map(|member| (None, member));
    let mut wanted = Wanted::new();
    for (id, member) in listed.chain(members.into_iter().map(|(id, member)| (Some(id), member))) {
        let key = if member.name.is_empty() {
            member.address.clone()
        } else {
            member.name.clone()
        };
        wanted.insert(key, (id, member));
    }
    wanted
}

struct Survey {
    /// Each node once, this one included.
    found: Vec<Found>,
    /// Why each of the others was not found.
    missing: Vec<String>,
}

/// Probes the nodes. It fails if this one has no cluster yet, and `--peers` has a node's name wrong.
async fn survey(cluster: &Cluster, wanted: Wanted) -> Result<Survey, Error> {
    let config = &cluster.config;
    let probes: Vec<_> = wanted
        .values()
        .map(|(id, member)| peer::try_probe(cluster, *id, member))
        .collect();
    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for ((id, member), probed) in wanted.values().zip(join_all(probes).await) {
        match probed {
            Ok(probed) if probed.name == member.name || (member.name.is_empty() && probed.formed) => {
                found.push((member.clone(), probed))
            }
            // A founder that has yet to finish, or a node that was wiped.
            Ok(_) if member.name.is_empty() => missing.extend(
                config
                    .join
                    .as_ref()
                    .map(|_| format!("the node at {} is in no cluster", member.address)),
            ),
            Err(_) if member.name.is_empty() && config.join.as_ref() != Some(&member.address) => {}
            Ok(probed) if cluster.directory.cluster_id().is_none() => {
                return Err(Error(format!(
                    "--peers says that {} is at {}, but the node there is {}",
                    member.name, member.address, probed.name
                )));
            }
            Ok(probed) => missing.push(format!(
                "{} is not at its address, where {} is",
                member.name, probed.name
            )),
            Err(status) => missing.push(format!(
                "cannot reach {} at {}: {}",
                member.name,
                cluster.links.address(*id, member),
                latchq_proto::root_cause(&status)
            )),
        }
    }

    found.sort_by_key(|(_, probed)| probed.name.clone());
    found.dedup_by_key(|(_, probed)| probed.id);
    Ok(Survey { found, missing })
}

/// Takes one step toward being a voter, and says what it is waiting for.
async fn seek_place(cluster: &Cluster) -> Result<Option<String>, Error> {
    let membership = cluster.metrics().membership_config;
    let members: Vec<_> = membership.nodes().map(|(id, member)| (*id, member.clone())).collect();
    let cluster_size = cluster.config.peers.0.len().max(members.len());
    let Survey { found, missing } = survey(cluster, heard_of(cluster, members)).await?;

    // Read after the probes: a founder has this node's acceptance before any peer is formed.
    let (own, dir) = (cluster.directory.cluster_id(), cluster.directory.path().display());
    let (ours, foreign): (Vec<_>, Vec<_>) = found
        .iter()
        .filter(|(_, probed)| probed.formed)
        .partition(|(_, probed)| probed.cluster == own);
    // A node that has taken no part in Raft has nothing to lose, so it may follow a cluster that replaces the one
    // that it accepted.
    let is_empty = ours.is_empty()
        && found
            .iter()
            .any(|(_, probed)| probed.id == cluster.id && !probed.formed);
    match (own.filter(|_| !is_empty), foreign.first()) {
        (None, Some((_, probed))) if probed.alone => Err(Error(format!(
            "{} was started with no --peers, so it accepts no other node",
            probed.name
        ))),
        (None, Some((_, Probed { cluster: Some(id), .. }))) => {
            let entered = Entered {
                id: *id,
                start_paused: false,
                alone: false,
                founded_at: None,
            };
            cluster.directory.accept(entered).map_err(Error::new)?;
            tracing::info!("joining the cluster of {}", names(foreign));
            Ok(None)
        }
        (Some(_), _) if foreign.len() > cluster_size / 2 => Err(Error(format!(
            "{dir} belongs to another cluster than {} do; check --dir",
            names(foreign)
        ))),
        _ if ours.is_empty() && foreign.is_empty() && missing.is_empty() && may_found(cluster) => {
            found_cluster(cluster, &found).await
        }
        _ => match newest_leader(ours) {
            Some((id, leader)) => petition(cluster, *id, leader).await,
            None if missing.is_empty() => Ok(Some("the cluster has no leader".to_owned())),
            None => Ok(Some(missing.join("; "))),
        },
    }
}

/// The leader according to the node with the highest term, among those that know of one.
fn newest_leader<'a>(found: impl IntoIterator<Item = &'a Found>) -> Option<&'a (NodeId, Member)> {
    let leaders = found
        .into_iter()
        .filter_map(|(_, probed)| Some((probed.term, probed.leader.as_ref()?)));
    leaders.max_by_key(|(term, _)| *term).map(|(_, leader)| leader)
}

fn may_found(cluster: &Cluster) -> bool {
    match cluster.config.peers.0.first() {
        Some(first) => first.name == cluster.config.name,
        None => cluster.config.is_alone() && cluster.directory.identity().cluster.is_none_or(|entered| entered.alone),
    }
}

async fn petition(cluster: &Cluster, id: NodeId, leader: &Member) -> Result<Option<String>, Error> {
    let fresh = !cluster.directory.identity().admitted;
    let join = Petition::Join {
        id: cluster.id,
        member: cluster.own.clone(),
        fresh,
    };
    match cluster.links.to(id, leader).petition(join).await {
        Ok(Ruling::Granted(_)) => Ok(Some(format!(
            "the leader, {}, must reach this node at {}",
            leader.name, cluster.own.address
        ))),
        Ok(Ruling::Refused(why) | Ruling::Unknown(why)) => Err(Error(why)),
        Ok(Ruling::NotYet(why)) => Ok(Some(why)),
        Err(status) => Ok(Some(format!(
            "cannot reach the leader, {}: {}",
            leader.name,
            latchq_proto::root_cause(&status)
        ))),
    }
}

/// If a peer does not accept, the next round starts afresh.
async fn found_cluster(cluster: &Cluster, found: &[Found]) -> Result<Option<String>, Error> {
    let founding = Founding {
        id: rand::random(),
        members: found
            .iter()
            .map(|(member, probed)| {
                (
                    probed.id,
                    Member {
                        name: member.name.clone(),
                        address: probed.address.clone(),
                    },
                )
            })
            .collect(),
        start_paused: found.iter().any(|(_, probed)| probed.start_paused),
    };
    let others = found.iter().filter(|(_, probed)| probed.id != cluster.id);
    if let Err(status) = try_join_all(others.map(|(member, _)| cluster.links.offer(member, founding.clone()))).await {
        return Ok(Some(status.message().to_owned()));
    }
    accept(cluster, &founding).map_err(Error::new)?;
    cluster.raft.initialize(founding.members).await.map_err(Error::new)?;
    tracing::info!("founded a cluster of {}", names(found));
    Ok(None)
}

pub(crate) fn accept(cluster: &Cluster, founding: &Founding) -> std::io::Result<()> {
    let (alone, founded_at) = (cluster.config.is_alone(), Some(cluster.own.address.clone()));
    cluster.directory.accept(Entered {
        id: founding.id,
        start_paused: founding.start_paused,
        alone,
        founded_at,
    })
}
