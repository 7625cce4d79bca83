//! The leader's side of membership: admitting, replacing and removing nodes.
//!
//! A node joins as a learner, and votes only once it has caught up. It then takes the place of any earlier holder of
//! its name in the same step. An id that has taken part and is no longer a member never becomes one again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use latchq_store::{Member, NodeId, Types};
use openraft::{ChangeMembers, RaftMetrics};

use super::ThisNode;
use crate::group::{CAUGHT_UP_ENTRIES, matched_by, silence_of};
use crate::peer::{Denial, Joiner, MembershipRequest, MembershipResponse, Release};

/// How long a node must have been silent before one at another address may take its name.
const SILENCE: Duration = Duration::from_secs(30);

fn leader_has_changed() -> Denial {
    Denial::NotYet("the leader has changed".to_owned())
}

/// Has the leader answer a request, on whichever node it is.
pub(crate) async fn ask_leader(node: &Arc<ThisNode>, request: MembershipRequest) -> MembershipResponse {
    let leader = node.group.leader().ok_or_else(leader_has_changed)?;
    if leader.id == node.id {
        return answer(node.clone(), request).await;
    }
    let asked = node.group.links.to(leader.id, &leader.member).membership(request).await;
    asked.map_err(|error| Denial::NotYet(format!("cannot reach the leader, {}: {error}", leader.member.name)))?
}

/// It runs on a task of its own, so that a caller who gives up leaves no change half made.
pub(super) async fn answer(node: Arc<ThisNode>, request: MembershipRequest) -> MembershipResponse {
    let answering = tokio::spawn(async move {
        let leading_since = node.membership_lock.lock().await;
        // A deposed leader must not tell a node that it was removed.
        node.group.read_index().await.map_err(|_| leader_has_changed())?;
        let leader = Leader {
            node: &node,
            metrics: node.group.metrics(),
            leading_for: leading_since.map_or(Duration::ZERO, |since| since.elapsed()),
        };
        match request {
            MembershipRequest::Join(joiner) => leader.admit(joiner).await?,
            MembershipRequest::Remove(name) => leader.remove(&name).await?,
            MembershipRequest::CanStop(name) => leader.check_quorum_without(&name, Absence::ForNow)?,
            MembershipRequest::Transfer(name) => return leader.transfer(name).await,
        }
        Ok(node.config.name.clone())
    });
    answering.await.map_err(|error| Denial::NotYet(error.to_string()))?
}

/// Finishes any change that an earlier leader left halfway.
pub(super) async fn tend(node: &ThisNode) {
    *node.membership_lock.lock().await = Some(Instant::now());
    loop {
        if node.group.metrics().membership_config.get_joint_config().len() > 1 {
            let _changing = node.membership_lock.lock().await;
            // If it fails, the next round tries again.
            let _ = node
                .group
                .change_members(ChangeMembers::AddVoterIds(BTreeSet::new()))
                .await;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

enum Absence {
    /// It still counts toward the size of a majority.
    ForNow,
    ForGood,
}

struct Leader<'a> {
    node: &'a ThisNode,
    metrics: RaftMetrics<Types>,
    leading_for: Duration,
}

impl Leader<'_> {
    fn voters(&self) -> BTreeSet<NodeId> {
        self.metrics.membership_config.voter_ids().collect()
    }

    fn stored(&self, id: NodeId) -> Option<&Member> {
        self.metrics.membership_config.get_node(&id)
    }

    /// There are two while a node replaces an earlier one.
    fn called(&self, name: &str) -> BTreeSet<NodeId> {
        let members = self.metrics.membership_config.nodes();
        members
            .filter(|(_, member)| member.name == name)
            .map(|(id, _)| *id)
            .collect()
    }

    fn known(&self, name: &str) -> Result<BTreeSet<NodeId>, Denial> {
        let ids = self.called(name);
        if ids.is_empty() {
            let members = self.metrics.membership_config.nodes();
            let names: BTreeSet<_> = members.map(|(_, member)| member.name.as_str()).collect();
            let names = Vec::from_iter(names).join(", ");
            return Err(Denial::Unknown(format!(
                "there is no node {name:?}; the nodes are {names}"
            )));
        }
        Ok(ids)
    }

    fn is_well(&self, id: NodeId) -> bool {
        let answers = silence_of(&self.metrics, id).is_some_and(|silence| silence < self.node.config.election_timeout);
        let has_caught_up = matched_by(&self.metrics, id)
            .is_some_and(|matched| Some(matched + CAUGHT_UP_ENTRIES) >= self.metrics.last_log_index);
        id == self.node.id || (answers && has_caught_up)
    }

    async fn change(&self, change: ChangeMembers<NodeId, Member>) -> Result<(), Denial> {
        let changed = self.node.group.change_members(change).await;
        changed.map_err(|error| Denial::NotYet(error.to_string()))
    }

    /// Takes voters and learners out, and in the same step gives a learner the vote.
    async fn replace(&self, going: &BTreeSet<NodeId>, promoted: Option<NodeId>) -> Result<(), Denial> {
        let voters = self.voters();
        let going_learners = going - &voters;
        let mut staying_voters = &voters - going;
        staying_voters.extend(promoted);
        let steps = vec![
            ChangeMembers::RemoveNodes(going_learners),
            ChangeMembers::ReplaceAllVoters(staying_voters),
        ];
        self.change(ChangeMembers::Batch(steps)).await
    }

    async fn admit(&self, joiner: Joiner) -> Result<(), Denial> {
        let Joiner { id, member, .. } = &joiner;
        let stored = self.stored(*id);
        if stored.is_none() && !joiner.fresh {
            return Err(Denial::Refused(
                "this node was removed from its cluster, or replaced; to add it again, give it an empty --dir"
                    .to_owned(),
            ));
        }
        self.check_supports_rules(&joiner.release).await?;
        let is_voter = self.voters().contains(id);
        let mut earlier_holders = self.called(&member.name);
        earlier_holders.remove(id);
        if !is_voter {
            self.check_may_replace(&earlier_holders, member)?;
        }

        let news = match stored {
            None => Some("a node is joining"),
            Some(stored) if stored != member && self.node.links.has_moved(*id) => Some("a node has moved"),
            Some(_) => None,
        };
        if let Some(news) = news {
            tracing::info!(node = member.name, address = member.address, "{news}");
            self.change(ChangeMembers::SetNodes(BTreeMap::from([(*id, member.clone())])))
                .await?;
        }
        if is_voter {
            return Ok(());
        }
        if !self.is_well(*id) {
            return Err(Denial::NotYet("this node is catching up".to_owned()));
        }
        self.replace(&earlier_holders, Some(*id)).await?;
        tracing::info!(node = member.name, "a node has joined");
        Ok(())
    }

    /// A member that cannot follow the rules would stop, and the cluster would be a voter short.
    async fn check_supports_rules(&self, release: &Release) -> Result<(), Denial> {
        self.node.group.catch_up().await.map_err(|_| leader_has_changed())?;
        let in_force = self.node.group.rules();
        let advice = if in_force > release.newest_rules {
            "use a newer latchq"
        } else if in_force < release.oldest_rules {
            "upgrade a cluster one release at a time"
        } else {
            return Ok(());
        };
        Err(Denial::Refused(format!(
            "the cluster follows rules {in_force}, which latchq {} does not support; {advice}",
            release.name
        )))
    }

    fn check_may_replace(&self, holders: &BTreeSet<NodeId>, member: &Member) -> Result<(), Denial> {
        for &holder in holders {
            let Some(stored) = self.stored(holder) else { continue };
            let address = self.node.links.address(Some(holder), stored);
            let has_its_address = member.address == stored.address || member.address == address;
            let silence = silence_of(&self.metrics, holder).unwrap_or(self.leading_for);
            let is_gone = silence >= SILENCE || (has_its_address && !self.is_well(holder));
            if holder == self.node.id || !is_gone {
                return Err(Denial::NotYet(format!(
                    "another node called {} is at {address}, and must first be silent for {SILENCE:?}",
                    member.name
                )));
            }
        }
        Ok(())
    }

    fn check_quorum_without(&self, name: &str, absence: Absence) -> Result<(), Denial> {
        let voters = self.voters();
        let rest = &voters - &self.known(name)?;
        let well = rest.iter().filter(|id| self.is_well(**id)).count();
        let needed = match absence {
            Absence::ForNow => voters.len() / 2 + 1,
            Absence::ForGood => rest.len() / 2 + 1,
        };
        if well >= needed {
            return Ok(());
        }
        Err(Denial::Refused(format!(
            "without {name} there would be no quorum: it takes {needed} voters, \
             and {well} of the others are up and caught up"
        )))
    }

    async fn remove(&self, name: &str) -> Result<(), Denial> {
        self.check_quorum_without(name, Absence::ForGood)?;
        let going = self.called(name);
        if going.contains(&self.node.id) {
            self.transfer(None).await?;
            return Err(leader_has_changed());
        }
        self.replace(&going, None).await?;
        tracing::info!(node = name, "a node was removed");
        Ok(())
    }

    async fn transfer(&self, name: Option<String>) -> MembershipResponse {
        let mut wanted = self.voters();
        wanted.remove(&self.node.id);
        if let Some(name) = &name {
            if *name == self.node.config.name {
                return Ok(name.clone());
            }
            wanted = &wanted & &self.known(name)?;
        }
        let well = wanted.into_iter().filter(|id| self.is_well(*id));
        let Some(to) = well.max_by_key(|id| matched_by(&self.metrics, *id)) else {
            let who = name.as_deref().unwrap_or("each other node");
            return Err(Denial::Refused(format!(
                "{who} is not a voter that is up and caught up"
            )));
        };
        match self.node.group.hand_over(Some(to)).await {
            Some(leader) if name.is_none() || leader.id == to => Ok(leader.member.name),
            _ => Err(Denial::NotYet("the transfer did not finish".to_owned())),
        }
    }
}
