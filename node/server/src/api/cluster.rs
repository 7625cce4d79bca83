use futures::future::join_all;
use latchq_machine::{self as machine, Action};
use latchq_proto::v1::cluster_service_server::ClusterService;
use latchq_proto::v1::*;
use openraft::async_runtime::WatchReceiver;
use tonic::{Request, Response};

use super::status::invalid;
use super::{Answer, Api, parse, render};
use crate::peer;

#[tonic::async_trait]
impl ClusterService for Api {
    async fn get_status(&self, _: Request<GetStatusRequest>) -> Answer<GetStatusResponse> {
        let cluster = &self.0;
        // It waits out a failover. Without a quorum, what this node can see is still worth telling.
        let leader = cluster.catch_up().await.ok().and_then(|()| cluster.leader.borrow().clone());
        let membership = cluster.raft.metrics().borrow_watched().membership_config.clone();
        let mut members: Vec<_> = membership.nodes().map(|(id, member)| (Some(*id), member)).collect();
        if members.is_empty() {
            members.extend(cluster.config.peers.0.iter().map(|member| (None, member)));
        }
        members.sort_by_key(|(_, member)| &member.name);

        let (leader_id, voters): (_, Vec<_>) =
            (leader.as_ref().map(|leader| leader.id), membership.voter_ids().collect());
        let mut nodes = Vec::new();
        let probes = join_all(members.iter().map(|(_, member)| peer::probe(cluster, member)).collect::<Vec<_>>()).await;
        for ((id, member), probed) in members.into_iter().zip(probes) {
            let probed = probed.filter(|probed| id.is_none_or(|id| id == probed.id));
            let role = match &probed {
                None => Role::Unreachable,
                Some(probed) if Some(probed.id) == leader_id => Role::Leader,
                Some(probed) if voters.contains(&probed.id) => Role::Follower,
                Some(_) => Role::Learner,
            };
            let (applied, purged, term) =
                probed.map_or((None, None, 0), |probed| (probed.applied, probed.purged, probed.term));
            nodes.push(Node {
                name: member.name.clone(),
                role: role.into(),
                address: cluster.links.address(member).to_owned(),
                applied,
                purged,
                term,
            });
        }
        Ok(Response::new(GetStatusResponse { leader: leader.map(|leader| leader.member.name), nodes }))
    }

    async fn list_pools(&self, _: Request<ListPoolsRequest>) -> Answer<ListPoolsResponse> {
        let mut pools: Vec<_> = self.0.read(|machine| Ok(machine.workers().map(render::pool).collect())).await?;
        pools.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Response::new(ListPoolsResponse { pools }))
    }

    async fn set_pool(&self, request: Request<SetPoolRequest>) -> Answer<SetPoolResponse> {
        let SetPoolRequest { request_id, worker, change, reset } = request.into_inner();
        let PoolOverride { consumer, min, max, idle_timeout_ms } = change.unwrap_or_default();
        let action = Action::SetPool {
            worker: parse::name("worker", worker).map_err(invalid)?,
            consumer: (!consumer.is_empty()).then(|| parse::name("consumer", consumer)).transpose().map_err(invalid)?,
            reset,
            change: machine::PoolOverride {
                min,
                max,
                idle_timeout: parse::duration("idle timeout", idle_timeout_ms).map_err(invalid)?,
            },
        };
        self.0.act(request_id, action).await?;
        Ok(Response::new(SetPoolResponse {}))
    }
}
