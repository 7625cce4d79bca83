//! This release beside a stand-in for the next: this code, built with made-up rules 3.

use std::path::Path;
use std::sync::Arc;

use latchq::Signal;
use latchq_client::api::{FindingKind, QueueSettings};
use latchq_client::{Client, Delivery, Error, Target, Worker};
use latchq_proto::release::RELEASE;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{assert_refuses_untouched, built, contents};
use crate::harness::*;

/// Only the next release takes this for a setting of its own.
const MADE_UP_SETTING: u32 = 333;

impl Cluster {
    /// Restarts a node with another program, as the manual says to.
    async fn roll(&mut self, index: usize, program: &Path) {
        let can_stop = format!("cluster can-stop {}", self.nodes[index].name);
        eventually(async || self.run(&can_stop).await.code == Some(0)).await;
        assert!(self.nodes[index].end(Signal::SIGTERM).await.unwrap().success());
        self.nodes[index].program = program.to_owned();
        self.start().await.unwrap();
    }

    async fn rules(&self) -> u32 {
        self.client().status().await.unwrap().rules
    }
}

/// Publishes, works, pauses and reads without end. Any call that fails ends the test.
struct Traffic {
    stop: CancellationToken,
    callers: JoinHandle<()>,
    rounds: watch::Receiver<u64>,
    handled: Arc<Mutex<Vec<u64>>>,
    worker: Worker,
}

const MESSAGES_IN_A_ROUND: u64 = 20;

impl Traffic {
    async fn start(client: Client) -> Traffic {
        let handled = Arc::new(Mutex::new(Vec::new()));
        let record = handled.clone();
        let handle = move |message: Delivery| {
            record
                .lock()
                .push(str::from_utf8(&message.body).unwrap().parse().unwrap());
            std::future::ready(())
        };
        let worker = client
            .worker()
            .name("app")
            .handle("orders", handle)
            .start()
            .await
            .unwrap();
        let (count_round, rounds) = watch::channel(0);
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let callers = tokio::spawn(async move {
            for round in (0..).take_while(|_| !stopped.is_cancelled()) {
                let first = round * MESSAGES_IN_A_ROUND;
                publish_all(&client, "orders", numbers(first..first + MESSAGES_IN_A_ROUND)).await;
                let held = client.pause([Target::queue("orders")]).await.unwrap();
                assert_eq!(client.queue("orders").await.unwrap().in_flight, 0);
                held.release().await.unwrap();
                count_round.send_replace(round + 1);
            }
        });
        Traffic {
            stop,
            callers,
            rounds,
            handled,
            worker,
        }
    }

    async fn goes_on(&mut self) {
        let wanted = *self.rounds.borrow() + 10;
        let reached = soon(self.rounds.wait_for(|rounds| *rounds >= wanted)).await;
        assert!(reached.is_ok(), "a call failed");
    }

    /// Each message was handled exactly once, since no node was killed and no lease ran out.
    async fn end(self, cluster: &Cluster) {
        self.stop.cancel();
        self.callers.await.expect("a call failed");
        let published = *self.rounds.borrow() * MESSAGES_IN_A_ROUND;
        cluster.queue_until("orders", |queue| queue.done == published).await;
        self.worker.stop().await.unwrap();
        let mut handled = self.handled.lock().clone();
        handled.sort_unstable();
        assert!(handled == Vec::from_iter(0..published));
    }
}

async fn set_made_up(client: Client) -> Result<(), Error> {
    let settings = QueueSettings {
        max_attempts: Some(MADE_UP_SETTING),
        ..Default::default()
    };
    client.set_queue("orders", settings).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "`make test` builds the stand-in for the next release, and runs it"]
async fn the_next_release_rolls_in_and_out_and_in_again_with_no_failed_call() {
    let this = Path::new(LATCHQ);
    let next = &built("next");
    let mut cluster = Cluster::plan(3).with_flags(&["--log-keep", "64KiB"]).started().await;
    let mut traffic = Traffic::start(cluster.client()).await;

    for index in [0, 1] {
        cluster.roll(index, next).await;
        traffic.goes_on().await;
    }
    for leader in [0, 2, 1] {
        cluster.lead_from(leader).await;
        traffic.goes_on().await;
    }
    // The old node stays away until it needs a snapshot, which a node of the next release has written.
    cluster.nodes[2].end(Signal::SIGTERM).await.unwrap();
    let reached = cluster.client().status().await.unwrap().nodes[0].applied;
    eventually(async || {
        cluster.client().status().await.unwrap().nodes[..2]
            .iter()
            .all(|it| it.purged > reached)
    })
    .await;
    cluster.start().await.unwrap();
    eventually(async || cluster.nodes[2].output().contains("installing a snapshot")).await;
    traffic.goes_on().await;

    assert_eq!(cluster.rules().await, 2);
    let status = cluster.run("status").await.ok();
    assert!(status.contains("made-up") && status.contains(RELEASE) && status.contains("Rules in force: 2"));
    let diagnosis = cluster.client().diagnose(None).await.unwrap();
    let releases = format!("Releases: {RELEASE} on n3; made-up on n1, n2. Rules in force: 2.");
    assert_eq!(diagnosis.releases, releases);
    assert!(
        diagnosis
            .findings
            .iter()
            .any(|it| it.kind() == FindingKind::UpgradeUnfinished)
    );
    let too_early = set_made_up(cluster.nodes[0].client()).await.unwrap_err().to_string();
    assert!(
        too_early.contains("needs rules 3, and the cluster follows rules 2"),
        "{too_early}"
    );

    for index in [1, 0] {
        cluster.roll(index, this).await;
        traffic.goes_on().await;
    }
    assert_eq!(cluster.rules().await, 2);

    for index in [2, 0, 1] {
        cluster.roll(index, next).await;
        traffic.goes_on().await;
    }
    eventually(async || cluster.rules().await == 3).await;
    set_made_up(cluster.client()).await.unwrap();
    traffic.goes_on().await;
    traffic.end(&cluster).await;

    // A read through the node shows that it has applied the upgrade.
    cluster.nodes[2].client().queue("orders").await.unwrap();
    cluster.nodes[2].end(Signal::SIGKILL).await.unwrap();
    let refusal = "follows rules 3, and this latchq supports only rules up to 2; use a newer latchq";
    assert_refuses_untouched(&mut cluster, 2, this, refusal).await;
    cluster.start().await.unwrap();
}

#[tokio::test]
#[ignore = "`make test` builds the stand-in for the next release, and runs it"]
async fn a_member_that_is_down_holds_up_the_next_release_until_it_is_removed() {
    let mut cluster = Cluster::of(3).await;
    for index in [0, 1] {
        cluster.roll(index, &built("next")).await;
    }
    cluster.nodes[2].end(Signal::SIGTERM).await.unwrap();
    let doctor = cluster.run("doctor").await.ok();
    assert!(doctor.contains("stays on rules 2 until n3 can follow"), "{doctor}");
    cluster.run("cluster remove n3 --yes").await.ok();
    eventually(async || cluster.rules().await == 3).await;

    // Neither a new node nor a restore can bring the old release back in.
    std::fs::remove_dir_all(&cluster.nodes[2].dir).unwrap();
    cluster.nodes[2].start().unwrap();
    assert_eq!(soon(cluster.nodes[2].exit()).await.unwrap().code(), Some(1));
    let refusal = format!("the cluster follows rules 3, which latchq {RELEASE} does not support");
    assert!(cluster.nodes[2].output().contains(&refusal));
    assert_eq!(cluster.members().await, "n1:voter n2:voter");

    cluster.run("backup saved").await.ok();
    cluster
        .run("restore saved --dir new")
        .await
        .failed(1, "follows rules 3");
    assert!(contents(&cluster.path("new")).is_empty());
}
