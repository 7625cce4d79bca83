//! This release beside 0.1.0, built from its commit.

use std::collections::BTreeSet;

use latchq::Signal;
use latchq_proto::release::RELEASE;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{assert_refuses_untouched, built};
use crate::harness::*;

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
