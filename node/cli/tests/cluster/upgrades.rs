//! Clusters whose nodes run different releases.
//!
//! The next release is a stand-in: this code, built with made-up rules 3. The first release is built from its commit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use latchq::Signal;
use latchq_client::api::cluster_service_client::ClusterServiceClient;
use latchq_client::api::{FindingKind, GetStatusRequest, QueueSettings, SetQueueResponse};
use latchq_client::{Client, Delivery, Error, Target, Worker};
use latchq_proto::release::{HEADER, RELEASE};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::api::connect;
use crate::harness::*;
use crate::killed_clusters::planned_from;

/// Only the next release takes this for a setting of its own.
const MADE_UP_SETTING: u32 = 333;

fn built(folder: &str) -> PathBuf {
    let program = Path::new(LATCHQ).with_file_name(format!("../{folder}/latchq"));
    assert!(program.exists(), "{} is not built", program.display());
    program
}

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

    async fn lead_from(&self, index: usize) {
        let name = &self.nodes[index].name;
        eventually(async || self.client().transfer_leader(Some(name)).await.is_ok()).await;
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

fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in std::fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(contents(&path));
            files.insert(path, Vec::new());
        } else {
            files.insert(path.clone(), std::fs::read(path).unwrap());
        }
    }
    files
}

/// Starts a stopped node, which must refuse its directory, and leave it as it was.
async fn assert_refuses_untouched(cluster: &mut Cluster, index: usize, program: &Path, saying: &str) {
    let node = &mut cluster.nodes[index];
    let before = contents(&node.dir);
    let own_program = std::mem::replace(&mut node.program, program.to_owned());
    node.start().unwrap();
    assert_eq!(soon(node.exit()).await.unwrap().code(), Some(1));
    let output = node.output();
    assert!(output.lines().last().unwrap().contains(saying), "{output}");
    assert!(contents(&node.dir) == before, "the directory has changed");
    node.program = own_program;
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

/// What is confirmed while either release has the majority, and whichever node leads, is there at the end.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "`make upgrade-test` builds the first release, and runs it"]
async fn no_order_of_restarts_from_the_first_release_loses_a_message() {
    let first = built("first");
    let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
    for (order, signal) in orders
        .into_iter()
        .zip([Signal::SIGKILL, Signal::SIGTERM].into_iter().cycle())
    {
        let mut cluster = Cluster::plan(3);
        for node in &mut cluster.nodes {
            node.program = first.clone();
        }
        let mut cluster = cluster.started().await;
        cluster.lead_from(0).await;
        let client = cluster.client();
        let stop = CancellationToken::new();
        let (confirm, mut confirmed) = watch::channel(BTreeSet::new());
        let stopped = stop.clone();
        let publisher = tokio::spawn(async move {
            for number in numbers(0..u64::MAX).take_while(|_| !stopped.is_cancelled()) {
                if client.publish("orders", number.clone()).await.is_ok() {
                    confirm.send_modify(|confirmed| _ = confirmed.insert(number));
                }
            }
        });
        let mut confirm_more = async || {
            let wanted = confirmed.borrow().len() + 50;
            soon(confirmed.wait_for(|confirmed| confirmed.len() >= wanted))
                .await
                .unwrap()
                .clone()
        };

        confirm_more().await;
        for index in order {
            cluster.nodes[index].end(signal).await.unwrap();
            cluster.nodes[index].program = LATCHQ.into();
            cluster.nodes[index].start().unwrap();
            confirm_more().await;
        }
        cluster.start().await.unwrap();
        let confirmed = confirm_more().await;
        stop.cancel();
        publisher.await.unwrap();

        let published = cluster.client().queue("orders").await.unwrap().published;
        let received = cluster.run(&format!("receive orders --count {published}")).await.ok();
        let kept = BTreeSet::from_iter(received.lines().map(str::to_owned));
        assert_eq!(kept.len() as u64, published, "{order:?}: a message was stored twice");
        assert!(confirmed.is_subset(&kept), "{order:?}: a confirmed message is lost");
    }
}

#[tokio::test]
#[ignore = "`make upgrade-test` builds the first release, and runs it"]
async fn nodes_of_the_first_release_and_of_this_one_name_each_other() {
    let first = built("first");
    let mut cluster = Cluster::plan(3);
    for node in &mut cluster.nodes {
        node.program = first.clone();
    }
    let mut cluster = cluster.started().await;
    for index in [0, 1] {
        cluster.nodes[index].end(Signal::SIGTERM).await.unwrap();
        cluster.nodes[index].program = LATCHQ.into();
        cluster.nodes[index].start().unwrap();
    }

    let from_new = format!("node n3 runs latchq 0.1.0, which cannot work with {RELEASE}; upgrade it");
    let from_old = format!("it runs latchq {RELEASE}, which cannot work with 0.1.0; upgrade this node too");
    eventually(async || cluster.nodes[0].output().contains(&from_new)).await;
    eventually(async || cluster.nodes[2].output().contains(&from_old)).await;
    for command in ["status", "doctor"] {
        let line = format!("{command} --server {}", cluster.nodes[0].address);
        eventually(async || cluster.run(&line).await.stdout.contains(&from_new)).await;
    }

    cluster.nodes[0].end(Signal::SIGTERM).await.unwrap();
    assert_refuses_untouched(&mut cluster, 0, &first, "has format version 2").await;
}

#[tokio::test]
#[ignore = "`make upgrade-test` builds the first release, and runs it"]
async fn the_first_releases_client_works_with_these_nodes_and_refuses_their_backup() {
    let mut cluster = Cluster::of(3).await;
    let old_client = async |line: &str| {
        let mut command = tokio::process::Command::new(built("first"));
        command.args(line.split(' ')).env("LATCHQ_SERVER", cluster.addresses());
        let output = soon(command.current_dir(cluster.dir.path()).output()).await.unwrap();
        (
            output.status.success(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    };
    for line in ["publish orders m1", "pause orders", "resume orders", "status", "doctor"] {
        let (succeeded, said) = old_client(line).await;
        assert!(succeeded, "{line}: {said}");
    }
    assert_eq!(old_client("receive orders").await, (true, "m1\n".to_owned()));

    cluster.run("backup saved").await.ok();
    let (restored, said) = old_client("restore saved --dir new").await;
    assert!(!restored && said.contains("use a newer latchq"), "{said}");

    cluster.stop().await.unwrap();
    cluster.run("restore saved --dir new").await.ok();
    cluster.write("new/lock", "");
    cluster.nodes[0].dir = cluster.path("new");
    assert_refuses_untouched(&mut cluster, 0, &built("first"), "has format version 2").await;
}

#[tokio::test]
async fn status_and_the_doctor_show_each_release_and_the_rules() {
    let cluster = Cluster::of(3).await;
    let status = cluster.json("status").await;
    assert_eq!(status["rules"], 2);
    for node in status["nodes"].as_array().unwrap() {
        assert_eq!((&node["release"], &node["newest_rules"]), (&RELEASE.into(), &2.into()));
    }
    let said = cluster.run("doctor").await.ok();
    assert!(
        said.contains(&format!("Releases: {RELEASE} on n1, n2, n3. Rules in force: 2.")),
        "{said}"
    );
}

#[tokio::test]
async fn a_client_library_that_has_no_protocol_in_common_is_told_so() {
    let cluster = Cluster::of(1).await;
    let mut service = ClusterServiceClient::new(connect(&cluster, 0).await);
    let mut call_as = async |library: &str| {
        let mut request = tonic::Request::new(GetStatusRequest {});
        request.metadata_mut().insert(HEADER, library.parse().unwrap());
        let answer = service.get_status(request).await;
        answer.map(drop).map_err(|status| status.message().to_owned())
    };
    assert_eq!(call_as("0.3.0 1-2").await, Ok(()));
    let refusal = |library, whom| {
        Err(format!(
            "client library {library} cannot work with this node's latchq {RELEASE}; upgrade {whom}"
        ))
    };
    assert_eq!(call_as("0.9.0 2-3").await, refusal("0.9.0", "the nodes"));
    assert_eq!(call_as("0.0.1 0-0").await, refusal("0.0.1", "the library"));
}

#[tokio::test]
async fn a_queue_setting_of_a_later_release_is_refused_and_not_skipped() {
    #[derive(prost::Message)]
    struct LaterSettings {
        #[prost(uint32, optional, tag = "1")]
        max_attempts: Option<u32>,
        #[prost(uint32, optional, tag = "4")]
        max_in_flight: Option<u32>,
        #[prost(uint32, optional, tag = "99")]
        later: Option<u32>,
    }
    #[derive(prost::Message)]
    struct LaterRequest {
        #[prost(string, tag = "2")]
        queue: String,
        #[prost(message, optional, tag = "3")]
        settings: Option<LaterSettings>,
    }

    let cluster = Cluster::of(1).await;
    let mut grpc = tonic::client::Grpc::new(connect(&cluster, 0).await);
    let mut set_queue = async |max_attempts, later| {
        let request = LaterRequest {
            queue: "orders".into(),
            settings: Some(LaterSettings {
                max_attempts: Some(max_attempts),
                max_in_flight: Some(0),
                later,
            }),
        };
        let path = "/latchq.v1.QueueService/SetQueue".parse().unwrap();
        let codec = tonic_prost::ProstCodec::<_, SetQueueResponse>::default();
        grpc.ready().await.unwrap();
        grpc.unary(tonic::Request::new(request), path, codec).await
    };
    set_queue(3, None).await.unwrap();
    let refusal = set_queue(4, Some(0)).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::Unimplemented);
    assert!(refusal.message().contains("no queue setting with the number 99"));
    assert_eq!(cluster.json("queue show orders").await["settings"]["max_attempts"], 3);
}

#[tokio::test]
async fn a_directory_of_format_1_whose_log_is_elsewhere_is_refused_before_its_upgrade_begins() {
    let mut cluster = planned_from(1);
    std::fs::rename(cluster.path("n1/log"), cluster.path("fast-disk")).unwrap();
    std::os::unix::fs::symlink("../fast-disk", cluster.path("n1/log")).unwrap();
    assert_refuses_untouched(&mut cluster, 0, Path::new(LATCHQ), "n1/log is a link or a mount").await;

    std::fs::remove_file(cluster.path("n1/log")).unwrap();
    std::fs::rename(cluster.path("fast-disk"), cluster.path("n1/log")).unwrap();
    cluster.start().await.unwrap();
    // The old names are free afterwards.
    cluster.stop().await.unwrap();
    cluster.write("n1/log", "a supervisor's log");
    cluster.start().await.unwrap();
}
