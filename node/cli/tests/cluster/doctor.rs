//! Each condition is caused, found, and where a command mends it, mended by the doctor's own command.

use std::time::Duration;

use latchq::Signal;
use latchq_client::api::{Finding, FindingKind as Kind, Severity};
use latchq_client::{Client, Delivery, Outcome, Subscription};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::*;

async fn findings(cluster: &Cluster, kind: Kind) -> Vec<Finding> {
    let report = cluster
        .client()
        .diagnose(Some(Duration::from_millis(200)))
        .await
        .unwrap();
    report
        .findings
        .into_iter()
        .filter(|finding| finding.kind() == kind)
        .collect()
}

async fn found(cluster: &Cluster, kind: Kind) -> Finding {
    let mut first = None;
    eventually(async || {
        first = findings(cluster, kind).await.into_iter().next();
        first.is_some()
    })
    .await;
    let finding = first.unwrap();
    assert!(
        !finding.evidence.is_empty() && !finding.commands.is_empty(),
        "{finding:#?}"
    );
    finding
}

async fn gone(cluster: &Cluster, kind: Kind) {
    eventually(async || findings(cluster, kind).await.is_empty()).await;
}

async fn follow(cluster: &Cluster, finding: &Finding) {
    for command in &finding.commands {
        cluster.run(command.strip_prefix("latchq ").unwrap()).await.ok();
    }
}

/// Publishes at a steady rate until it is dropped.
fn arrivals(client: Client, per_second: u32) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut beat = tokio::time::interval(Duration::from_secs(1) / per_second);
        loop {
            beat.tick().await;
            drop(client.send("orders", "order").await.unwrap());
        }
    }))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_healthy_cluster_gets_no_advice() {
    let cluster = Cluster::of(3).await;
    let _worker = cluster.work("orders", "true");
    publish_all(&cluster.client(), "orders", numbers(0..200)).await;
    cluster.queue_until("orders", |queue| queue.done == 200).await;
    cluster.run("pause orders").await.ok();
    let releases = format!(
        "Releases: {} on n1, n2, n3. Rules in force: 2.",
        env!("CARGO_PKG_VERSION")
    );
    assert_eq!(
        cluster.run("doctor --strict").await.ok(),
        format!("Nothing is wrong, and nothing needs tuning.\n{releases}\n")
    );
    assert_eq!(
        cluster.json("doctor").await,
        serde_json::json!({ "findings": [], "omitted": 0, "releases": releases })
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn following_the_sizing_advice_clears_the_backlog() {
    let cluster = Cluster::of(1).await;
    let _workers = ["w1", "w2"].map(|name| cluster.work(&format!("orders --name {name} --max 1"), "sleep 0.5"));
    let _arrivals = arrivals(cluster.client(), 20);
    let finding = found(&cluster, Kind::BacklogGrows).await;
    let backlog = cluster.client().queue("orders").await.unwrap().ready;
    assert!(backlog > 20 && finding.commands.len() == 2, "{backlog} {finding:#?}");
    // Ten keep up, and no more than 2.25 times that are ever called for. A busy machine stretches the handlers.
    let each: u32 = finding.commands[0]
        .strip_prefix("latchq pool set w1 --max ")
        .unwrap()
        .parse()
        .unwrap();
    assert!((5..=32).contains(&each), "{finding:#?}");

    follow(&cluster, &finding).await;
    cluster.queue_until("orders", |queue| queue.ready == 0).await;
    gone(&cluster, Kind::BacklogGrows).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pool_that_is_full_of_snoozes_gets_no_larger() {
    let cluster = Cluster::of(1).await;
    let _worker = cluster.work("orders --max 16", "sleep 0.5; exit 75");
    let _arrivals = arrivals(cluster.client(), 8);
    assert_eq!(
        found(&cluster, Kind::BacklogGrows).await.commands[0],
        "latchq queue peek orders"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_that_needs_more_cpu_gets_no_larger_pool() {
    let cluster = Cluster::of(1).await;
    let cores = std::thread::available_parallelism().unwrap().get();
    let _worker = cluster.work(
        &format!("orders --max {}", 2 * cores),
        "i=0; while [ $i -lt 300000 ]; do i=$((i + 1)); done",
    );
    let _arrivals = arrivals(cluster.client(), 1000);
    let finding = found(&cluster, Kind::CpuBound).await;
    assert!(
        finding.evidence.iter().any(|line| line.contains("cores")),
        "{finding:#?}"
    );
    assert_eq!(finding.commands, ["latchq work orders -- COMMAND"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn instances_that_keep_timing_out_get_a_longer_timeout() {
    let (cluster, name) = (Cluster::of(1).await, "w1");
    let client = cluster.client();
    let worker = client.worker().name(name).idle_timeout(Duration::from_millis(100));
    let _worker = worker.handle("orders", async |_| {}).start().await.unwrap();
    let _arrivals = arrivals(client, 2);
    let finding = found(&cluster, Kind::PoolChurns).await;
    follow(&cluster, &finding).await;
    gone(&cluster, Kind::PoolChurns).await;
    let limits = cluster.client().pools().await.unwrap()[0].handlers[0].limits.unwrap();
    assert!(limits.idle_timeout_ms > 500, "{finding:#?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_min_that_is_never_used_is_lowered() {
    let cluster = Cluster::of(1).await;
    let (client, one_at_a_time) = (cluster.client(), |body: String| {
        latchq_client::Message::new(body).key("k")
    });
    let _worker = client
        .worker()
        .name("w1")
        .min(8)
        .handle("orders", async |_| {})
        .start()
        .await
        .unwrap();
    assert_eq!(
        findings(&cluster, Kind::MinUnused).await,
        [],
        "it has had no chance to use them"
    );
    publish_all(&client, "orders", numbers(0..100).map(one_at_a_time)).await;
    let finding = found(&cluster, Kind::MinUnused).await;
    assert_eq!(finding.commands, ["latchq pool set w1 --min 1"]);
    follow(&cluster, &finding).await;
    gone(&cluster, Kind::MinUnused).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn minimums_above_the_max_are_fitted() {
    let cluster = Cluster::of(1).await;
    let mut worker = cluster.client().worker().name("w1").max(4);
    for queue in ["orders", "emails"] {
        worker = worker.handle(Subscription::new(queue).min(3), async |_| {});
    }
    let _worker = worker.start().await.unwrap();
    let finding = found(&cluster, Kind::MinimumsExceedMax).await;
    assert_eq!(finding.commands, ["latchq pool set w1 --max 6"]);
    follow(&cluster, &finding).await;
    gone(&cluster, Kind::MinimumsExceedMax).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn forgotten_holds_and_start_latches_are_released() {
    let cluster = Cluster::plan(1).with_flags(&["--start-paused"]).started().await;
    let _worker = cluster.work("orders --latch app-ready", "true");
    cluster.queue_until("orders", |queue| !queue.consumers.is_empty()).await;
    cluster.run("publish orders m1").await.ok();
    cluster
        .spawn("pause --consumer orders --reason", &["\x1b[2Jdeploy"])
        .ended()
        .await
        .ok();
    cluster.run("latch create later --open-after 1h").await.ok();

    let old = found(&cluster, Kind::OldHold).await;
    assert_eq!(old.commands, ["latchq resume --consumer orders --hold ann"]);
    let printed = cluster.run("doctor --hold-age 0s").await.ok();
    assert!(
        printed.contains("deploy") && !printed.contains('\x1b') && !printed.contains("later"),
        "{printed}"
    );
    assert!(
        !cluster.run("doctor").await.ok().contains("Hold ann"),
        "it is not old by default"
    );
    follow(&cluster, &old).await;
    for subject in ["", "app-ready"] {
        let unopened = found(&cluster, Kind::LatchNeverOpened).await;
        assert_eq!(unopened.subject, subject);
        follow(&cluster, &unopened).await;
    }
    cluster.queue_until("orders", |queue| queue.done == 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn queues_with_no_worker_are_listed_largest_first() {
    let cluster = Cluster::of(1).await;
    let client = cluster.client();
    let _worker = client.worker().handle("orders", async |_| {}).start().await.unwrap();
    for queue in 0..30 {
        client.publish(&format!("queue-{queue}"), "m").await.unwrap();
    }
    publish_all(&client, "ordres", numbers(0..5)).await;
    let finding = found(&cluster, Kind::NoWorker).await;
    assert!(
        finding.subject == "ordres" && finding.evidence[1].ends_with("worker: orders"),
        "{finding:#?}"
    );
    assert_eq!(client.diagnose(None).await.unwrap().omitted, 11);
}

#[tokio::test(flavor = "multi_thread")]
async fn growing_dead_letters_are_redriven() {
    let cluster = Cluster::of(1).await;
    let (client, reject) = (cluster.client(), async |_: Delivery| Outcome::reject("no price"));
    let worker = client.worker().handle("orders", reject).start().await.unwrap();
    let dying = arrivals(client, 10);
    let finding = found(&cluster, Kind::DeadLettersGrow).await;
    drop(dying);
    worker.stop().await.unwrap();
    follow(&cluster, &finding).await;
    gone(&cluster, Kind::DeadLettersGrow).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn lost_nodes_are_reported_until_there_is_no_quorum() {
    let mut cluster = Cluster::of(3).await;
    let down = cluster.kill_leader().await;
    let name = cluster.nodes[down].name.clone();
    let finding = found(&cluster, Kind::NoSpareNode).await;
    assert!(
        finding.commands[0].starts_with(&format!("latchq node --name {name} ")),
        "{finding:#?}"
    );

    let client = cluster.client();
    for _ in 0..300 {
        client.publish("orders", "m").await.unwrap();
    }
    assert_eq!(found(&cluster, Kind::FollowerLags).await.subject, name);
    cluster.start().await.unwrap();
    gone(&cluster, Kind::FollowerLags).await;
    gone(&cluster, Kind::NoSpareNode).await;

    for node in &mut cluster.nodes[1..] {
        node.end(Signal::SIGKILL).await.unwrap();
    }
    assert_eq!(found(&cluster, Kind::NoQuorum).await.severity(), Severity::Critical);
}

#[tokio::test(flavor = "multi_thread")]
async fn five_nodes_still_have_a_spare_after_losing_one() {
    let mut cluster = Cluster::of(5).await;
    let down = cluster.kill_leader().await;
    assert!(
        found(&cluster, Kind::NodeDown)
            .await
            .summary
            .contains(&cluster.nodes[down].name)
    );
    gone(&cluster, Kind::NoSpareNode).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disk_near_its_reserve_is_reported_before_publishes_stop() {
    let mut cluster = Cluster::plan(1).with_flags(&["--log-keep", "8MiB", "--disk-reserve", "200MiB"]);
    cluster.give_small_disk(0);
    let cluster = cluster.started().await;
    assert_eq!(found(&cluster, Kind::DiskLow).await.severity(), Severity::Warning);
    cluster.run("publish orders m1").await.ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certificate_that_is_about_to_expire_is_renewed() {
    let cluster = Cluster::plan(1).secured().started().await;
    assert_eq!(findings(&cluster, Kind::CertificateExpires).await, []);
    let reissue = "cd credentials && openssl x509 -x509toreq -in n1.pem -key n1.key -copy_extensions copy |
        openssl x509 -req -CA ca.pem -CAkey ca.key -copy_extensions copy -days 3 -out new && mv new n1.pem";
    let reissued = tokio::process::Command::new("sh")
        .args(["-c", reissue])
        .current_dir(cluster.dir.path())
        .output();
    assert!(reissued.await.unwrap().status.success());

    let mut finding = found(&cluster, Kind::CertificateExpires).await;
    assert_eq!(finding.severity(), Severity::Critical);
    finding.commands[0] = finding.commands[0].replace("CREDENTIALS", "credentials");
    follow(&cluster, &finding).await;
    gone(&cluster, Kind::CertificateExpires).await;
}
