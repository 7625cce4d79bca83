//! Nodes that join, leave, move and lose their disks.

use latchq::Signal;
use latchq_client::Target;

use crate::failover::{Load, assert_each_handled_once};
use crate::harness::*;
use crate::journal::Journal;

const THREE: &str = "n1:voter n2:voter n3:voter";

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_grows_from_three_nodes_to_five_and_back_under_load() {
    let mut cluster = Cluster::plan(5).secured().with_flags(&["--log-keep", "256KiB"]);
    let journal = Journal::instant();
    let mut newcomers = cluster.nodes.split_off(3);
    let three = cluster.nodes[0].peers[1]
        .split(',')
        .take(3)
        .collect::<Vec<_>>()
        .join(",");
    cluster.nodes.iter_mut().for_each(|node| node.peers[1] = three.clone());
    newcomers
        .iter_mut()
        .for_each(|node| node.peers = ["--join".into(), cluster.nodes[1].peer_address.to_string()]);
    cluster.start().await.unwrap();
    let _worker = cluster
        .client()
        .worker()
        .lease(PATIENCE)
        .handle("orders", journal.handler())
        .start()
        .await
        .unwrap();
    let load = Load::start(cluster.client(), "orders", 100);
    journal.until_started(10_000).await;

    cluster.nodes.append(&mut newcomers);
    cluster.start().await.unwrap();
    assert_eq!(cluster.members().await, format!("{THREE} n4:voter n5:voter"));
    assert_eq!(cluster.run("cluster transfer-leader n5").await.ok(), "n5 leads\n");
    cluster
        .run("cluster remove n6 --yes")
        .await
        .failed(1, "the nodes are n1, n2, n3, n4, n5");
    for (index, name) in [(4, "n5"), (0, "n1")] {
        cluster.run(&format!("cluster remove {name} --yes")).await.ok();
        for _ in 0..2 {
            assert_eq!(soon(cluster.nodes[index].exit()).await.unwrap().code(), Some(1));
            assert!(
                cluster.nodes[index]
                    .output()
                    .lines()
                    .last()
                    .unwrap()
                    .contains("this node was removed")
            );
            cluster.nodes[index].start().unwrap();
        }
    }
    assert_eq!(cluster.members().await, "n2:voter n3:voter n4:voter");
    assert_each_handled_once(&cluster, &journal, load.finish().await).await;
}

#[tokio::test]
async fn a_node_that_the_quorum_needs_can_neither_stop_nor_be_removed() {
    let mut cluster = Cluster::of(3).await;
    eventually(async || cluster.run("cluster can-stop n1").await.code == Some(0)).await;
    cluster.nodes[2].end(Signal::SIGKILL).await.unwrap();
    eventually(async || {
        cluster
            .run("cluster can-stop n1")
            .await
            .stderr
            .contains("there would be no quorum")
    })
    .await;
    cluster
        .run("cluster remove n2 --yes")
        .await
        .failed(1, "there would be no quorum");
    cluster
        .run("cluster transfer-leader n3")
        .await
        .failed(1, "not a voter that is up");
    cluster.run("cluster can-stop n3").await.ok();
    cluster.run("cluster remove n3 --yes").await.ok();
    assert_eq!(cluster.members().await, "n1:voter n2:voter");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_under_load_fails_no_call() {
    let mut cluster = Cluster::of(3).await;
    let journal = Journal::instant();
    let _worker = cluster
        .client()
        .worker()
        .handle("orders", journal.handler())
        .start()
        .await
        .unwrap();
    let load = Load::start(cluster.client(), "orders", 0);
    let operator = cluster.client();
    let operate = async {
        loop {
            operator
                .pause([Target::queue("orders")])
                .await
                .unwrap()
                .release()
                .await
                .unwrap();
            operator.queue("orders").await.unwrap();
            operator.publish("other", "m").await.unwrap();
        }
    };
    let roll = async {
        for index in [0, 1, 2, 0, 1, 2] {
            let name = cluster.nodes[index].name.clone();
            let address = cluster.nodes[index].address;
            eventually(async || cluster.run(&format!("cluster can-stop {name}")).await.code == Some(0)).await;
            assert!(cluster.nodes[index].end(Signal::SIGTERM).await.unwrap().success());
            cluster.nodes[index].start().unwrap();
            eventually(async || cluster.run(&format!("cluster ready --server {address}")).await.code == Some(0)).await;
        }
    };
    tokio::select! {
        () = roll => {}
        () = operate => {}
    }
    if !cluster.client().latch(Target::queue("orders")).await.unwrap().open {
        cluster.client().resume([Target::queue("orders")], &[]).await.unwrap();
    }
    assert_each_handled_once(&cluster, &journal, load.finish().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn behind_a_pause_memory_stays_bounded_and_a_restarted_and_a_wiped_node_catch_up() {
    const BACKLOG_BYTES: usize = 500 << 20;
    const BODY_BYTES: usize = 64 << 10;
    let mut cluster = Cluster::plan(3).with_flags(&["--log-keep", "8MiB"]).started().await;
    let client = cluster.client().with_timeout(PATIENCE);
    client.publish("orders", "first").await.unwrap();
    client.pause([Target::queue("orders")]).await.unwrap();
    let noise = latchq::Noise::new(BODY_BYTES);
    let count = (BACKLOG_BYTES / BODY_BYTES) as u64;
    latchq::publish_windowed(&client, 64, (0..count).map(|nth| ("orders".into(), noise.message(nth))))
        .await
        .unwrap();

    cluster.nodes[1].end(Signal::SIGKILL).await.unwrap();
    cluster.start().await.unwrap();
    // The founder, of all nodes, must not found again.
    cluster.nodes[0].end(Signal::SIGKILL).await.unwrap();
    std::fs::remove_dir_all(&cluster.nodes[0].dir).unwrap();
    cluster.nodes[0].start().unwrap();
    eventually(async || client.publish("other", "served meanwhile").await.is_ok() && cluster.members().await == THREE)
        .await;
    for node in &cluster.nodes {
        let peak = node.peak_memory_bytes().unwrap();
        assert!(
            peak < BACKLOG_BYTES as u64 * 3 / 4,
            "{} used {} MiB",
            node.name,
            peak >> 20
        );
    }

    cluster.nodes[2].end(Signal::SIGKILL).await.unwrap();
    client.resume([Target::queue("orders")], &[]).await.unwrap();
    let _worker = cluster.nodes[0]
        .client()
        .worker()
        .lease(PATIENCE)
        .handle("orders", async |_| ())
        .start()
        .await
        .unwrap();
    cluster.queue_until("orders", |queue| queue.done == count + 1).await;
}

/// Changes only its own command line.
fn move_elsewhere(node: &mut latchq::LocalNode) {
    let new = Cluster::plan(1).nodes[0].peer_address;
    node.peers[1] = node.peers[1].replace(&node.peer_address.to_string(), &new.to_string());
    node.peer_address = new;
}

#[tokio::test]
async fn nodes_come_back_on_new_addresses_even_when_the_quorum_needs_them() {
    let mut cluster = Cluster::plan(3).secured().started().await;
    cluster.client().publish("orders", "m1").await.unwrap();
    cluster.kill_all().await;
    move_elsewhere(&mut cluster.nodes[2]);
    [0, 2]
        .into_iter()
        .for_each(|index| cluster.nodes[index].start().unwrap());
    eventually(async || cluster.members().await == "n1:voter n2:unreachable n3:voter").await;
    cluster.start().await.unwrap();
    eventually(async || {
        cluster
            .nodes
            .iter()
            .any(|node| node.output().contains("a node has moved"))
    })
    .await;
    cluster.client().publish("orders", "m2").await.unwrap();
    cluster.nodes[1].client().queue("orders").await.unwrap();

    // Now each of the two that are up has the other's old address in its --peers.
    cluster.kill_all().await;
    move_elsewhere(&mut cluster.nodes[1]);
    [1, 2]
        .into_iter()
        .for_each(|index| cluster.nodes[index].start().unwrap());
    eventually(async || cluster.members().await == "n1:unreachable n2:voter n3:voter").await;
    assert_eq!(cluster.run("receive orders --count 2").await.ok(), "m1\nm2\n");
}

#[tokio::test]
async fn a_leader_that_has_moved_stores_its_own_new_address() {
    let mut cluster = Cluster::plan(3);
    // The only voter is sure to lead.
    cluster.nodes.truncate(1);
    cluster.nodes[0].peers[1] = format!("n1={}", cluster.nodes[0].peer_address);
    cluster.start().await.unwrap();
    cluster.client().publish("orders", "m1").await.unwrap();
    cluster.kill_all().await;
    move_elsewhere(&mut cluster.nodes[0]);
    cluster.start().await.unwrap();
    eventually(async || cluster.nodes[0].output().contains("a node has moved")).await;
    assert_eq!(cluster.run("receive orders").await.ok(), "m1\n");
}

#[tokio::test]
async fn a_wiped_founder_whose_peers_list_only_itself_rejoins_the_cluster_that_grew_from_it() {
    let mut cluster = Cluster::plan(3);
    let founder = cluster.nodes[0].peer_address;
    cluster.nodes[0].peers[1] = format!("n1={founder}");
    cluster.nodes[1..]
        .iter_mut()
        .for_each(|node| node.peers = ["--join".into(), founder.to_string()]);
    cluster.start().await.unwrap();
    cluster.client().publish("orders", "m1").await.unwrap();
    cluster.nodes[0].end(Signal::SIGKILL).await.unwrap();
    std::fs::remove_dir_all(&cluster.nodes[0].dir).unwrap();
    cluster.start().await.unwrap();
    assert_eq!(cluster.nodes[0].client().queue("orders").await.unwrap().ready, 1);
}

#[tokio::test]
async fn a_node_elsewhere_takes_a_name_only_once_its_holder_has_been_silent() {
    let mut cluster = Cluster::of(3).await;
    let mut elsewhere = Cluster::plan(3);
    let mut usurper = elsewhere.nodes.remove(2);
    usurper.peers = ["--join".into(), cluster.nodes[0].peer_address.to_string()];
    usurper.start().unwrap();
    eventually(async || usurper.output().contains("another node called n3 is at")).await;
    assert_eq!(cluster.members().await, THREE);

    cluster.nodes[2].end(Signal::SIGKILL).await.unwrap();
    eventually(async || cluster.members().await == THREE && usurper.client().is_ready().await.unwrap()).await;
    cluster.nodes[2].start().unwrap();
    assert_eq!(soon(cluster.nodes[2].exit()).await.unwrap().code(), Some(1));
}
