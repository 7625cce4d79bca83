//! This node among the others: who it is, how it reaches them, and what it does with them besides Raft.

pub(crate) mod clock;
pub(crate) mod disk;
pub(crate) mod formation;
pub(crate) mod membership;
pub(crate) mod peer_service;
mod probe;
pub(crate) mod telemetry;
mod upgrade;

use std::sync::Arc;
use std::time::Instant;

use latchq_machine::Time;
use latchq_store::{Directory, Member, NodeId};
use telemetry::Telemetry;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::group::{Clock, Group, Host};
use crate::net::credentials::loaded::Credentials;
use crate::peer::Links;
use crate::{Config, Error};

/// What a node has one of, however many groups it runs. Today it runs one.
pub(crate) struct ThisNode {
    pub config: Config,
    pub id: NodeId,
    /// As others should reach it.
    pub member: Member,
    pub directory: Arc<Directory>,
    pub credentials: Option<Arc<Credentials>>,
    pub links: Arc<Links>,
    pub clock: Arc<Clock>,
    pub group: Arc<Group>,
    pub telemetry: Telemetry,
    /// Held by the leader while it changes the members or the rules. It guards when it became the leader.
    pub membership_lock: tokio::sync::Mutex<Option<Instant>>,
    pub stopping: CancellationToken,
}

impl ThisNode {
    pub fn certificate_expires(&self) -> Option<Time> {
        let credentials = self.credentials.as_ref()?;
        Some(credentials.tls.borrow().expires)
    }

    /// Starts what runs for as long as the node does. Each task ends only with the reason why it cannot go on.
    pub fn start_duties(self: &Arc<Self>, duties: &mut JoinSet<Result<(), Error>>) {
        duties.spawn(clock::keep_agreeing(self.clone()));
        duties.spawn(formation::run(self.clone()));
        duties.spawn(telemetry::follow_peers(self.clone()));
        if let Some(credentials) = &self.credentials {
            duties.spawn(credentials.clone().keep_current());
        }
        let node = self.clone();
        duties.spawn(async move {
            let leaders_duties = || async {
                tokio::join!(
                    disk::guard_reserve(&node),
                    membership::tend(&node),
                    upgrade::when_all_support_it(&node)
                );
            };
            node.group.while_leading(leaders_duties).await;
            Ok(())
        });
    }
}

impl Host for ThisNode {
    async fn agree_on_time(&self) {
        clock::agree_with_a_majority(self).await;
    }

    fn starts_paused(&self) -> bool {
        self.directory
            .identity()
            .cluster
            .is_some_and(|cluster| cluster.start_paused)
    }

    fn is_disk_low(&self) -> bool {
        disk::is_low(disk::room(self))
    }
}
