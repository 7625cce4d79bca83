//! Closed means closed, and drained means drained.

use std::time::Duration;

use futures::future::try_join_all;
use latchq::Signal;
use latchq_client::api::BlockerKind;
use latchq_client::{Client, Error, Target, Worker};

use crate::failover::Load;
use crate::harness::*;
use crate::journal::Journal;
use crate::proxy::Network;

fn orders() -> [Target; 1] {
    [Target::queue("orders")]
}

async fn worker_on_each_node(cluster: &Cluster, journal: &Journal, max: u32) -> Vec<Worker> {
    let start = |client: Client| client.worker().max(max).handle("orders", journal.handler()).start();
    try_join_all(cluster.nodes.iter().map(|node| start(node.client())))
        .await
        .unwrap()
}

#[tokio::test]
async fn running_handlers_finish_while_publishing_goes_on_and_nothing_starts_early() {
    let cluster = Cluster::of(3).await;
    let journal = Journal::held();
    let client = cluster.client();
    let _workers = worker_on_each_node(&cluster, &journal, 4).await;
    publish_all(&client, "orders", numbers(0..3)).await;
    journal.until_started(3).await;

    let held = client.pause(orders()).take().await.unwrap();
    publish_all(&client, "orders", numbers(3..1003)).await;
    let drain = held
        .drain(|drain| journal.release(drain.in_flight as usize))
        .await
        .unwrap();
    let queue = client.queue("orders").await.unwrap();
    assert_eq!(
        (
            drain.in_flight,
            journal.seen().running,
            journal.starts(),
            queue.done,
            queue.ready
        ),
        (0, 0, 3, 3, 1000)
    );

    journal.release_all();
    held.release().await.unwrap();
    cluster.queue_until("orders", |queue| queue.done == 1003).await;
    assert!(journal.sorted_numbers().into_iter().eq(0..1003));
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_starts_between_a_pauses_return_and_its_resume() {
    let cluster = Cluster::of(3).await;
    let journal = Journal::instant();
    let _workers = worker_on_each_node(&cluster, &journal, 32).await;
    let clients: Vec<_> = cluster.nodes.iter().map(|node| node.client()).collect();
    let cycle = async |nth: usize| {
        let held = clients[nth % 3].pause(orders()).await.unwrap();
        let starts = journal.starts();
        let running = journal.seen().running;
        clients[(nth + 1) % 3].publish("orders", "0").await.unwrap();
        assert_eq!(clients[(nth + 2) % 3].queue("orders").await.unwrap().in_flight, 0);
        assert_eq!((running, journal.starts()), (0, starts));
        held.release().await.unwrap();
        journal.until_started(starts + 1).await;
    };
    for nth in 0..1000 {
        cycle(nth).await;
    }

    let load = tokio::spawn({
        let client = cluster.client();
        async move {
            loop {
                publish_all(&client, "orders", numbers(0..500)).await;
            }
        }
    });
    for nth in 0..200 {
        cycle(nth).await;
    }
    load.abort();
}

#[tokio::test]
async fn neither_restarted_workers_nor_a_node_that_missed_the_pause_start_anything() {
    let mut cluster = Cluster::of(3).await;
    let journal = Journal::instant();
    publish_all(&cluster.client(), "orders", numbers(0..100)).await;
    cluster.nodes[2].end(Signal::SIGKILL).await.unwrap();
    cluster.client().pause(orders()).await.unwrap();
    cluster.nodes[2].start().unwrap();
    for _ in 0..50 {
        let workers = worker_on_each_node(&cluster, &journal, 8).await;
        try_join_all(workers.iter().map(Worker::stop)).await.unwrap();
    }
    assert_eq!(
        (journal.starts(), cluster.client().queue("orders").await.unwrap().ready),
        (0, 100)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_outlasts_the_death_of_every_node_before_and_after_a_snapshot() {
    let mut cluster = Cluster::plan(3).with_flags(&["--log-keep", "256KiB"]).started().await;
    cluster.run("publish orders m1").await.ok();
    cluster
        .spawn("pause orders --reason", &["schema change"])
        .ended()
        .await
        .ok();
    cluster.kill_all().await;
    cluster.start().await.unwrap();
    let before = cluster.json("latch show --queue orders").await;
    assert_eq!(
        (&before["holds"][0]["owner"], &before["holds"][0]["reason"]),
        (&"ann".into(), &"schema change".into())
    );

    let client = cluster.client();
    let load = Load::start(cluster.client(), "filler", 1000);
    let paused_at = client
        .status()
        .await
        .unwrap()
        .nodes
        .iter()
        .filter_map(|node| node.applied)
        .max();
    eventually(async || {
        client
            .status()
            .await
            .unwrap()
            .nodes
            .iter()
            .all(|node| node.purged > paused_at)
    })
    .await;
    load.finish().await;
    cluster.kill_all().await;
    cluster.start().await.unwrap();
    assert_eq!(cluster.json("latch show --queue orders").await, before);
    cluster
        .run("receive orders --timeout 100ms")
        .await
        .failed(3, "received 0 of 1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_waits_out_a_node_that_is_cut_off_and_the_node_follows_when_it_returns() {
    let mut cluster = Cluster::plan(3);
    let network = Network::between(&mut cluster).await;
    let cluster = cluster.started().await;
    let journal = Journal::held();
    let far = cluster.leader().await.unwrap();
    let client = cluster.nodes[(far + 1) % 3].client();
    let worker = cluster.nodes[far]
        .client()
        .worker()
        .name("far")
        .max(1)
        .lease(Duration::from_secs(2));
    let _worker = worker.handle("orders", journal.handler()).start().await.unwrap();
    publish_all(&client, "orders", ["m1", "m2"]).await;
    journal.until_started(1).await;

    network.cut_off(far);
    let held = client.pause(orders()).take().await.unwrap();
    let Err(Error::HandlersLost(drain)) = held.drain(|_| {}).await else {
        panic!("the loss was not reported")
    };
    assert_eq!(
        (&drain.losses[0].worker[..], journal.seen().running),
        ("far", 0),
        "its handler must have been stopped by now"
    );

    // Back in touch, it says that its handlers have ended, and obeys the pause.
    network.heal();
    eventually(async || held.drain(|_| {}).await.is_ok()).await;
    cluster.queue_until("orders", |queue| !queue.consumers.is_empty()).await;
    assert_eq!(journal.starts(), 1);

    journal.release_all();
    network.cut_off(far);
    held.release().await.unwrap();
    network.heal();
    cluster.queue_until("orders", |queue| queue.done == 2).await;
    assert!(journal.seen().started.iter().all(|(_, attempt)| *attempt == 1));
}

#[tokio::test]
async fn a_drain_ends_with_the_last_handler_across_a_leader_change_and_a_timeout_lists_what_runs() {
    let mut cluster = Cluster::of(3).await;
    let journal = Journal::held();
    let _worker = cluster
        .client()
        .worker()
        .name("app")
        .handle("orders", journal.handler())
        .start()
        .await
        .unwrap();
    publish_all(&cluster.client(), "orders", numbers(0..12)).await;
    journal.until_started(12).await;
    journal.release(3);
    cluster.queue_until("orders", |queue| queue.done == 3).await;

    let timed_out = cluster
        .run("pause orders --timeout 300ms")
        .await
        .failed(3, "latchq resume orders --hold ann");
    assert_eq!(
        timed_out.stderr.matches("worker app, consumer orders, message").count(),
        9
    );
    assert_eq!(
        cluster.client().queue("orders").await.unwrap().blocked_by[0].kind(),
        BlockerKind::Hold
    );

    let mut pause = cluster.spawn("pause orders --hold second", &[]);
    cluster.queue_until("orders", |queue| queue.blocked_by.len() == 2).await;
    cluster.kill_leader().await;
    for done in 4..12 {
        journal.release(1);
        cluster.queue_until("orders", |queue| queue.done == done).await;
        assert!(pause.is_running());
    }
    journal.release(1);
    assert!(pause.ended().await.ok().contains("paused and drained"));
}

#[tokio::test]
async fn a_drain_says_when_its_hold_goes_when_it_is_interrupted_and_when_a_worker_is_lost() {
    let cluster = Cluster::of(1).await;
    let worker = cluster.work("orders --name w1 --lease 1s", "exec sleep 600");
    cluster.run("publish orders m1").await.ok();
    cluster.queue_until("orders", |queue| queue.in_flight == 1).await;
    let is_held = |queue: &latchq_client::api::Queue| !queue.blocked_by.is_empty();

    cluster
        .run("pause orders --for 200ms")
        .await
        .failed(1, "expired or was released before the drain ended");

    let pause = cluster.spawn_logged("pause.log", "pause orders", &[]);
    eventually(async || {
        cluster
            .read("pause.log")
            .contains("worker w1, consumer orders, message 1 of orders, running")
    })
    .await;
    pause.signal(Signal::SIGINT);
    assert_eq!(pause.ended().await.code, Some(130));
    assert!(
        cluster
            .read("pause.log")
            .contains("The hold is kept. To release it: latchq resume orders --hold ann")
    );
    cluster.queue_until("orders", is_held).await;

    worker.signal(Signal::SIGKILL);
    cluster.run("pause orders").await.failed(4, "lost sight of worker w1");
    cluster.run("pause orders --allow-lost").await.ok();
}

#[tokio::test]
async fn a_command_under_a_pause_releases_its_own_hold_only_if_it_succeeds() {
    let cluster = Cluster::of(1).await;
    cluster.run("queue set orders").await.ok();
    let holds = async || {
        cluster.json("latch show --queue orders").await["holds"]
            .as_array()
            .unwrap()
            .clone()
    };

    let shown = cluster
        .spawn("pause orders --", &[LATCHQ, "latch", "show", "--queue", "orders"])
        .ended()
        .await
        .ok();
    assert!(
        shown.starts_with("queue orders is closed by:\n  ann-") && holds().await.is_empty(),
        "{shown}"
    );

    cluster
        .run("pause orders -- ./missing")
        .await
        .failed(1, "nothing was paused");
    cluster
        .run("pause orders --hold migration -- false")
        .await
        .failed(5, "latchq resume orders --hold migration");
    cluster.run("pause orders -- true").await.ok();
    assert_eq!(holds().await.len(), 1);
    cluster.run("resume orders").await.failed(1, "it is held by migration");
    cluster.run("resume orders --hold migration").await.ok();

    // An interrupted command may clean up, and keeps its hold.
    let script = "trap 'touch rolled-back; exit 0' TERM; touch begun; sleep 600 & wait";
    let pause = cluster.spawn("pause orders --hold cut-short -- sh -c", &[script]);
    eventually(async || cluster.path("begun").exists()).await;
    pause.signal(Signal::SIGINT);
    pause.ended().await.failed(130, "The hold is kept");
    assert!(cluster.path("rolled-back").exists());
    cluster.run("resume orders --hold cut-short").await.ok();

    // A timed hold is renewed while the command runs. If it is lost, the command and its children are stopped.
    let pause = cluster.spawn(
        "pause orders --hold timed --for 2s -- sh -c",
        &["sleep 600 & echo $! >child; wait"],
    );
    eventually(async || !cluster.read("child").is_empty()).await;
    let first_expiry = holds().await[0]["expires_unix_ms"].as_u64().unwrap();
    eventually(async || holds().await[0]["expires_unix_ms"].as_u64().unwrap() > first_expiry + 2000).await;
    cluster.run("resume orders --hold timed").await.ok();
    pause
        .ended()
        .await
        .failed(1, "hold timed on queue orders was released by ann");
    eventually(async || !is_alive(&cluster.read("child"))).await;
}

#[tokio::test]
async fn a_scoped_pause_keeps_its_hold_if_the_work_fails() {
    let cluster = Cluster::of(1).await;
    let client = cluster.client();
    client.publish("orders", "m1").await.unwrap();
    let is_open = async || client.latch(Target::queue("orders")).await.map(|latch| latch.open);
    assert!(!client.pause(orders()).run(is_open()).await.unwrap() && is_open().await.unwrap());
    assert!(
        client
            .pause(orders())
            .run(async { Err::<(), _>(anyhow::anyhow!("failed")) })
            .await
            .is_err()
    );
    assert!(!is_open().await.unwrap());
}

#[tokio::test]
async fn a_misspelt_name_pauses_nothing_and_suggests_the_right_one() {
    let cluster = Cluster::of(1).await;
    let _worker = cluster.work("orders --name web-1 --consumer billing --latch app-ready", "true");
    cluster.queue_until("orders", |queue| !queue.consumers.is_empty()).await;
    for (target, meant) in [
        ("ordres", "orders"),
        ("--consumer biling", "billing"),
        ("--worker web1", "web-1"),
        ("--latch app-redy", "app-ready"),
    ] {
        cluster
            .run(&format!("pause --cluster {target}"))
            .await
            .failed(1, &format!("did you mean {meant}?"));
    }
    assert_eq!(cluster.json("latch show --cluster").await["open"], true);
    cluster.run("pause").await.failed(2, "name a QUEUE");
    cluster
        .run("pause orders --consumer billing --worker web-1 --latch app-ready --cluster")
        .await
        .ok();
    assert_eq!(
        cluster.json("queue show orders").await["consumers"][0]["blocked_by"]
            .as_array()
            .unwrap()
            .len(),
        6
    );
}
