//! Commands and resident processes under `latchq work`.

use latchq::Signal;
use latchq_client::Message;
use serde_json::{Value, json};

use crate::harness::*;
use crate::pools::one_attempt;

/// The last error of each dead letter, by its body's first word.
async fn errors(cluster: &Cluster, queue: &str) -> Value {
    let dead = cluster.json(&format!("dead list {queue}")).await;
    let by_body = |letter: &Value| {
        (
            letter["body"].as_str().unwrap().split(' ').next().unwrap().to_owned(),
            letter["error"].clone(),
        )
    };
    Value::Object(dead.as_array().unwrap().iter().map(by_body).collect())
}

#[tokio::test]
async fn a_commands_exit_code_is_its_outcome_and_its_faults_touch_only_its_message() {
    let cluster = Cluster::of(1).await;
    let client = cluster.client();
    client.set_queue("orders", one_attempt()).await.unwrap();
    let script = r#"case $LATCHQ_KEY in
        reject) echo "no such customer" >&2; exit 65;;
        fail) exit 3;;
        snooze) [ -e snoozed ] || { touch snoozed; exit 75; };;
        crash) kill -9 $$;;
        hang) sleep 600;;
        flood) head -c 5000000 /dev/zero | tr '\0' x >&2; echo " the end" >&2; exit 1;;
        orphan) sleep 600 & echo $! >orphan;;
    esac"#;
    let _worker = cluster.work("orders --timeout 3s", script);
    let kinds = ["reject", "fail", "snooze", "crash", "hang", "flood", "orphan", "unread"];
    publish_all(
        &client,
        "orders",
        kinds.map(|kind| Message::new(kind.to_owned() + &" ".repeat(100_000)).key(kind)),
    )
    .await;
    cluster
        .queue_until("orders", |queue| queue.done == 3 && queue.dead == 5)
        .await;

    let mut errors = errors(&cluster, "orders").await;
    let flood = errors["flood"].take();
    assert!(flood.as_str().unwrap().ends_with("xxx the end") && flood.as_str().unwrap().len() <= 1024);
    let expected = json!({
        "reject": "exit status: 65\nno such customer",
        "fail": "exit status: 3",
        "crash": "signal: 9 (SIGKILL)",
        "hang": "the handler timed out after 3s",
        "flood": null,
    });
    assert_eq!(errors, expected);
    assert!(!is_alive(&cluster.read("orphan")));
}

#[tokio::test]
async fn a_messages_text_stays_data_and_credentials_stay_behind() {
    let cluster = Cluster::of(1).await;
    let hostile = "$(touch pwned); `touch pwned`\nEXTRA=1";
    cluster
        .client()
        .publish("orders", Message::new(hostile).key(hostile).header("note", hostile))
        .await
        .unwrap();
    let script = r#"cat >body; printf %s "$LATCHQ_KEY" >key; printf %s "$LATCHQ_HEADERS" >headers
        echo "$LATCHQ_QUEUE $LATCHQ_MESSAGE_ID $LATCHQ_ATTEMPT $LATCHQ_FENCE [$EXTRA$LATCHQ_TOKEN]" >variables"#;
    let _worker = cluster
        .command("work orders -- sh -c", &[script])
        .env("LATCHQ_TOKEN", "secret")
        .spawn()
        .unwrap();
    cluster.queue_until("orders", |queue| queue.done == 1).await;
    assert_eq!([cluster.read("body"), cluster.read("key")], [hostile; 2]);
    assert_eq!(cluster.read("headers"), json!({ "note": hostile }).to_string());
    assert_eq!(cluster.read("variables"), "orders 1 1 1 []\n");
    assert!(!cluster.path("pwned").exists());
}

#[tokio::test]
async fn a_resident_process_that_misbehaves_fails_one_message_and_is_replaced() {
    let cluster = Cluster::of(1).await;
    let client = cluster.client();
    client.set_queue("orders", one_attempt()).await.unwrap();
    let script = r#"while IFS= read -r line; do printf '%s\n' "$line" >>seen; echo "a stray print"; case $line in
        *crash*) echo "out of memory" >&2; exit 9;;
        *garbage*) echo "oops" >&3;;
        *hang*) sleep 600;;
        *reject*) echo '{"outcome": "reject", "error": "no stock"}' >&3;;
        *staged*) echo '{"outcome": "done", "publish": [{"queue": "next", "body": "result", "key": "k"}]}' >&3;;
        *later*) echo '{"outcome": "snooze", "delay": "1h"}' >&3;;
        *) echo '{"outcome": "done"}' >&3;;
    esac; done"#;
    let _worker = cluster.work("orders --resident --max 1 --timeout 2s", script);
    client
        .publish("orders", Message::new(vec![0xff, 0]).key("k").header("h", "v"))
        .await
        .unwrap();
    publish_all(
        &client,
        "orders",
        ["crash", "fine", "garbage", "fine", "hang", "reject", "later", "staged"],
    )
    .await;
    cluster
        .queue_until("orders", |queue| (queue.done, queue.dead, queue.delayed) == (4, 4, 1))
        .await;

    let expected = json!({
        "crash": "the process ended with exit status: 9\nout of memory",
        "garbage": "the handler's reply \"oops\" is not valid: expected value at line 1 column 1",
        "hang": "the handler timed out after 2s",
        "reject": "no stock",
    });
    assert_eq!(errors(&cluster, "orders").await, expected);
    assert_eq!(cluster.run("receive next").await.ok(), "result\n");
    let first: Value = serde_json::from_str(cluster.read("seen").lines().next().unwrap()).unwrap();
    let request = json!({
        "id": 1,
        "queue": "orders",
        "attempt": 1,
        "fence": 1,
        "key": "k",
        "headers": { "h": "v" },
        "body_base64": "/wA=",
    });
    assert_eq!(first, request);
}

#[tokio::test]
async fn a_handler_that_cannot_start_burns_no_attempt() {
    let cluster = Cluster::of(1).await;
    cluster.client().set_queue("orders", one_attempt()).await.unwrap();
    cluster.run("publish orders m1").await.ok();
    cluster
        .run("work orders -- no-such-program")
        .await
        .failed(1, "there is no such program");
    cluster.write("plain", "#!/bin/sh\n");
    cluster.run("work orders -- ./plain").await.failed(1, "not executable");
    for (script, cause) in [
        ("#!/bin/sh\r\ntrue\r\n", "Windows line endings"),
        ("#!/usr/bin/env nothing\n", "interpreter \"nothing\" is missing"),
    ] {
        std::fs::set_permissions(
            cluster.write("script", script),
            std::os::unix::fs::PermissionsExt::from_mode(0o755),
        )
        .unwrap();
        cluster.run("work orders -- ./script").await.failed(1, cause);
    }
    cluster
        .run("work orders --resident -- sh missing.sh")
        .await
        .failed(1, "must stay up");
    cluster
        .run("work orders --min 3 --max 2 -- true")
        .await
        .failed(2, "min (3) is above max (2)");

    // This one outlives the check at start-up, and dies before it reads.
    let _worker = cluster.work("orders --resident", "sleep 0.5; echo x >>deaths; exit 1");
    eventually(async || cluster.read("deaths").lines().count() >= 4).await;
    assert_eq!(cluster.client().queue("orders").await.unwrap().dead, 0);
}

#[tokio::test]
async fn handlers_and_their_children_die_with_their_worker_and_with_its_lease() {
    let cluster = Cluster::of(1).await;
    let script = "sleep 600 & echo $$ $! >>started; wait";
    let all_ended = async || cluster.read("started").split_whitespace().all(|id| !is_alive(id));
    for (nth, flags) in [(1, "a"), (2, "b --resident --min 1")] {
        cluster.run(&format!("publish {} m1", &flags[..1])).await.ok();
        let worker = cluster.work(flags, script);
        cluster.queue_until(&flags[..1], |queue| queue.in_flight == 1).await;
        eventually(async || cluster.read("started").lines().count() >= nth && !all_ended().await).await;
        worker.signal(Signal::SIGKILL);
        eventually(all_ended).await;
    }

    cluster.run("publish c m1").await.ok();
    let mut worker = cluster.work("c --lease 1s", script);
    eventually(async || !all_ended().await).await;
    cluster.nodes[0].signal(Signal::SIGSTOP).unwrap();
    eventually(all_ended).await;
    cluster.nodes[0].signal(Signal::SIGCONT).unwrap();
    eventually(async || !all_ended().await).await;
    assert!(worker.is_running());
}

#[tokio::test]
async fn sigterm_lets_handlers_finish_within_the_grace_and_gives_the_rest_back_unspent() {
    let cluster = Cluster::of(1).await;
    publish_all(&cluster.client(), "orders", ["quick", "stuck", "waiting"]).await;
    let script = "read body; echo $$ >$body; while [ $body = stuck ] || [ ! -e go ]; do sleep 0.02; done";
    let worker = cluster.work("orders --max 2 --grace 3s", script);
    eventually(async || cluster.path("quick").exists() && cluster.path("stuck").exists()).await;
    worker.signal(Signal::SIGTERM);
    eventually(async || cluster.read("work.log").contains("stopping")).await;
    cluster.write("go", "");
    worker.ended().await.ok();

    assert!(!is_alive(&cluster.read("stuck")) && !cluster.path("waiting").exists());
    let left = cluster.json("queue peek orders").await;
    let left: Vec<_> = left
        .as_array()
        .unwrap()
        .iter()
        .map(|message| json!([message["body"], message["attempts"], message["losses"]]))
        .collect();
    assert_eq!(left, [json!(["stuck", 0, 0]), json!(["waiting", 0, 0])]);
}
