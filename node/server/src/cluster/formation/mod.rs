//! A node's own side of membership: founding a cluster, joining one, and refusing to run in the wrong one.
//!
//! Only the first name in `--peers` founds, and only once every listed peer is empty and has durably accepted the
//! cluster's id. An empty node that finds a formed cluster joins it under a new id. So two clusters cannot form from
//! one list, and a node that lost its disk never votes with amnesia.
//!
//! Each round takes a `survey` of the other nodes, comes to a `decision`, and acts on it here.

mod decision;
mod restored;
mod survey;

use std::sync::Arc;
use std::time::{Duration, Instant};

use decision::{Situation, Step, decide};
use futures::future::try_join_all;
use latchq_store::{Cluster, Directory, Member, NodeId};
pub(crate) use restored::adopt_restored;
use survey::{Found, Survey, names, survey};
use tokio::time::sleep;

use super::ThisNode;
use crate::peer::{Denial, Founding, Joiner, MembershipRequest, Release};
use crate::{Config, Error};

const RETRY: Duration = Duration::from_millis(50);
const SETTLED: Duration = Duration::from_millis(500);
const LISTEN_FIRST: Duration = Duration::from_millis(1200);
const REMINDER: Duration = Duration::from_secs(5);

pub(crate) fn check_directory(config: &Config, directory: &Directory) -> Result<(), Error> {
    let was_alone = directory.identity().cluster.is_some_and(|cluster| cluster.alone);
    let wants_others = config.join.is_some() || config.peers.0.len() > 1;
    if was_alone && wants_others {
        let dir = directory.path().display();
        return Err(Error::membership(format_args!(
            "{dir} belongs to another cluster, of this node alone; use an empty --dir, \
             or move its data with `latchq restore {dir} --dir NEW`"
        )));
    }
    Ok(())
}

/// Says why the node is waiting, now and then.
struct Reminder {
    quiet_since: Instant,
}

impl Reminder {
    fn new() -> Reminder {
        Reminder {
            quiet_since: Instant::now(),
        }
    }

    fn waiting(&mut self, why: impl std::fmt::Display) {
        if self.quiet_since.elapsed() >= REMINDER {
            tracing::warn!("waiting: {why}");
            self.quiet_since = Instant::now();
        }
    }
}

/// What a round left the node waiting for.
type Waiting = Option<String>;

/// Keeps this node a voter, at its own address, or ends with the reason why it cannot be one.
pub(super) async fn run(node: Arc<ThisNode>) -> Result<(), Error> {
    if node.config.peers.0.len() == 1 && node.directory.cluster_id().is_none() {
        // Its cluster may have grown by joins, and this node been wiped. If so, the others are calling.
        sleep(LISTEN_FIRST).await;
    }
    let mut reminder = Reminder::new();
    loop {
        let metrics = node.group.metrics();
        let has_leader = node.group.leader().is_some();
        let is_committed_member = metrics.committed_membership_config.get_node(&node.id).is_some();
        if has_leader && is_committed_member {
            node.directory.note_admitted().map_err(Error::storage)?;
        }

        let membership = metrics.membership_config;
        let is_voter = membership.voter_ids().any(|id| id == node.id);
        let is_address_known = !node.links.has_this_node_moved() || membership.get_node(&node.id) == Some(&node.member);
        if has_leader && is_voter && is_address_known {
            reminder = Reminder::new();
        } else if let Some(why) = seek_place(&node).await? {
            reminder.waiting(why);
        }
        let is_settled = has_leader && is_voter && is_address_known && node.directory.identity().admitted;
        sleep(if is_settled { SETTLED } else { RETRY }).await;
    }
}

/// Takes one step toward being a voter.
async fn seek_place(node: &ThisNode) -> Result<Waiting, Error> {
    let members = node.group.members();
    let cluster_size = members.len().max(node.config.peers.0.len());
    let Survey { found, missing } = survey(node, members).await?;
    let situation = Situation {
        own_id: node.id,
        // Read after the probes: a founder has this node's acceptance before any peer is formed.
        own_cluster: node.directory.cluster_id(),
        cluster_size,
        may_found: may_found(node),
        all_answered: missing.is_empty(),
    };
    match decide(&situation, &found) {
        Step::Found => found_cluster(node, &found).await,
        Step::Enter { cluster, of } => {
            let entered = Cluster {
                id: cluster,
                start_paused: false,
                alone: false,
                founded_at: None,
            };
            node.directory.accept(entered).map_err(Error::storage)?;
            tracing::info!("joining the cluster of {of}");
            Ok(None)
        }
        Step::AskLeader(id, leader) => ask_to_join(node, id, &leader).await,
        Step::Wait if missing.is_empty() => Ok(Some("the cluster has no leader".to_owned())),
        Step::Wait => Ok(Some(missing.join("; "))),
        Step::StopAtLoneNode(name) => Err(Error::membership(format_args!(
            "{name} was started with no --peers, so it accepts no other node"
        ))),
        Step::StopInWrongCluster { others } => Err(Error::membership(format_args!(
            "{} belongs to another cluster than {others} do; check --dir",
            node.directory.path().display()
        ))),
    }
}

fn may_found(node: &ThisNode) -> bool {
    if let Some(first) = node.config.peers.0.first() {
        return first.name == node.config.name;
    }
    let has_had_peers = node.directory.identity().cluster.is_some_and(|cluster| !cluster.alone);
    node.config.is_alone() && !has_had_peers
}

async fn ask_to_join(node: &ThisNode, id: NodeId, leader: &Member) -> Result<Waiting, Error> {
    let join = MembershipRequest::Join(Joiner {
        id: node.id,
        member: node.member.clone(),
        fresh: !node.directory.identity().admitted,
        release: Release::default(),
    });
    let why = match node.group.links.to(id, leader).membership(join).await {
        Ok(Ok(_)) => format!(
            "the leader, {}, must reach this node at {}",
            leader.name, node.member.address
        ),
        Ok(Err(Denial::NotYet(why))) => why,
        Ok(Err(Denial::Refused(why) | Denial::Unknown(why))) => return Err(Error::membership(why)),
        Err(error) => format!("cannot reach the leader, {}: {error}", leader.name),
    };
    Ok(Some(why))
}

/// If a peer does not accept, the next round starts afresh.
async fn found_cluster(node: &ThisNode, found: &[Found]) -> Result<Waiting, Error> {
    let as_member = |found: &Found| {
        let name = found.sought.name.clone();
        let address = found.probed.address.clone();
        (found.probed.id, Member { name, address })
    };
    let founding = Founding {
        id: rand::random(),
        members: found.iter().map(as_member).collect(),
        start_paused: found.iter().any(|found| found.probed.start_paused),
    };
    let mut offers = Vec::new();
    for other in found.iter().filter(|found| found.probed.id != node.id) {
        offers.push(node.links.offer(&other.sought, founding.clone()));
    }
    if let Err(refusal) = try_join_all(offers).await {
        return Ok(Some(refusal.to_string()));
    }
    accept(node, &founding)?;
    node.group
        .initialize(founding.members)
        .await
        .map_err(Error::membership)?;
    tracing::info!("founded a cluster of {}", names(found));
    Ok(None)
}

/// Until Raft has started, a founder that crashed halfway may offer another cluster.
pub(super) async fn consider_offer(node: &ThisNode, founding: &Founding) -> Result<(), Error> {
    let name = &node.config.name;
    let listed = &node.config.peers.0;
    let is_listed = |member: &Member| listed.iter().any(|peer| peer.name == member.name);
    if founding.members.len() != listed.len() || !founding.members.values().all(is_listed) {
        return Err(Error::membership(format_args!("{name} was given other --peers")));
    }
    let has_started = node.group.is_initialized().await.map_err(Error::internal)?;
    if has_started || !founding.members.contains_key(&node.id) {
        return Err(Error::membership(format_args!("{name} is not empty")));
    }
    accept(node, founding)
}

fn accept(node: &ThisNode, founding: &Founding) -> Result<(), Error> {
    let cluster = Cluster {
        id: founding.id,
        start_paused: founding.start_paused,
        alone: node.config.is_alone(),
        founded_at: Some(node.member.address.clone()),
    };
    node.directory.accept(cluster).map_err(Error::storage)
}
