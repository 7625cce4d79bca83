//! Asks every node how it is.

use futures::future::join_all;
use latchq_proto::v1::{GetStatusResponse, Node, Role};

use crate::cluster::Cluster;
use crate::peer;

/// It waits out a failover. Without a quorum, what this node can see is still worth telling.
pub(super) async fn status(cluster: &Cluster) -> GetStatusResponse {
    let leader = cluster
        .catch_up()
        .await
        .ok()
        .and_then(|()| cluster.leader.borrow().clone());
    let membership = cluster.metrics().membership_config;
    let mut members: Vec<_> = membership.nodes().map(|(id, member)| (Some(*id), member)).collect();
    if members.is_empty() {
        members.extend(cluster.config.peers.0.iter().map(|member| (None, member)));
    }
    members.sort_by_key(|(_, member)| &member.name);

    let (leader_id, voters): (_, Vec<_>) = (
        leader.as_ref().map(|leader| leader.id),
        membership.voter_ids().collect(),
    );
    let probes: Vec<_> = members
        .iter()
        .map(|(id, member)| peer::try_probe(cluster, *id, member))
        .collect();
    let probes = join_all(probes).await;
    let lags = probes
        .iter()
        .flatten()
        .find(|probed| Some(probed.id) == leader_id)
        .map(|probed| probed.lags.clone());
    let nodes = members.into_iter().zip(probes).map(|((id, member), probed)| {
        let known = Node {
            name: member.name.clone(),
            address: cluster.links.address(id, member),
            role: Role::Unreachable.into(),
            lag: id.and_then(|id| lags.as_ref()?.get(&id).copied()),
            ..Default::default()
        };
        let Some(probed) = probed.ok().filter(|probed| id.is_none_or(|id| id == probed.id)) else {
            return known;
        };
        let role = match probed.id {
            id if Some(id) == leader_id => Role::Leader,
            id if voters.contains(&id) => Role::Follower,
            _ => Role::Learner,
        };
        Node {
            role: role.into(),
            applied: probed.applied,
            purged: probed.purged,
            term: probed.term,
            free_bytes: Some(probed.room.free_bytes),
            reserve_bytes: Some(probed.room.reserve_bytes),
            certificate_expires_unix_ms: probed.certificate_expires.map(|at| at.0),
            ..known
        }
    });
    let disk_low = cluster.state.lock().machine().disk_low().map(str::to_owned);
    GetStatusResponse {
        leader: leader.map(|leader| leader.member.name),
        nodes: nodes.collect(),
        disk_low,
    }
}
