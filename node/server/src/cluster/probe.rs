//! Asking a node how it is, and saying so of this one.

use latchq_store::{Member, NodeId};
use tokio::time::timeout;

use super::{ThisNode, clock, disk};
use crate::peer::{PeerError, Probed, Release};

impl ThisNode {
    /// Probes a member, which may be this node. Without an id, any node at its address may answer.
    pub async fn try_probe(&self, id: Option<NodeId>, member: &Member) -> Result<Probed, PeerError> {
        let is_this_node = match id {
            Some(id) => id == self.id,
            None => member.name == self.config.name,
        };
        if is_this_node {
            Ok(self.describe().await)
        } else {
            self.links.probe(id, member).await
        }
    }

    /// `None` unless this very member answers.
    pub(super) async fn probe(&self, id: NodeId, member: &Member) -> Option<Probed> {
        let probed = self.try_probe(Some(id), member).await.ok()?;
        (probed.id == id).then_some(probed)
    }

    pub(super) async fn describe(&self) -> Probed {
        let metrics = self.group.metrics();
        // The metrics are blank for a moment after a start.
        let formed = metrics.current_term > 0 || !self.is_known_to_be_empty().await;
        let cluster = self.directory.identity().cluster;
        let leader = self.group.leader().map(|mut leader| {
            leader.member.address = self.links.address(Some(leader.id), &leader.member);
            (leader.id, leader.member)
        });
        Probed {
            name: self.config.name.clone(),
            id: self.id,
            release: Release::default(),
            cluster: cluster.as_ref().map(|cluster| cluster.id),
            formed,
            alone: cluster.is_some_and(|cluster| cluster.alone),
            address: self.member.address.clone(),
            leader,
            room: disk::room(self),
            start_paused: self.config.start_paused,
            wall_time: clock::wall_time(),
            term: metrics.current_term,
            applied: metrics.last_applied.map(|id| id.index),
            purged: metrics.purged.map(|id| id.index),
            lags: self.group.lags(&metrics),
            certificate_expires: self.certificate_expires(),
            #[cfg(feature = "made-up-rules")]
            made_up: Some(true),
        }
    }

    async fn is_known_to_be_empty(&self) -> bool {
        let initialized = timeout(self.config.election_timeout, self.group.is_initialized()).await;
        matches!(initialized, Ok(Ok(false)))
    }
}
