//! The calls to one member of a group.

use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use latchq_store::{GroupId, Member, NodeId};
use tonic::Request;
use tonic::transport::Channel;

use super::links::{Traffic, within};
use super::peer_client::PeerClient;
use super::*;

/// A change of membership may take several commits, so it gets this many times as long as another call.
const MEMBERSHIP_TIMEOUTS: u32 = 8;

/// A node's links, as one of its groups uses them.
#[derive(Clone)]
pub(crate) struct GroupLinks {
    pub links: Arc<Links>,
    pub group: GroupId,
}

impl GroupLinks {
    pub fn to(&self, id: NodeId, member: &Member) -> Link {
        Link {
            links: self.links.clone(),
            group: self.group,
            id,
            member: member.clone(),
        }
    }
}

pub(crate) struct Link {
    pub(super) links: Arc<Links>,
    group: GroupId,
    pub(super) id: NodeId,
    pub(super) member: Member,
}

impl Link {
    pub(super) fn client(&self, traffic: Traffic) -> Result<PeerClient<Channel>, PeerError> {
        let address = self.links.address(Some(self.id), &self.member);
        self.links.client(address, traffic)
    }

    pub(super) fn request<T>(&self, message: T) -> Request<T> {
        let cluster = self.links.setup.directory.cluster_id().unwrap_or(0);
        let addressee = addressee(cluster, self.id, self.group).parse().expect("it is ASCII");
        let mut request = release::request(message);
        request.metadata_mut().insert(ADDRESSEE, addressee);
        request
    }

    pub async fn membership(&self, request: MembershipRequest) -> Result<MembershipResponse, PeerError> {
        let mut client = self.client(Traffic::Control)?;
        let longest = MEMBERSHIP_TIMEOUTS * self.links.setup.call_timeout;
        let response = within(longest, client.membership(self.request(request))).await??;
        Ok(response.into_inner())
    }

    pub async fn read_index(&self) -> Result<u64, PeerError> {
        let mut client = self.client(Traffic::Control)?;
        let read = self.links.in_time(client.read_index(self.request(Nothing {}))).await?;
        Ok(read.index)
    }

    pub async fn check_leader(&self) -> Result<LeaderCheck, PeerError> {
        let mut client = self.client(Traffic::Control)?;
        self.links.in_time(client.check_leader(self.request(Nothing {}))).await
    }

    pub async fn forward<S: Stream<Item = Forwarded> + Send + 'static>(
        &self,
        urgency: Urgency,
        commands: S,
    ) -> Result<impl Stream<Item = Result<Committed, PeerError>> + use<S>, PeerError> {
        let mut client = self.client(match urgency {
            Urgency::Urgent => Traffic::Control,
            Urgency::Bulk => Traffic::Publishes,
        })?;
        let answers = self.links.in_time(client.forward(self.request(commands))).await?;
        Ok(answers.err_into())
    }

    pub async fn watch_pools(&self) -> Result<impl Stream<Item = Result<PoolReading, PeerError>> + use<>, PeerError> {
        let mut client = self.client(Traffic::Background)?;
        let readings = self.links.in_time(client.watch_pools(self.request(Nothing {}))).await?;
        Ok(readings.err_into())
    }
}
