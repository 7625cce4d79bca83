//! Faults of the links between processes.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::{Evidence, Fault};
use crate::testbed::network::Host;
use crate::testbed::{PEER_PORT, Testbed};

fn links(from: &[Host], to: &[Host]) -> Vec<(Host, Host)> {
    from.iter().flat_map(|from| to.iter().map(|to| (*from, *to))).collect()
}

fn both_ways(one: &[Host], other: &[Host]) -> Vec<(Host, Host)> {
    [links(one, other), links(other, one)].concat()
}

/// Cuts these nodes off from the other nodes. Workers and clients still reach them.
pub fn cut_off(testbed: &Testbed, nodes: &[usize]) {
    let (inside, outside): (Vec<_>, Vec<_>) = testbed
        .machines
        .iter()
        .map(|it| it.host)
        .partition(|host| nodes.iter().any(|it| testbed.machines[*it].host == *host));
    testbed
        .network
        .conditions
        .send_modify(|now| now.cut.extend(both_ways(&inside, &outside)));
}

pub async fn inject(
    fault: Fault,
    testbed: &mut Testbed,
    node: usize,
    worker: usize,
    rng: &mut SmallRng,
) -> Result<Evidence> {
    let evidence = Evidence::TrafficDisturbed(testbed.network.disturbed.load(Relaxed));
    let mut hosts: Vec<_> = testbed.machines.iter().map(|machine| machine.host).collect();
    hosts.swap(0, node);
    hosts[1..].shuffle(rng);
    let (minority, majority) = hosts.split_at(rng.random_range(1..=hosts.len() / 2));
    let conditions = testbed.network.conditions.clone();
    let cut = |links: Vec<_>| conditions.send_modify(|now| now.cut.extend(links));
    match fault {
        Fault::CutOffWorker => cut(both_ways(&[testbed.workers[worker].host], &hosts)),
        Fault::Partition => cut(both_ways(minority, majority)),
        Fault::OneWayPartition if rng.random() => cut(links(minority, majority)),
        Fault::OneWayPartition => cut(links(majority, minority)),
        // One node still reaches both sides.
        Fault::PartialPartition => cut(both_ways(minority, &majority[1..])),
        Fault::FlappingLinks => {
            let mut rng = SmallRng::from_rng(rng);
            conditions.send_modify(|now| now.flapping.extend(both_ways(minority, majority)));
            testbed.network.flappers.spawn(async move {
                loop {
                    conditions.send_modify(|now| now.is_flap_down = !now.is_flap_down);
                    tokio::time::sleep(Duration::from_millis(rng.random_range(50..900))).await;
                }
            });
        }
        Fault::Delay => conditions.send_modify(|now| now.delay = Duration::from_millis(rng.random_range(5..120))),
        // The delay keeps answers on their way, so that a reset leaves outcomes in doubt.
        Fault::ResetConnections => {
            conditions.send_modify(|now| now.delay = now.delay.max(Duration::from_millis(15)));
            testbed.network.flappers.spawn(async move {
                loop {
                    tokio::time::sleep(Duration::from_millis(300)).await;
                    conditions.send_modify(|now| now.resets += 1);
                }
            });
        }
        Fault::PacketLoss => {
            testbed.network.lose_packets(PEER_PORT, rng.random_range(0.01..0.2))?;
            return Ok(Evidence::PacketsLost);
        }
        // The node lives, and can still call out.
        Fault::RefuseConnections => {
            testbed.network.refuse(hosts[0]).await;
            return Ok(Evidence::Known(testbed.cluster.nodes[node].process_id().is_some()));
        }
        other => unreachable!("{other:?} is no fault of the network"),
    }
    Ok(evidence)
}
