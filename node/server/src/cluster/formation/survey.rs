//! Looking for every node that this one has heard of.

use std::collections::BTreeMap;

use futures::future::join_all;
use latchq_store::{Member, NodeId};

use crate::Error;
use crate::cluster::ThisNode;
use crate::peer::{PeerError, Probed};

pub(super) struct Survey {
    /// Each node once, this one included.
    pub found: Vec<Found>,
    /// Why each of the others was not found.
    pub missing: Vec<String>,
}

pub(super) struct Found {
    /// Who was looked for, and where.
    pub sought: Member,
    pub probed: Probed,
}

pub(super) fn names<'a>(found: impl IntoIterator<Item = &'a Found>) -> String {
    let names: Vec<_> = found.into_iter().map(|found| found.probed.name.as_str()).collect();
    names.join(", ")
}

struct Sought {
    /// If it is a member.
    id: Option<NodeId>,
    /// Its name is empty if only its address is known.
    member: Member,
}

/// Of two with one name, the member outranks the one in `--peers`.
fn heard_of(node: &ThisNode, members: BTreeMap<NodeId, Member>) -> Vec<Sought> {
    let config = &node.config;
    let mut by_name_or_address = BTreeMap::new();
    let inviting_peer = node.links.inviting_peer().filter(|_| !config.is_alone());
    for address in config.join.iter().cloned().chain(inviting_peer) {
        let member = Member {
            name: String::new(),
            address: address.clone(),
        };
        by_name_or_address.insert(address, Sought { id: None, member });
    }
    for member in config.peers.0.iter().chain([&node.member]).cloned() {
        by_name_or_address.insert(member.name.clone(), Sought { id: None, member });
    }
    for (id, member) in members {
        by_name_or_address.insert(member.name.clone(), Sought { id: Some(id), member });
    }
    by_name_or_address.into_values().collect()
}

/// It fails if this node has no cluster yet, and `--peers` has a node's name wrong.
pub(super) async fn survey(node: &ThisNode, members: BTreeMap<NodeId, Member>) -> Result<Survey, Error> {
    let all_sought = heard_of(node, members);
    let mut probes = Vec::new();
    for sought in &all_sought {
        probes.push(node.try_probe(sought.id, &sought.member));
    }
    let answers = join_all(probes).await;

    let mut survey = Survey {
        found: Vec::new(),
        missing: Vec::new(),
    };
    for (sought, answer) in all_sought.into_iter().zip(answers) {
        if sought.member.name.is_empty() {
            survey.add_unnamed(node, sought, answer);
        } else {
            survey.add_named(node, sought, answer)?;
        }
    }
    survey.found.sort_by_key(|found| found.probed.name.clone());
    survey.found.dedup_by_key(|found| found.probed.id);
    Ok(survey)
}

impl Survey {
    /// The address to join, or that of a cluster that is looking for this node.
    fn add_unnamed(&mut self, node: &ThisNode, sought: Sought, answer: Result<Probed, PeerError>) {
        let address = &sought.member.address;
        match answer {
            Ok(probed) if probed.formed => self.found.push(Found {
                sought: sought.member,
                probed,
            }),
            // Only the one in `--join` is worth waiting for.
            _ if node.config.join.as_ref() != Some(address) => {}
            // A founder that has yet to finish, or a node that was wiped.
            Ok(_) => self.missing.push(format!("the node at {address} is in no cluster")),
            Err(PeerError::Mismatch(mismatch)) => self.missing.push(mismatch),
            Err(error) => self
                .missing
                .push(format!("cannot reach the node at {address}: {error}")),
        }
    }

    fn add_named(&mut self, node: &ThisNode, sought: Sought, answer: Result<Probed, PeerError>) -> Result<(), Error> {
        let name = &sought.member.name;
        match answer {
            Ok(probed) if probed.name == *name => self.found.push(Found {
                sought: sought.member,
                probed,
            }),
            Ok(other) if node.directory.cluster_id().is_none() => {
                return Err(Error::config(format_args!(
                    "--peers says that {name} is at {}, but the node there is {}",
                    sought.member.address, other.name
                )));
            }
            Ok(other) => self
                .missing
                .push(format!("{name} is not at its address, where {} is", other.name)),
            Err(PeerError::Mismatch(mismatch)) => self.missing.push(mismatch),
            Err(error) => {
                let address = node.links.address(sought.id, &sought.member);
                self.missing.push(format!("cannot reach {name} at {address}: {error}"));
            }
        }
        Ok(())
    }
}
