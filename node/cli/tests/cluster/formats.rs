//! What users have stored must open in every later build. `fixtures/vN` holds a data directory and a backup of each
//! format version, with every kind of record in them. Once a version is released, its fixtures never change.

use std::path::{Path, PathBuf};
use std::time::Duration;

use latchq::{LocalNode, Signal};
use latchq_client::api::publish_service_client::PublishServiceClient;
use latchq_client::api::{DeadFilter, PoolOverride, PublishRequest, QueueSettings, Rate};
use latchq_client::{Delivery, Destination, Message, Outcome, Subscription, Target};
use latchq_store::{Directory, FORMAT_VERSION, GroupId, Log, State};
use serde_json::json;

use crate::api::{connect, part};
use crate::backups::restored_from;
use crate::harness::*;
use crate::journal::Journal;

pub const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn fixtures(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/v{version}"))
}

pub fn copy(from: &Path, to: &Path) {
    assert!(
        std::process::Command::new("cp")
            .arg("-R")
            .args([from, to])
            .status()
            .unwrap()
            .success()
    );
}

/// The state in a stopped node's last checkpoint.
pub fn open_checkpoint(node: &LocalNode) -> State {
    let group = Directory::open(&node.dir, &node.name).unwrap().group(GroupId::FIRST);
    State::open(&group, Log::open(&group, 1 << 20).unwrap(), 1 << 20).unwrap()
}

/// Copies a data directory to become a fixture.
pub fn keep_directory(from: &Path, to: &Path) {
    copy(from, to);
    // Snapshots are cleared at start-up, and RocksDB's own logs describe the machine that wrote them.
    let unwanted = ["(", "-name", "LOG*", "-o", "-path", "*/snapshots/*", ")", "-delete"];
    let removed = std::process::Command::new("find").arg(to).args(unwanted).status();
    assert!(removed.unwrap().success());
}

/// What no passing of time can change.
async fn assert_whole(cluster: &Cluster) {
    let bodies = async |line| {
        json!(
            cluster
                .json(line)
                .await
                .as_array()
                .unwrap()
                .iter()
                .map(|message| &message["body"])
                .collect::<Vec<_>>()
        )
    };
    assert_eq!(
        cluster.json("queue peek orders").await[1]["headers"],
        json!({ "trace": "1" })
    );
    assert_eq!(
        bodies("queue peek orders").await,
        json!(["urgent", "event", "k1", "k2"])
    );
    assert_eq!(cluster.json("dead list failed").await[0]["error"], "no stock");
    assert_eq!(cluster.json("queue show orders").await["settings"]["max_attempts"], 3);
    assert_eq!(
        cluster.json("topic list").await,
        json!([{ "name": "events", "queues": ["orders"] }])
    );
    assert_eq!(
        cluster.json("latch show --queue orders").await["holds"][0]["reason"],
        "schema change"
    );
    assert_eq!(cluster.json("latch show ready").await["holds"][0]["name"], "b");
    assert_eq!(cluster.json("latch history ready").await.as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn every_format_versions_directory_and_backup_open_whole() {
    for version in 1..=FORMAT_VERSION {
        let cluster = Cluster::plan(1);
        copy(&fixtures(version).join("data"), &cluster.path("n1"));
        {
            // Before a node's clock has run, so that the records that expire are seen too.
            let state = open_checkpoint(&cluster.nodes[0]);
            let replica = &mut *state.lock();
            let machine = replica.machine();
            let timed = machine.queue("timed").unwrap();
            let worker = machine.workers().next().unwrap();
            assert_eq!(
                (timed.delayed, timed.ready, machine.queue("busy").unwrap().in_flight),
                (1, 1, 1)
            );
            assert_eq!((&worker.name[..], worker.overrides[0].1.max), ("app", Some(7)));
            assert_eq!(
                machine
                    .job(latchq_machine::JobId(1))
                    .map(|job| (job.messages, job.finished)),
                Some((1, false))
            );
            let held = [latchq_machine::Target::queue("lost")];
            let drain = machine.drain(&held, "ann", latchq_machine::Revision::MAX);
            assert!(matches!(drain, latchq_machine::Drain::Ended(losses) if losses.len() == 1));
        }
        let cluster = cluster.started().await;
        assert_whole(&cluster).await;
        assert_eq!(cluster.run("receive only-in-the-log").await.ok(), "m1\n");
        assert_whole(&restored_from(&fixtures(version).join("backup"), 3).await).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "run it once for each new format version"]
async fn write_the_current_versions_fixtures() {
    let mut cluster = Cluster::plan(1).with_flags(&["--log-keep", "2MiB"]).started().await;
    let journal = Journal::held();
    let client = cluster.client().with_owner("ann");
    client
        .set_queue(
            "orders",
            QueueSettings {
                max_attempts: Some(3),
                ..Default::default()
            },
        )
        .await
        .unwrap();
    client.subscribe("events", "orders").await.unwrap();
    client
        .publish(Destination::Topic("events"), Message::new("event").header("trace", "1"))
        .await
        .unwrap();
    publish_all(
        &client,
        "orders",
        [
            Message::new("urgent").priority(9),
            Message::new("k1").key("k").dedup_id("once"),
            Message::new("k2").key("k"),
        ],
    )
    .await;
    client
        .pause([Target::queue("orders")])
        .reason("schema change")
        .await
        .unwrap();
    publish_all(
        &client,
        "timed",
        [Message::new("later").delay(YEAR), Message::new("brief").ttl(YEAR)],
    )
    .await;
    client.create_latch("ready", &["a", "b"], None).await.unwrap();
    client.arrive("ready", "a").await.unwrap();

    let lost = cluster.work("lost --name gone --lease 1s", "kill -9 $PPID");
    client.publish("lost", "m1").await.unwrap();
    lost.ended().await;
    assert!(client.pause([Target::queue("lost")]).lasts(YEAR).await.is_err());

    let reject = async |_: Delivery| Outcome::reject("no stock");
    let worker = client
        .worker()
        .name("app")
        .lease(Duration::from_secs(3600))
        .handle("busy", journal.handler())
        .handle("failed", reject);
    let _worker = worker
        .handle(Subscription::new("redriven").consumer("again"), reject)
        .start()
        .await
        .unwrap();
    client
        .set_pool(
            "app",
            PoolOverride {
                max: Some(7),
                ..Default::default()
            },
            false,
        )
        .await
        .unwrap();
    for queue in ["busy", "failed", "redriven", "redriven"] {
        client.publish(queue, "m").await.unwrap();
    }
    cluster.queue_until("redriven", |queue| queue.dead == 2).await;
    client
        .redrive(
            "redriven",
            DeadFilter::default(),
            Some(Rate {
                count: 1,
                per_ms: 3_600_000,
            }),
        )
        .await
        .unwrap();
    let request = PublishRequest {
        part: Some(part("unary", vec![Default::default()])),
    };
    PublishServiceClient::new(connect(&cluster, 0).await)
        .publish(request)
        .await
        .unwrap();

    let to = fixtures(FORMAT_VERSION);
    assert!(
        !to.join("data").exists(),
        "remove them first, and only if no release has this format"
    );
    std::fs::create_dir_all(&to).unwrap();
    cluster
        .run(&format!("backup {}", to.join("backup").display()))
        .await
        .ok();
    client.publish("only-in-the-log", "m1").await.unwrap();
    cluster.nodes[0].end(Signal::SIGKILL).await.unwrap();
    keep_directory(&cluster.path("n1"), &to.join("data"));
}
