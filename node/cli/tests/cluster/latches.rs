//! Start latches, timers, watches and the history.

use std::time::Duration;

use latchq::Signal;
use latchq_client::api::LatchEventKind;
use latchq_client::{Delivery, Outcome, Subscription, Target};

use crate::harness::*;
use crate::journal::Journal;

#[tokio::test(flavor = "multi_thread")]
async fn blue_and_green_never_overlap_and_nothing_is_lost() {
    let cluster = Cluster::of(3).await;
    let blue = Journal::held();
    let green = Journal::instant();
    let client = cluster.client();
    let _blue = client
        .worker()
        .max(4)
        .handle(Subscription::new("orders").consumer("blue"), blue.handler())
        .start()
        .await
        .unwrap();
    let subscription = Subscription::new("orders").consumer("green").latch("green-ready");
    let _green = cluster.nodes[1]
        .client()
        .worker()
        .handle(subscription, green.handler())
        .start()
        .await
        .unwrap();
    publish_all(&client, "orders", numbers(0..1000)).await;
    blue.release(300);
    let queue = cluster.queue_until("orders", |queue| queue.done == 300).await;
    assert_eq!(
        (
            &queue.consumers[1].name[..],
            queue.consumers[1].in_flight,
            green.starts()
        ),
        ("green", 0, 0)
    );

    let held = client.pause([Target::consumer("blue")]).take().await.unwrap();
    held.drain(|_| blue.release(1)).await.unwrap();
    let by_blue = blue.starts();
    assert_eq!((blue.seen().running, green.starts()), (0, 0));
    client.open_latch(Target::latch("green-ready")).await.unwrap();
    cluster.queue_until("orders", |queue| queue.done == 1000).await;
    assert_eq!(blue.starts(), by_blue);
    assert!(
        [blue.sorted_numbers(), green.sorted_numbers()]
            .concat()
            .into_iter()
            .eq(0..1000)
    );
}

#[tokio::test]
async fn a_dead_scripts_timed_hold_expires_and_a_colleagues_hold_still_blocks() {
    let cluster = Cluster::of(3).await;
    cluster.run("publish orders m1").await.ok();
    let deploy = cluster.spawn(
        "pause orders --hold deploy --for 1s -- sh -c",
        &["echo $$ >script; exec sleep 600"],
    );
    cluster
        .client()
        .with_owner("bob")
        .pause([Target::queue("orders")])
        .hold("incident")
        .reason("bad \x1b[2Jdata")
        .await
        .unwrap();
    eventually(async || !cluster.read("script").is_empty()).await;
    deploy.signal(Signal::SIGKILL);

    cluster
        .queue_until("orders", |queue| {
            queue.blocked_by.iter().flat_map(|blocker| &blocker.hold).count() == 1
        })
        .await;
    assert!(!is_alive(&cluster.read("script")), "the script outlived its hold");
    let status = cluster.run("status").await.ok();
    assert!(
        status.contains("incident (by bob since")
            && status.contains(r"bad \u{1b}[2Jdata")
            && !status.contains("deploy"),
        "{status}"
    );
    let history = cluster.json("latch history --queue orders").await;
    assert_eq!(
        (&history[2]["kind"], &history[2]["hold"], &history[2]["by"]),
        (&"expired".into(), &"deploy".into(), &"timer".into())
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_can_hold_its_own_queue_for_a_while_across_a_failover() {
    let mut cluster = Cluster::of(3).await;
    let journal = Journal::instant();
    let client = cluster.client();
    let log = journal.handler();
    let seen = journal.clone();
    let back_off = move |message: Delivery| {
        let client = client.clone();
        let logged = log(message);
        let is_first = seen.starts() == 1;
        async move {
            logged.await;
            if !is_first {
                return Ok(Outcome::DONE);
            }
            let pause = client
                .pause([Target::queue("orders")])
                .hold("throttled")
                .lasts(Duration::from_secs(3));
            pause.take().await.map(|_| Outcome::snooze().after(Duration::ZERO))
        }
    };
    let _worker = cluster
        .client()
        .worker()
        .handle("orders", back_off)
        .start()
        .await
        .unwrap();
    let published = std::time::Instant::now();
    cluster.client().publish("orders", "m1").await.unwrap();
    cluster
        .queue_until("orders", |queue| {
            !queue.blocked_by.is_empty() && queue.ready == 1 || queue.done == 1
        })
        .await;
    cluster.kill_leader().await;
    journal.until_started(2).await;
    assert!(published.elapsed() >= Duration::from_secs(3), "it resumed early");
    assert_eq!(journal.seen().started, [("m1".to_owned(), 1), ("m1".to_owned(), 1)]);
}

#[tokio::test]
async fn a_watch_misses_no_change_across_failover() {
    let mut cluster = Cluster::of(3).await;
    let client = cluster.client();
    let ready = Target::latch("ready");
    client.create_latch("ready", &[], None).await.unwrap();
    let (latch, mut watch) = cluster.client().watch_latch(ready.clone()).await.unwrap();
    assert!(!latch.open);
    for node in 0..3 {
        client.open_latch(ready.clone()).await.unwrap();
        assert!(soon(watch.next()).await.unwrap().open);
        cluster.nodes[node].end(Signal::SIGKILL).await.unwrap();
        for _ in 0..5 {
            client.reset_latch("ready").await.unwrap();
            client.open_latch(Target::latch("other")).await.unwrap();
            client.open_latch(ready.clone()).await.unwrap();
        }
        client.reset_latch("ready").await.unwrap();
        for nth in 0..11 {
            assert_eq!(soon(watch.next()).await.unwrap().open, nth % 2 == 1);
        }
        cluster.start().await.unwrap();
    }
    client.delete_latch("ready").await.unwrap();
    assert_eq!(soon(watch.next()).await.unwrap().kind(), LatchEventKind::Deleted);
}

#[tokio::test]
async fn a_countdown_and_a_timer_open_latches_that_no_queue_uses() {
    let cluster = Cluster::of(1).await;
    cluster.run("latch create release --parties a,b").await.ok();
    let mut waiter = cluster.spawn("latch wait release", &[]);
    cluster.run("latch arrive release --party a").await.ok();
    cluster
        .run("latch arrive release --party c")
        .await
        .failed(1, "it waits for a, b");
    cluster
        .run("latch wait release --timeout 0s")
        .await
        .failed(3, "did not open");
    assert!(waiter.is_running());
    cluster.run("latch arrive release --party b").await.ok();
    assert_eq!(waiter.ended().await.ok(), "latch release is open\n");
    assert_eq!(
        cluster.json("latch reset release").await["holds"]
            .as_array()
            .unwrap()
            .len(),
        2
    );

    cluster.run("latch create warm --open-after 200ms").await.ok();
    cluster.run("latch wait warm").await.ok();
    cluster.run("latch delete warm").await.failed(2, "add --yes");
    cluster.run("latch delete warm --yes").await.ok();
    assert_eq!(cluster.json("latch list").await.as_array().unwrap().len(), 1);
    assert_eq!(cluster.json("latch history").await.as_array().unwrap().len(), 9);
    cluster
        .run("latch history relase")
        .await
        .failed(1, "did you mean release?");
}

#[tokio::test]
async fn a_cluster_that_starts_paused_runs_nothing_until_it_is_opened_and_then_stays_open() {
    let mut cluster = Cluster::plan(3).with_flags(&["--start-paused"]);
    cluster.nodes.iter_mut().for_each(|node| node.start().unwrap());
    let first_read = cluster.client().with_timeout(PATIENCE).latch(Target::cluster()).await;
    assert!(!first_read.unwrap().open, "it was seen before it was paused");
    cluster.start().await.unwrap();
    cluster.run("publish orders m1").await.ok();
    cluster
        .run("receive orders --timeout 100ms")
        .await
        .failed(3, "received 0 of 1");
    cluster.run("latch open --cluster").await.ok();
    cluster.kill_all().await;
    cluster.start().await.unwrap();
    assert_eq!(cluster.run("receive orders").await.ok(), "m1\n");
}
