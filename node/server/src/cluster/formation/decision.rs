//! What a node that is not yet in its place does next, given what it has found. There is no I/O here.

use latchq_store::{Member, NodeId};

use super::survey::{Found, names};

pub(super) struct Situation {
    pub own_id: NodeId,
    /// The cluster that it has accepted, if any.
    pub own_cluster: Option<u64>,
    /// As far as it knows.
    pub cluster_size: usize,
    pub may_found: bool,
    pub all_answered: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Found,
    /// Accept a cluster that these nodes are in.
    Enter {
        cluster: u64,
        of: String,
    },
    AskLeader(NodeId, Member),
    Wait,
    /// This node is a cluster of its own, and takes no other.
    StopAtLoneNode(String),
    /// These nodes, a majority, are in another cluster than the data directory is.
    StopInWrongCluster {
        others: String,
    },
}

/// `found` includes this node.
pub(super) fn decide(situation: &Situation, found: &[Found]) -> Step {
    let formed = found.iter().filter(|found| found.probed.formed);
    let (ours, foreign): (Vec<_>, Vec<_>) = formed.partition(|found| found.probed.cluster == situation.own_cluster);

    // A node that has taken no part in Raft has nothing to lose. So it may follow a cluster that replaces the one that
    // it accepted.
    let is_empty = found
        .iter()
        .any(|found| found.probed.id == situation.own_id && !found.probed.formed);
    let is_free = situation.own_cluster.is_none() || (is_empty && ours.is_empty());

    if is_free && let Some(Found { probed, .. }) = foreign.first() {
        if probed.alone {
            return Step::StopAtLoneNode(probed.name.clone());
        }
        if let Some(cluster) = probed.cluster {
            let of = names(foreign);
            return Step::Enter { cluster, of };
        }
    }
    if !is_free && foreign.len() > situation.cluster_size / 2 {
        return Step::StopInWrongCluster { others: names(foreign) };
    }
    if ours.is_empty() && foreign.is_empty() && situation.all_answered && situation.may_found {
        return Step::Found;
    }
    // Of those that know of a leader, the one with the highest term knows best.
    let informed = ours.iter().filter(|found| found.probed.leader.is_some());
    match informed
        .max_by_key(|found| found.probed.term)
        .and_then(|found| found.probed.leader.clone())
    {
        Some((id, leader)) => Step::AskLeader(id, leader),
        None => Step::Wait,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peer::Probed;

    const OURS: u64 = 0xA;
    const OTHER: u64 = 0xB;

    #[derive(Clone, Copy, Debug)]
    enum Is {
        Down,
        Empty,
        /// It has taken a founder's offer, and no part in Raft.
        Accepted(u64),
        In(u64),
        /// In our cluster, at a term, and it knows of this leader.
        Following(u64, NodeId),
        Alone,
    }

    fn member(id: NodeId) -> Member {
        Member {
            name: format!("n{id}"),
            address: format!("n{id}:7500"),
        }
    }

    fn probe(id: NodeId, state: Is) -> Option<Found> {
        let mut probed = Probed {
            id,
            name: member(id).name,
            formed: !matches!(state, Is::Empty | Is::Accepted(_)),
            ..Probed::default()
        };
        match state {
            Is::Down => return None,
            Is::Empty => {}
            Is::Accepted(cluster) | Is::In(cluster) => probed.cluster = Some(cluster),
            Is::Following(term, leader) => {
                probed.cluster = Some(OURS);
                probed.term = term;
                probed.leader = Some((leader, member(leader)));
            }
            Is::Alone => {
                probed.cluster = Some(OTHER);
                probed.alone = true;
            }
        }
        let sought = member(id);
        Some(Found { sought, probed })
    }

    #[test]
    fn each_situation_has_its_step() {
        use Is::*;
        let enter = |cluster, of: &str| Step::Enter { cluster, of: of.into() };
        let ask = |id| Step::AskLeader(id, member(id));
        let wrong = |others: &str| Step::StopInWrongCluster { others: others.into() };
        // The node that decides, the state of n1 to n3, and the step. n1 is the first in `--peers`.
        let table = [
            (1, [Empty, Empty, Empty], Step::Found),
            (2, [Empty, Empty, Empty], Step::Wait),
            (1, [Empty, Empty, Down], Step::Wait),
            // A founder that crashed halfway starts again.
            (1, [Accepted(OURS), Accepted(OURS), Empty], Step::Found),
            // A founder that lost its disk joins, and founds nothing.
            (1, [Empty, In(OURS), In(OURS)], enter(OURS, "n2, n3")),
            (1, [Empty, Down, In(OURS)], enter(OURS, "n3")),
            (2, [In(OTHER), Accepted(OURS), In(OTHER)], enter(OTHER, "n1, n3")),
            (2, [In(OURS), Accepted(OURS), In(OTHER)], Step::Wait),
            (1, [Accepted(OURS), Following(1, 3), In(OURS)], ask(3)),
            (1, [In(OURS), Following(5, 2), Following(4, 3)], ask(2)),
            (1, [In(OURS), In(OURS), Down], Step::Wait),
            // One that has data never gives it up, and never founds again.
            (1, [In(OURS), Empty, Empty], Step::Wait),
            (1, [In(OURS), In(OTHER), Down], Step::Wait),
            (1, [In(OURS), In(OTHER), In(OTHER)], wrong("n2, n3")),
            (2, [Alone, Empty, Empty], Step::StopAtLoneNode("n1".into())),
        ];
        for (own_id, states, step) in table {
            let found: Vec<_> = (1..).zip(states).filter_map(|(id, state)| probe(id, state)).collect();
            let own = found.iter().find(|found| found.probed.id == own_id).unwrap();
            let situation = Situation {
                own_id,
                own_cluster: own.probed.cluster,
                cluster_size: states.len(),
                may_found: own_id == 1,
                all_answered: found.len() == states.len(),
            };
            assert_eq!(decide(&situation, &found), step, "n{own_id} in {states:?}");
        }
    }
}
