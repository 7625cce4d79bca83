//! Asks every node how it is.

use futures::future::join_all;
use latchq_proto::v1::{GetStatusResponse, Node, Role};
use latchq_store::{Member, NodeId};

use crate::cluster::ThisNode;
use crate::peer::{PeerError, Probed};

/// It waits out a failover. Without a quorum, what this node can see is still worth telling.
pub(crate) async fn status(this: &ThisNode) -> GetStatusResponse {
    let has_quorum = this.group.catch_up().await.is_ok();
    let leader = this.group.leader().filter(|_| has_quorum);
    let leader_id = leader.as_ref().map(|leader| leader.id);
    let voters = this.group.voters();
    let members = members_by_name(this);

    let mut probes = Vec::new();
    for (id, member) in &members {
        probes.push(this.try_probe(*id, member));
    }
    let answers = join_all(probes).await;
    let leaders_answer = answers.iter().flatten().find(|probed| Some(probed.id) == leader_id);
    let lags = leaders_answer.map(|probed| probed.lags.clone()).unwrap_or_default();

    let mut nodes = Vec::new();
    for ((id, member), answer) in members.into_iter().zip(answers) {
        let mut node = Node {
            address: this.links.address(id, &member),
            name: member.name,
            role: Role::Unreachable.into(),
            lag: id.and_then(|id| lags.get(&id).copied()),
            ..Default::default()
        };
        match answer {
            Ok(probed) if id.is_none_or(|id| id == probed.id) => {
                node.set_role(match probed.id {
                    id if Some(id) == leader_id => Role::Leader,
                    id if voters.contains_key(&id) => Role::Follower,
                    _ => Role::Learner,
                });
                fill_in(&mut node, probed);
            }
            Err(PeerError::Mismatch(mismatch)) => node.mismatch = Some(mismatch),
            Ok(_) | Err(_) => {}
        }
        nodes.push(node);
    }
    this.group.view(|machine| GetStatusResponse {
        leader: leader.map(|leader| leader.member.name),
        nodes,
        disk_low: machine.disk_low().map(str::to_owned),
        // An empty replica is at the first rules, which says nothing of the cluster.
        rules: if machine.is_founded() { machine.rules().0 } else { 0 },
    })
}

/// Before the cluster has formed, those in `--peers`, which have no id yet.
fn members_by_name(this: &ThisNode) -> Vec<(Option<NodeId>, Member)> {
    let stored = this.group.members().into_iter();
    let mut members: Vec<_> = stored.map(|(id, member)| (Some(id), member)).collect();
    if members.is_empty() {
        members.extend(this.config.peers.0.iter().map(|member| (None, member.clone())));
    }
    members.sort_by(|(_, a), (_, b)| a.name.cmp(&b.name));
    members
}

fn fill_in(node: &mut Node, probed: Probed) {
    node.release = Some(probed.release.name);
    node.newest_rules = Some(probed.release.newest_rules.0);
    node.applied = probed.applied;
    node.purged = probed.purged;
    node.term = probed.term;
    node.free_bytes = Some(probed.room.free_bytes);
    node.reserve_bytes = Some(probed.room.reserve_bytes);
    node.certificate_expires_unix_ms = probed.certificate_expires.map(|at| at.0);
}
