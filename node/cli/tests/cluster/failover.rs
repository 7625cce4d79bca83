//! Nothing confirmed is lost, and nothing is enqueued twice, whichever nodes die.

use std::time::Duration;

use latchq::Signal;
use latchq_client::{Client, Error, Target};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::harness::*;
use crate::journal::Journal;

/// Publishes numbers, with several batches always on their way, until it is stopped.
pub struct Load(CancellationToken, JoinHandle<u64>);

impl Load {
    pub fn start(client: Client, queue: &'static str, padding: usize) -> Load {
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let publishing = tokio::spawn(async move {
            let client = client.with_timeout(PATIENCE);
            let mut unconfirmed = std::collections::VecDeque::new();
            let mut next = 0;
            while !stopped.is_cancelled() || !unconfirmed.is_empty() {
                if stopped.is_cancelled() || unconfirmed.len() == 300 {
                    let (number, confirmation): (u64, latchq_client::Confirmation) = unconfirmed.pop_front().unwrap();
                    assert_eq!(
                        confirmation.await.unwrap().id,
                        number + 1,
                        "a message was repeated or reordered"
                    );
                } else {
                    unconfirmed.push_back((next, client.send(queue, format!("{next:padding$}")).await.unwrap()));
                    next += 1;
                }
            }
            next
        });
        Load(stop, publishing)
    }

    /// Returns how many were published, all of them confirmed.
    pub async fn finish(self) -> u64 {
        self.0.cancel();
        soon(self.1).await.unwrap()
    }
}

pub async fn assert_each_handled_once(cluster: &Cluster, journal: &Journal, count: u64) {
    assert_eq!(
        cluster
            .queue_until("orders", |queue| queue.done >= count)
            .await
            .published,
        count
    );
    assert!(journal.sorted_numbers().into_iter().eq(0..count));
}

#[tokio::test(flavor = "multi_thread")]
async fn leaders_that_are_killed_frozen_or_stopped_under_load_lose_and_repeat_nothing() {
    let mut cluster = Cluster::of(3).await;
    let journal = Journal::instant();
    let _worker = cluster
        .client()
        .worker()
        .lease(PATIENCE)
        .handle("orders", journal.handler())
        .start()
        .await
        .unwrap();
    let load = Load::start(cluster.client(), "orders", 0);
    for signal in [
        Signal::SIGKILL,
        Signal::SIGKILL,
        Signal::SIGSTOP,
        Signal::SIGTERM,
        Signal::SIGKILL,
    ] {
        journal.until_started(journal.starts() + 2000).await;
        let leader = cluster.leader().await.unwrap();
        cluster.nodes[leader].signal(signal).unwrap();
        journal.until_started(journal.starts() + 10_000).await;
        match signal {
            Signal::SIGSTOP => cluster.nodes[leader].signal(Signal::SIGCONT).unwrap(),
            _ => assert_eq!(
                cluster.nodes[leader].exit().await.unwrap().success(),
                signal == Signal::SIGTERM
            ),
        }
        cluster.start().await.unwrap();
    }
    assert_each_handled_once(&cluster, &journal, load.finish().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn killing_every_node_under_load_loses_and_repeats_nothing() {
    let mut cluster = Cluster::plan(3).with_flags(&["--log-keep", "256KiB"]).started().await;
    let journal = Journal::instant();
    let load = Load::start(cluster.client(), "orders", 100);
    for round in 1..=3 {
        cluster
            .queue_until("orders", |queue| queue.published >= round * 6000)
            .await;
        cluster.kill_all().await;
        cluster.start().await.unwrap();
    }
    let published = load.finish().await;
    let _worker = cluster
        .client()
        .worker()
        .handle("orders", journal.handler())
        .start()
        .await
        .unwrap();
    assert_each_handled_once(&cluster, &journal, published).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_catches_up_by_snapshot_under_load() {
    let mut cluster = Cluster::plan(3).with_flags(&["--log-keep", "256KiB"]).started().await;
    let journal = Journal::instant();
    let behind = (cluster.leader().await.unwrap() + 1) % 3;
    let load = Load::start(cluster.client(), "orders", 100);
    cluster.nodes[behind].end(Signal::SIGKILL).await.unwrap();
    let client = cluster.client();
    let reached = client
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
            .all(|node| node.applied.is_none() || node.purged > reached)
    })
    .await;

    cluster.start().await.unwrap();
    assert!(cluster.nodes[behind].output().contains("installing a snapshot"));
    let published = load.finish().await;
    // It now serves every body from its own copy, and is needed for a quorum.
    cluster.nodes[(behind + 1) % 3].end(Signal::SIGKILL).await.unwrap();
    let _worker = cluster.nodes[behind]
        .client()
        .worker()
        .handle("orders", journal.handler())
        .start()
        .await
        .unwrap();
    assert_each_handled_once(&cluster, &journal, published).await;
}

#[tokio::test]
async fn sigterm_hands_the_leadership_on_without_an_election_timeout() {
    let mut cluster = Cluster::plan(3)
        .with_flags(&["--election-timeout", "60s"])
        .started()
        .await;
    cluster.client().publish("orders", "before").await.unwrap();
    let leader = cluster.leader().await.unwrap();
    assert!(cluster.nodes[leader].end(Signal::SIGTERM).await.unwrap().success());
    assert_eq!(cluster.client().publish("orders", "after").await.unwrap().id, 2);
}

#[tokio::test]
async fn without_a_quorum_calls_fail_and_say_so_and_the_client_recovers() {
    let mut cluster = Cluster::of(3).await;
    let survivor = cluster.leader().await.unwrap();
    let client = cluster.nodes[survivor].client().with_timeout(Duration::from_secs(4));
    client.publish("orders", "first").await.unwrap();
    for other in [1, 2] {
        cluster.nodes[(survivor + other) % 3]
            .end(Signal::SIGKILL)
            .await
            .unwrap();
    }
    let (published, paused, read, status) = tokio::join!(
        client.publish("orders", "in doubt"),
        client.pause([Target::cluster()]).hold("in-doubt").into_future(),
        client.queue("orders"),
        cluster.run("status"),
    );
    assert!(
        matches!(&published, Err(Error::OutcomeUnknown(cause)) if cause.contains("no quorum")),
        "{published:?}"
    );
    assert!(matches!(paused, Err(Error::Unavailable(cause)) if cause.contains("no quorum")));
    assert!(matches!(read, Err(Error::Unavailable(cause)) if cause.contains("no quorum")));
    assert_eq!(status.failed(1, "no quorum").stdout.matches("unreachable").count(), 2);

    cluster.start().await.unwrap();
    assert!(client.publish("orders", "last").await.unwrap().id <= 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_main_job_runs_from_the_command_line() {
    const LINES: u64 = 3000;
    let mut cluster = Cluster::of(3).await;
    cluster.write("lines", numbers(0..LINES).collect::<Vec<_>>().join("\n"));
    assert_eq!(cluster.json("publish orders --lines lines").await["published"], LINES);
    let addresses = |first: usize| {
        (0..3)
            .map(|nth| cluster.nodes[(first + nth) % 3].address.to_string())
            .collect::<Vec<_>>()
            .join(",")
    };
    let _workers = [0, 1, 2].map(|node| {
        cluster.work(
            &format!("orders --max 2 --server {}", addresses(node)),
            "read n; echo $n >>handled",
        )
    });
    cluster
        .queue_until("orders", |queue| {
            queue.done > 100 && queue.consumers[0].workers.len() == 3
        })
        .await;

    cluster
        .run(&format!("pause orders --server {}", cluster.nodes[2].address))
        .await
        .ok();
    let at_pause = cluster.read("handled");
    cluster.kill_leader().await;
    let queue = cluster.json("queue show orders").await;
    assert_eq!(
        (&queue["in_flight"], &queue["blocked_by"][0]["hold"]["name"]),
        (&0.into(), &"ann".into())
    );
    assert_eq!(cluster.read("handled"), at_pause);

    cluster.run("resume orders").await.ok();
    cluster.queue_until("orders", |queue| queue.done == LINES).await;
    let mut handled: Vec<u64> = cluster
        .read("handled")
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    handled.sort_unstable();
    assert!(handled.into_iter().eq(0..LINES));
}
