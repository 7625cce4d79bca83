//! `fixtures/vN/cluster` holds the directories of three nodes that were killed at once, under traffic, and a backup
//! from shortly before. Each directory has a log tail that its checkpoint lacks.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use latchq::Signal;
use latchq_client::api::{DeadFilter, QueueSettings, Rate};
use latchq_client::{Client, Delivery, Destination, Message, Outcome, Target};
use latchq_faults::{CRASH_FILE_VARIABLE, CrashPoint};
use latchq_machine::{JobId, MessageId};
use latchq_store::FORMAT_VERSION;
use serde_json::{Value, json};

use crate::backups::restored_from;
use crate::formats::{YEAR, copy, fixtures, keep_directory, open_checkpoint};
use crate::harness::*;
use crate::journal::Journal;

/// The checkpoints have the first stage. The second is only in the logs.
const STAGES: [&str; 2] = ["early", "late"];
const SHORT_LEASE: Duration = Duration::from_secs(2);

fn killed_cluster(version: u32) -> PathBuf {
    fixtures(version).join("cluster")
}

fn expected(version: u32) -> Value {
    serde_json::from_slice(&std::fs::read(killed_cluster(version).join("expected.json")).unwrap()).unwrap()
}

/// A queue's waiting and dead messages, by id.
async fn messages_of(cluster: &Cluster, queue: &str) -> Vec<Value> {
    let waiting = cluster.json(&format!("queue peek {queue} --limit 1000")).await;
    let dead = cluster.json(&format!("dead list {queue} --limit 1000")).await;
    let mut messages = [waiting.as_array().unwrap().clone(), dead.as_array().unwrap().clone()].concat();
    messages.sort_by_key(|message| message["id"].as_u64());
    messages
}

/// What a stage left, without what the passing of time changes.
async fn describe(cluster: &Cluster, stage: &str) -> Value {
    let mut description = json!({});
    for name in ["held", "settled", "follow-ups"] {
        let queue = format!("{stage}.{name}");
        let shown = cluster.json(&format!("queue show {queue}")).await;
        let mut messages = messages_of(cluster, &queue).await;
        for message in &mut messages {
            if message["state"] == "delayed" {
                message["state"] = "ready".into();
            }
        }
        description[name] = json!({
            "published": shown["published"],
            "done": shown["done"],
            "max_attempts": shown["settings"]["max_attempts"],
            "messages": messages,
        });
    }
    let redriven = messages_of(cluster, &format!("{stage}.redriven")).await;
    description["redriven"] = redriven.iter().map(|message| message["body"].clone()).collect();
    description["holds"] = cluster.json(&format!("latch show --queue {stage}.held")).await["holds"].take();
    description["parties"] = cluster.json(&format!("latch show {stage}.ready")).await["holds"].take();
    description
}

pub async fn assert_whole(cluster: &Cluster, version: u32) {
    let expected = expected(version);
    for stage in STAGES {
        assert_eq!(describe(cluster, stage).await, expected[stage], "{stage}");
    }

    // Its handler was running at the kill, on its second attempt.
    cluster.queue_until("running", |queue| queue.in_flight == 0).await;
    let running = &messages_of(cluster, "running").await[0];
    assert_eq!(
        (&running["body"], &running["attempts"]),
        (&json!("a long job"), &json!(1))
    );

    let flowing = cluster.queue_until("flowing", |queue| queue.in_flight == 0).await;
    let kept = messages_of(cluster, "flowing").await;
    let kept = BTreeSet::from_iter(
        kept.iter()
            .map(|message| message["body"].as_str().unwrap().parse::<u64>().unwrap()),
    );
    let confirmed = expected["confirmed_flowing"].as_u64().unwrap();
    assert!(flowing.published >= confirmed);
    assert_eq!(flowing.published, flowing.done + kept.len() as u64);
    assert!(
        (0..confirmed)
            .filter(|number| number % 3 != 0)
            .all(|number| kept.contains(&number))
    );
}

pub fn planned_from(version: u32) -> Cluster {
    let cluster = Cluster::plan(3);
    for node in &cluster.nodes {
        copy(&killed_cluster(version).join(&node.name), &node.dir);
    }
    cluster
}

#[tokio::test]
async fn every_formats_killed_cluster_opens_whole() {
    for version in 1..=FORMAT_VERSION {
        assert_whole(&planned_from(version).started().await, version).await;
    }
}

#[tokio::test]
async fn every_formats_backup_of_that_cluster_opens_whole() {
    for version in 1..=FORMAT_VERSION {
        let restored = restored_from(&killed_cluster(version).join("backup"), 3).await;
        assert_eq!(describe(&restored, "early").await, expected(version)["early"]);
    }
}

/// Dedup ids and jobs end in time, so these are looked at before any node's clock has run.
#[tokio::test]
async fn every_formats_dedup_ids_and_running_jobs_are_in_each_directory() {
    for version in 1..=FORMAT_VERSION {
        let cluster = planned_from(version);
        for node in &cluster.nodes {
            let mut state = open_checkpoint(node);
            let has = |state: &latchq_store::State, queue| state.lock().machine().queue(queue).is_ok();
            assert!(
                has(&state, "early.held") && !has(&state, "late.held"),
                "the log has no tail"
            );
            let end_of_log = state.replay(u64::MAX).await.unwrap_err();
            assert_eq!(end_of_log.kind(), ErrorKind::UnexpectedEof, "{end_of_log}");

            let replica = state.lock();
            for (nth, stage) in (1..).zip(STAGES) {
                let job = replica.machine().job(JobId(nth)).unwrap();
                assert_eq!((job.messages, job.finished), (1, false), "{stage}");
                for number in 0..30 {
                    let original = replica
                        .machine()
                        .repeated_by(&format!("{stage}.held"), &format!("id-{number}"));
                    assert_eq!(original, Ok(Some(MessageId(number + 1))), "{stage}");
                }
            }
        }
    }
}

/// Each start gets one step further before it dies, so every state that the upgrade passes through is opened again.
#[tokio::test]
async fn directories_of_format_1_that_are_killed_at_each_step_of_their_upgrade_open_whole() {
    let mut cluster = planned_from(1);
    let crash_file = cluster.path("crash");
    for node in &mut cluster.nodes {
        node.environment.push((CRASH_FILE_VARIABLE, crash_file.clone().into()));
    }
    // The log, its mark and the state move. The records of each table are a batch.
    let steps = [
        (CrashPoint::UpgradeBegun, 1),
        (CrashPoint::UpgradeMoved, 3),
        (CrashPoint::UpgradeConverted, 10),
    ];
    for (point, times) in steps {
        std::fs::write(&crash_file, format!("{point:?}")).unwrap();
        for node in &mut cluster.nodes {
            for _ in 0..times {
                node.start().unwrap();
                soon(node.exit()).await.unwrap();
            }
            assert_eq!(node.output().matches(&format!("crashing at {point:?}")).count(), times);
        }
    }

    // Then with the upgrade of the rules in the log, and in no checkpoint.
    std::fs::write(&crash_file, "").unwrap();
    cluster.start().await.unwrap();
    assert_eq!(cluster.client().status().await.unwrap().rules, 2);
    cluster.kill_all().await;
    cluster.start().await.unwrap();
    assert_whole(&cluster, 1).await;

    // And a node that gets the converted state as a snapshot, or the old entries from the log.
    cluster.nodes[2].end(Signal::SIGKILL).await.unwrap();
    std::fs::remove_dir_all(&cluster.nodes[2].dir).unwrap();
    cluster.start().await.unwrap();
    cluster.nodes[0].end(Signal::SIGKILL).await.unwrap();
    cluster.nodes.remove(0);
    assert_whole(&cluster, 1).await;
}

#[tokio::test]
async fn a_survivor_of_format_1_is_restored_whole_and_stays_in_its_format() {
    let cluster = planned_from(1);
    let survivor = &cluster.nodes[0].dir;
    let restored = restored_from(survivor, 1).await;
    assert_eq!(describe(&restored, "late").await, expected(1)["late"]);
    assert!(cluster.read("n1/identity.json").contains("\"format\": 1") && survivor.join("log").exists());
}

/// Publishes, settles and holds in every way, in queues whose names start with the stage.
async fn run_stage(cluster: &Cluster, client: &Client, stage: &str) {
    let [held, settled, follow_ups, redriven, topic, latch] =
        ["held", "settled", "follow-ups", "redriven", "events", "ready"].map(|name| format!("{stage}.{name}"));
    let settings = QueueSettings {
        max_attempts: Some(7),
        dedup_window_ms: Some(YEAR.as_millis() as u64),
        ..Default::default()
    };
    client.set_queue(&held, settings).await.unwrap();
    client.subscribe(&topic, &held).await.unwrap();
    client
        .pause([Target::queue(&held)])
        .reason("schema change")
        .await
        .unwrap();
    client.pause([Target::queue(&held)]).hold("incident").await.unwrap();
    client.pause([Target::queue(&held)]).hold("released").await.unwrap();
    client.resume([Target::queue(&held)], &["released"]).await.unwrap();
    client.create_latch(&latch, &["a", "b"], None).await.unwrap();
    client.arrive(&latch, "a").await.unwrap();

    let varied = (0..30u8).map(|number| {
        let message = Message::new(format!("{stage} {number}")).dedup_id(format!("id-{number}"));
        match number % 5 {
            0 => message.key(format!("k{}", number % 2)),
            1 => message.priority(number % 10),
            2 => message.header("trace", number.to_string()),
            3 => message.delay(YEAR),
            _ => message,
        }
    });
    publish_all(client, &held, varied).await;
    publish_all(client, &held, [vec![0xff, 0, 0xfe], Vec::new(), vec![b'x'; 40_000]]).await;
    client.publish(Destination::Topic(&topic), "event").await.unwrap();

    let next = follow_ups.clone();
    let settle = move |message: Delivery| {
        std::future::ready(match (&message.body[..], message.attempt) {
            (b"done", _) => Outcome::DONE,
            (b"continued", _) => Outcome::DONE.publish(next.as_str(), "follow-up"),
            (b"snoozed", _) => Outcome::snooze().after(YEAR),
            (b"failed twice", 1) => Outcome::retry("first error").after(Duration::ZERO),
            (b"failed twice", _) => Outcome::retry("second error").after(YEAR),
            _ => Outcome::reject("no stock"),
        })
    };
    let worker = client
        .worker()
        .handle(&settled, settle.clone())
        .handle(&redriven, settle);
    let worker = worker.start().await.unwrap();
    let bodies = ["done", "continued", "snoozed", "failed twice", "rejected"];
    publish_all(client, &settled, bodies.repeat(3)).await;
    publish_all(client, &redriven, numbers(0..5)).await;
    cluster
        .queue_until(&settled, |queue| (queue.done, queue.delayed, queue.dead) == (6, 6, 3))
        .await;
    cluster.queue_until(&redriven, |queue| queue.dead == 5).await;
    worker.stop().await.unwrap();
    let slowly = Rate {
        count: 1,
        per_ms: YEAR.as_millis() as u64,
    };
    client
        .redrive(&redriven, DeadFilter::default(), Some(slowly))
        .await
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "run it once for each new format version"]
async fn write_the_current_formats_killed_cluster() {
    let mut cluster = Cluster::plan(3).with_flags(&["--log-keep", "4MiB"]).started().await;
    let client = cluster.client().with_owner("ann");
    let to = killed_cluster(FORMAT_VERSION);
    assert!(!to.exists(), "remove it first, and only if no release has this format");
    std::fs::create_dir_all(&to).unwrap();

    run_stage(&cluster, &client, "early").await;
    let early = describe(&cluster, "early").await;
    // A backup makes its node write a checkpoint.
    for node in &cluster.nodes {
        cluster
            .run(&format!(
                "backup {} --yes --server {}",
                to.join("backup").display(),
                node.address
            ))
            .await
            .ok();
    }
    run_stage(&cluster, &client, "late").await;
    let late = describe(&cluster, "late").await;

    let journal = Journal::held();
    let hang = journal.handler();
    let fail_then_hang = move |message: Delivery| {
        let hanging = (message.attempt > 1).then(|| hang(message));
        async move {
            if let Some(hanging) = hanging {
                hanging.await;
            }
            Outcome::retry("not yet").after(Duration::ZERO)
        }
    };
    let by_number = async |message: Delivery| match str::from_utf8(&message.body).unwrap().parse::<u64>().unwrap() % 3 {
        0 => Outcome::DONE,
        1 => Outcome::retry("later").after(YEAR),
        _ => Outcome::reject("never"),
    };
    let worker = client
        .worker()
        .lease(SHORT_LEASE)
        .handle("running", fail_then_hang)
        .handle("flowing", by_number);
    let _worker = worker.start().await.unwrap();
    client.publish("running", "a long job").await.unwrap();
    journal.until(|seen| seen.running == 1).await;

    let (confirm, mut confirmed) = tokio::sync::watch::channel(0);
    let publisher = tokio::spawn(async move {
        for number in 0..900 {
            client.publish("flowing", number.to_string()).await.unwrap();
            confirm.send_replace(number + 1);
        }
    });
    confirmed.wait_for(|confirmed| *confirmed >= 60).await.unwrap();
    cluster.kill_all().await;
    publisher.abort();

    let expected = json!({ "early": early, "late": late, "confirmed_flowing": *confirmed.borrow() });
    std::fs::write(to.join("expected.json"), serde_json::to_vec_pretty(&expected).unwrap()).unwrap();
    for node in &cluster.nodes {
        keep_directory(&node.dir, &to.join(&node.name));
    }
}
