//! Disks that fill up, hang or rot.

use std::path::{Path, PathBuf};

use latchq::{Noise, Signal};
use latchq_client::{Error, Target};

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn publishes_are_refused_before_a_disk_fills_and_return_by_themselves() {
    let mut cluster = Cluster::plan(3).with_flags(&["--log-keep", "8MiB", "--disk-reserve", "100MiB"]);
    cluster.give_small_disk(2);
    let mut cluster = cluster.started().await;
    let client = cluster.client().with_timeout(PATIENCE);
    let noise = Noise::new(64 << 10);
    client.publish("small", "m1").await.unwrap();
    let filling = latchq::publish_windowed(&client, 2, (0..).map(|nth| ("big".into(), noise.message(nth)))).await;
    assert!(
        matches!(&filling, Err(Error::Full(cause)) if cause.contains("n3 is down to its disk reserve")),
        "{filling:?}"
    );
    assert!(cluster.run("status").await.ok().contains("Publishes are refused: n3"));
    let advice = cluster.run("doctor --strict").await.failed(1, "needs attention").stdout;
    assert!(
        advice.starts_with("critical: The disk of node n3") && advice.contains("queue show big"),
        "{advice}"
    );

    assert_eq!(cluster.run("receive small").await.ok(), "m1\n");
    client.pause([Target::queue("big")]).await.unwrap();
    cluster.run("queue purge big --yes").await.ok();
    eventually(async || client.publish("small", "m2").await.is_ok()).await;
    assert!(cluster.nodes[2].end(Signal::SIGTERM).await.unwrap().success());
}

/// Makes `fdatasync` hang while the file `$STUCK` exists.
const HANGING_DISK: &str = r#"
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
int fdatasync(int file) {
    while (access(getenv("STUCK"), F_OK) == 0) usleep(10000);
    return syscall(SYS_fdatasync, file);
}"#;

#[tokio::test]
async fn a_leader_whose_disk_hangs_hands_the_leadership_on() {
    let mut cluster = Cluster::plan(3);
    let source = cluster.write("hang.c", HANGING_DISK);
    let library = cluster.path("hang.so");
    let stuck = cluster.path("stuck");
    assert!(
        std::process::Command::new("cc")
            .args(["-shared", "-fPIC", &source, "-o"])
            .arg(&library)
            .status()
            .unwrap()
            .success()
    );
    cluster.wrap(
        0,
        &format!(
            r#"STUCK={} LD_PRELOAD={} exec "$@""#,
            stuck.display(),
            library.display()
        ),
    );
    let cluster = cluster.started().await;
    eventually(async || cluster.client().transfer_leader(Some("n1")).await.is_ok()).await;

    cluster.write("stuck", "");
    let client = cluster.nodes[1].client();
    eventually(async || {
        client.publish("orders", "m").await.is_ok()
            && client
                .status()
                .await
                .unwrap()
                .leader
                .is_some_and(|leader| leader != "n1")
    })
    .await;
    assert!(cluster.nodes[0].output().contains("handing the leadership on"));
    assert_eq!(cluster.nodes[0].client().status().await.unwrap().nodes.len(), 3);
    std::fs::remove_file(stuck).unwrap();
    cluster.nodes[0]
        .client()
        .with_timeout(PATIENCE)
        .publish("orders", "after")
        .await
        .unwrap();
}

fn largest_file(dir: &Path, extension: &str) -> PathBuf {
    let files = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    files
        .filter(|path| path.extension().is_some_and(|its| its == extension))
        .max_by_key(|path| path.metadata().unwrap().len())
        .unwrap()
}

#[tokio::test]
async fn a_node_with_a_damaged_file_stops_and_heals_from_an_empty_directory() {
    let mut cluster = Cluster::of(3).await;
    let bodies = || (0..500).map(|nth| format!("{nth:1000}"));
    publish_all(&cluster.client(), "orders", bodies()).await;
    for (folder, extension) in [("groups/1/state/1", "sst"), ("groups/1/log", "wal")] {
        cluster
            .run(&format!("backup saved --yes --server {}", cluster.nodes[2].address))
            .await
            .ok();
        cluster.nodes[2].end(Signal::SIGTERM).await.unwrap();
        let file = largest_file(&cluster.nodes[2].dir.join(folder), extension);
        let mut bytes = std::fs::read(&file).unwrap();
        // The log is mostly padding.
        bytes[if extension == "wal" { 20 } else { 200_000 }] ^= 1;
        std::fs::write(&file, bytes).unwrap();

        cluster.nodes[2].start().unwrap();
        // A damaged body is found when it is read.
        let reader = cluster.spawn(
            &format!("queue peek orders --limit 500 --server {}", cluster.nodes[2].address),
            &[],
        );
        assert_eq!(soon(cluster.nodes[2].exit()).await.unwrap().code(), Some(1));
        drop(reader);
        assert!(
            cluster.nodes[2]
                .output()
                .lines()
                .last()
                .unwrap()
                .contains(if extension == "wal" {
                    ".wal is damaged"
                } else {
                    "state/1 is damaged"
                })
        );
        std::fs::remove_dir_all(&cluster.nodes[2].dir).unwrap();
        cluster.start().await.unwrap();
    }
    let received = cluster
        .run(&format!(
            "receive orders --count 500 --server {}",
            cluster.nodes[2].address
        ))
        .await
        .ok();
    assert!(received.lines().eq(bodies().collect::<Vec<_>>()));
}

#[tokio::test]
async fn a_node_that_has_lost_its_whole_log_does_not_start() {
    let mut cluster = Cluster::of(3).await;
    eventually(async || cluster.read("n2/identity.json").contains("\"admitted\": true")).await;
    cluster.nodes[1].end(Signal::SIGKILL).await.unwrap();
    std::fs::remove_dir_all(cluster.path("n2/groups/1/log"))
        .and_then(|()| std::fs::remove_file(cluster.path("n2/groups/1/log.mark")))
        .unwrap();
    cluster.nodes[1].start().unwrap();
    assert_eq!(soon(cluster.nodes[1].exit()).await.unwrap().code(), Some(1));
    assert!(cluster.nodes[1].output().contains("log is damaged"));
}
