//! Backups, restores, and rebuilding from one survivor.

use std::os::unix::fs::PermissionsExt;

use latchq::Signal;

use crate::failover::{Load, assert_each_handled_once};
use crate::harness::*;
use crate::journal::Journal;

/// A new cluster whose last node has the restored directory.
pub async fn restored_from(source: &std::path::Path, nodes: u16) -> Cluster {
    let cluster = Cluster::plan(nodes);
    cluster
        .run(&format!("restore {} --dir n{nodes}", source.display()))
        .await
        .ok();
    cluster.started().await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_taken_under_load_restores_into_a_cluster_of_any_size() {
    let old = Cluster::of(3).await;
    let running = Journal::held();
    let _worker = old
        .client()
        .worker()
        .max(5)
        .handle("orders", running.handler())
        .start()
        .await
        .unwrap();
    let load = Load::start(old.client(), "orders", 100);
    let confirmed = old
        .queue_until("orders", |queue| queue.published > 5000 && queue.in_flight == 5)
        .await
        .published;
    old.run(&format!("backup saved --server {}", old.nodes[1].address))
        .await
        .ok();
    load.finish().await;
    assert_eq!(
        old.path("saved").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    old.run("backup saved").await.failed(2, "add --yes");

    for nodes in [1, 5] {
        let new = restored_from(&old.path("saved"), nodes).await;
        let journal = Journal::instant();
        let log = journal.handler();
        let fence = std::sync::Arc::new(std::sync::atomic::AtomicU64::new(u64::MAX));
        let lowest = fence.clone();
        let handler = move |message: latchq_client::Delivery| {
            lowest.fetch_min(message.fence, std::sync::atomic::Ordering::Relaxed);
            log(message)
        };
        let _worker = new.nodes[0]
            .client()
            .worker()
            .handle("orders", handler)
            .start()
            .await
            .unwrap();
        let queue = new.client().queue("orders").await.unwrap();
        assert!(
            queue.ready >= confirmed && queue.in_flight == 0 && queue.consumers[0].workers.len() == 1,
            "{queue:?}"
        );
        new.run("resume --cluster --hold restored").await.ok();
        assert_each_handled_once(&new, &journal, queue.ready).await;
        assert!(fence.load(std::sync::atomic::Ordering::Relaxed) > 1 << 32);
    }
}

#[tokio::test]
async fn a_damaged_backup_restores_nothing_and_a_restore_overwrites_nothing() {
    let cluster = Cluster::of(1).await;
    publish_all(&cluster.client(), "orders", numbers(0..1000)).await;
    cluster.run("backup saved").await.ok();
    let whole = std::fs::read(cluster.path("saved")).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for (bytes, saying) in [
        (&flipped[..], "fails its checksum"),
        (&whole[..whole.len() - 9], "cut short"),
        (b"", "not a latchq backup"),
    ] {
        cluster.write("bad", bytes);
        cluster.run("restore bad --dir new").await.failed(1, saying);
        assert_eq!(std::fs::read_dir(cluster.path("new")).unwrap().count(), 0);
    }
    cluster.run("restore saved --dir n1").await.failed(1, "is not empty");
    cluster
        .run("restore n1 --dir new")
        .await
        .failed(1, "in use by another latchq process");

    // Nor does it start a second cluster beside one that is running.
    cluster.run("restore saved --dir new").await.ok();
    let line = format!(
        "node --name n2 --dir new --listen 127.0.0.1:0 --peer-listen 127.0.0.1:0 --peers {},n2=127.0.0.1:1",
        cluster.nodes[0].peers[1]
    );
    cluster.run(&line).await.failed(1, "n1 belongs to a cluster");
}

#[tokio::test]
async fn a_cluster_is_rebuilt_from_one_survivor() {
    let mut old = Cluster::of(3).await;
    old.nodes[2].end(Signal::SIGKILL).await.unwrap();
    // With two nodes up, every confirmed message is in both logs, though the last may not be known to be committed.
    publish_all(&old.client(), "orders", numbers(0..1000)).await;
    let survivor = 1 - old.leader().await.unwrap();
    old.client().publish("orders", "1000").await.unwrap();
    for index in [survivor, 1 - survivor] {
        old.nodes[index].end(Signal::SIGKILL).await.unwrap();
    }

    let new = restored_from(&old.nodes[survivor].dir, 3).await;
    let journal = Journal::instant();
    new.run("resume --cluster --hold restored").await.ok();
    let _worker = new
        .client()
        .worker()
        .handle("orders", journal.handler())
        .start()
        .await
        .unwrap();
    assert_each_handled_once(&new, &journal, 1001).await;
}

#[tokio::test]
async fn empty_nodes_that_were_waiting_on_the_dead_cluster_join_the_one_that_is_rebuilt() {
    let mut cluster = Cluster::of(3).await;
    eventually(async || cluster.client().transfer_leader(Some("n1")).await.is_ok()).await;
    cluster.client().publish("orders", "m1").await.unwrap();
    cluster.nodes[0].client().queue("orders").await.unwrap();
    for node in &mut cluster.nodes[1..] {
        node.end(Signal::SIGKILL).await.unwrap();
        std::fs::remove_dir_all(&node.dir).unwrap();
    }
    for node in &mut cluster.nodes[1..] {
        node.start().unwrap();
        eventually(async || node.output().contains("joining the cluster")).await;
    }
    cluster.nodes[0].end(Signal::SIGTERM).await.unwrap();
    cluster.run("restore n1 --dir rebuilt").await.ok();
    cluster.nodes[0].dir = cluster.path("rebuilt");
    cluster.start().await.unwrap();
    assert_eq!(cluster.nodes[2].client().queue("orders").await.unwrap().ready, 1);
}
