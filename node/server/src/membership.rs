//! The leader's side of membership: admitting, replacing and removing nodes.
//!
//! A node joins as a learner, and votes only once it has caught up. It then takes the place of any earlier holder of
//! its name in the same step. An id that has taken part and is no longer a member never becomes one again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use latchq_store::{Member, NodeId, Types};
use openraft::{ChangeMembers, RaftMetrics};
use serde::{Deserialize, Serialize};

use crate::cluster::Cluster;
use crate::leadership::{self, matched_by, silence_of};

/// How long a node must have been silent before one at another address may take its name.
const SILENCE: Duration = Duration::from_secs(30);
/// A node that is no more entries behind than this has caught up.
pub(crate) const CAUGHT_UP_ENTRIES: u64 = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Petition {
    /// `fresh` until it has seen itself in a committed membership.
    Join {
        id: NodeId,
        member: Member,
        fresh: bool,
    },
    Remove(String),
    Transfer(Option<String>),
    CanStop(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Ruling {
    /// With the leader's name.
    Granted(String),
    /// Ask again later, or another leader.
    NotYet(String),
    Unknown(String),
    Refused(String),
}

/// It runs on a task of its own, so that a caller who gives up leaves no change half made.
pub(crate) async fn rule(cluster: Arc<Cluster>, petition: Petition) -> Ruling {
    let ruling = tokio::spawn(async move {
        let office = cluster.office.lock().await;
        // A deposed leader must not tell a node that it was removed.
        cluster
            .read_index()
            .await
            .map_err(|_| Ruling::NotYet("the leader has changed".to_owned()))?;
        let leader = Leader {
            cluster: &cluster,
            metrics: cluster.metrics(),
            in_office: office.map_or(Duration::ZERO, |since| since.elapsed()),
        };
        match petition {
            Petition::Join { id, member, fresh } => leader.admit(id, member, fresh).await?,
            Petition::Remove(name) => leader.remove(&name).await?,
            Petition::CanStop(name) => leader.check_majority_without(&name, false)?,
            Petition::Transfer(name) => return leader.transfer(name).await,
        }
        Ok(cluster.config.name.clone())
    });
    ruling
        .await
        .unwrap_or_else(|error| Err(Ruling::NotYet(error.to_string())))
        .map_or_else(|ruling| ruling, Ruling::Granted)
}

/// Finishes any change that an earlier leader left halfway.
pub(crate) async fn tend(cluster: &Cluster) {
    *cluster.office.lock().await = Some(Instant::now());
    loop {
        if cluster.metrics().membership_config.get_joint_config().len() > 1 {
            let _changing = cluster.office.lock().await;
            // If it fails, the next round tries again.
            let _ = cluster
                .raft
                .change_membership(ChangeMembers::AddVoterIds(BTreeSet::new()), false)
                .await;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

struct Leader<'a> {
    cluster: &'a Cluster,
    metrics: RaftMetrics<Types>,
    in_office: Duration,
}

impl Leader<'_> {
    fn voters(&self) -> BTreeSet<NodeId> {
        self.metrics.membership_config.voter_ids().collect()
    }

    fn called(&self, name: &str) -> BTreeSet<NodeId> {
        self.metrics
            .membership_config
            .nodes()
            .filter(|(_, member)| member.name == name)
            .map(|(id, _)| *id)
            .collect()
    }

    fn known(&self, name: &str) -> Result<BTreeSet<NodeId>, Ruling> {
        let names: Vec<_> = self
            .metrics
            .membership_config
            .nodes()
            .map(|(_, member)| member.name.as_str())
            .collect();
        let unknown = || {
            Ruling::Unknown(format!(
                "there is no node {name:?}; the nodes are {}",
                Vec::from_iter(BTreeSet::from_iter(names)).join(", ")
            ))
        };
        Some(self.called(name))
            .filter(|ids| !ids.is_empty())
            .ok_or_else(unknown)
    }

    fn is_well(&self, id: NodeId) -> bool {
        let answers =
            silence_of(&self.metrics, id).is_some_and(|silence| silence < self.cluster.config.election_timeout);
        let has_caught_up = matched_by(&self.metrics, id)
            .is_some_and(|matched| Some(matched + CAUGHT_UP_ENTRIES) >= self.metrics.last_log_index);
        id == self.cluster.id || (answers && has_caught_up)
    }

    async fn change(&self, change: ChangeMembers<NodeId, Member>) -> Result<(), Ruling> {
        let changed = self.cluster.raft.change_membership(change, false).await;
        changed.map(drop).map_err(|error| Ruling::NotYet(error.to_string()))
    }

    /// Takes voters and learners out, and in the same step gives a learner the vote.
    async fn replace(&self, going: &BTreeSet<NodeId>, promoted: Option<NodeId>) -> Result<(), Ruling> {
        let voters = self.voters();
        let (learners, mut staying) = (going - &voters, &voters - going);
        staying.extend(promoted);
        let steps = vec![
            ChangeMembers::RemoveNodes(learners),
            ChangeMembers::ReplaceAllVoters(staying),
        ];
        self.change(ChangeMembers::Batch(steps)).await
    }

    async fn admit(&self, id: NodeId, member: Member, fresh: bool) -> Result<(), Ruling> {
        let (stored, voters) = (self.metrics.membership_config.get_node(&id), self.voters());
        let earlier = &self.called(&member.name) - &BTreeSet::from([id]);
        if stored.is_none() && !fresh {
            return Err(Ruling::Refused(
                "this node was removed from its cluster, or replaced; to add it again, give it an empty --dir"
                    .to_owned(),
            ));
        }
        if !voters.contains(&id)
            && let Some(holder) = earlier.iter().find(|holder| !self.may_replace(**holder, &member))
        {
            let held = self.metrics.membership_config.get_node(holder);
            let address = held.map(|held| self.cluster.links.address(Some(*holder), held));
            return Err(Ruling::NotYet(format!(
                "another node called {} is at {}, and must first be silent for {SILENCE:?}",
                member.name,
                address.unwrap_or_default()
            )));
        }
        if stored != Some(&member) && (stored.is_none() || self.cluster.links.has_moved(id)) {
            let news = if stored.is_none() {
                "a node is joining"
            } else {
                "a node has moved"
            };
            tracing::info!(node = member.name, address = member.address, "{news}");
            self.change(ChangeMembers::SetNodes(BTreeMap::from([(id, member.clone())])))
                .await?;
        }
        if voters.contains(&id) {
            return Ok(());
        }
        if !self.is_well(id) {
            return Err(Ruling::NotYet("this node is catching up".to_owned()));
        }
        self.replace(&earlier, Some(id)).await?;
        tracing::info!(node = member.name, "a node has joined");
        Ok(())
    }

    fn may_replace(&self, holder: NodeId, member: &Member) -> bool {
        let stored = self.metrics.membership_config.get_node(&holder);
        let has_its_address = stored.is_some_and(|stored| {
            stored.address == member.address || self.cluster.links.address(Some(holder), stored) == member.address
        });
        let silence = silence_of(&self.metrics, holder).unwrap_or(self.in_office);
        holder != self.cluster.id && (silence >= SILENCE || (has_its_address && !self.is_well(holder)))
    }

    /// `for_good` counts the majority among those that remain.
    fn check_majority_without(&self, name: &str, for_good: bool) -> Result<(), Ruling> {
        let (voters, going) = (self.voters(), self.known(name)?);
        let rest = &voters - &going;
        let well = rest.iter().filter(|id| self.is_well(**id)).count();
        let needed = if for_good { rest.len() } else { voters.len() } / 2 + 1;
        if well >= needed {
            return Ok(());
        }
        Err(Ruling::Refused(format!(
            "without {name} there would be no quorum: it takes {needed} voters, \
             and {well} of the others are up and caught up"
        )))
    }

    async fn remove(&self, name: &str) -> Result<(), Ruling> {
        self.check_majority_without(name, true)?;
        let going = self.called(name);
        if going.contains(&self.cluster.id) {
            self.transfer(None).await?;
            return Err(Ruling::NotYet("the leader has changed".to_owned()));
        }
        self.replace(&going, None).await?;
        tracing::info!(node = name, "a node was removed");
        Ok(())
    }

    async fn transfer(&self, name: Option<String>) -> Result<String, Ruling> {
        let others = &self.voters() - &BTreeSet::from([self.cluster.id]);
        let wanted = match &name {
            Some(name) if *name == self.cluster.config.name => return Ok(name.clone()),
            Some(name) => &self.known(name)? & &others,
            None => others,
        };
        let to = wanted
            .into_iter()
            .filter(|id| self.is_well(*id))
            .max_by_key(|id| matched_by(&self.metrics, *id));
        let to = to.ok_or_else(|| {
            Ruling::Refused(format!(
                "{} is not a voter that is up and caught up",
                name.as_deref().unwrap_or("each other node")
            ))
        })?;
        match leadership::hand_over(self.cluster, Some(to)).await {
            Some(leader) if name.is_none() || leader.id == to => Ok(leader.member.name),
            _ => Err(Ruling::NotYet("the transfer did not finish".to_owned())),
        }
    }
}
