//! Starting nodes, and what they refuse to start on.

use latchq::{LocalCluster, Signal};

use crate::harness::*;

/// Starts a node that must refuse, in one line.
async fn assert_refuses(cluster: &Cluster, flags: &str, saying: &str) {
    let ran = cluster.run(&format!("node {flags}")).await.failed(1, saying);
    assert_eq!(
        ran.stderr.lines().filter(|line| !line.contains(" INFO ")).count(),
        1,
        "{ran:?}"
    );
}

#[tokio::test]
async fn a_node_refuses_a_directory_or_a_port_that_is_not_its_to_use() {
    let mut cluster = Cluster::of(1).await;
    let address = cluster.nodes[0].address;
    let any_ports = "--listen 127.0.0.1:0 --peer-listen 127.0.0.1:0";
    assert_refuses(
        &cluster,
        &format!("--name n1 --dir n1 {any_ports}"),
        "n1 is in use by another latchq process",
    )
    .await;
    assert_refuses(
        &cluster,
        &format!("--name n9 --dir n9 --listen {address}"),
        &format!("cannot listen on {address}"),
    )
    .await;

    cluster.stop().await.unwrap();
    assert_refuses(
        &cluster,
        &format!("--name n2 --dir n1 {any_ports}"),
        "belongs to node n1",
    )
    .await;
    assert_refuses(
        &cluster,
        "--name n1 --dir n1 --listen 0.0.0.0:0",
        "make them with `latchq credentials init DIR`",
    )
    .await;
    assert_refuses(
        &cluster,
        "--name n3 --dir n3 --peers n1=127.0.0.1:1,n2=127.0.0.1:2",
        "--peers does not list this node",
    )
    .await;
    cluster.write(
        "n1/identity.json",
        cluster
            .read("n1/identity.json")
            .replace("\"format\": 2", "\"format\": 3"),
    );
    assert_refuses(
        &cluster,
        &format!("--name n1 --dir n1 {any_ports}"),
        "has format version 3",
    )
    .await;
}

#[tokio::test]
async fn a_node_with_another_clusters_directory_takes_no_part() {
    let (mut cluster, mut other) = tokio::join!(Cluster::of(3), Cluster::of(3));
    other.stop().await.unwrap();
    cluster.client().publish("orders", "m1").await.unwrap();
    cluster.nodes[0].end(Signal::SIGTERM).await.unwrap();
    cluster.nodes[0].dir = other.nodes[0].dir.clone();
    cluster.nodes[0].start().unwrap();
    assert_eq!(soon(cluster.nodes[0].exit()).await.unwrap().code(), Some(1));
    assert!(
        cluster.nodes[0]
            .output()
            .lines()
            .last()
            .unwrap()
            .contains("belongs to another cluster than n2, n3")
    );
    assert_eq!(cluster.client().queue("orders").await.unwrap().ready, 1);
}

#[tokio::test]
async fn a_node_with_no_peers_is_a_cluster_of_one() {
    let cluster = Cluster::plan(1);
    let peer_address = cluster.nodes[0].peer_address;
    let line = format!(
        "node --dir data --listen {} --peer-listen {peer_address}",
        cluster.nodes[0].address
    );
    for published in 1..=2 {
        let node = Process(cluster.command(&line, &[]).env("LATCHQ_NAME", "solo").spawn().unwrap());
        eventually(async || cluster.client().status().await.is_ok()).await;
        assert_eq!(cluster.json("publish orders m").await["id"], published);
        assert_eq!(cluster.json("status").await["leader"], "solo");
        assert_refuses(
            &cluster,
            &format!("--name n2 --dir n2 --listen 127.0.0.1:0 --peer-listen 127.0.0.1:0 --join {peer_address}"),
            "accepts no other node",
        )
        .await;
        node.signal(Signal::SIGTERM);
        node.ended().await.ok();
    }
    assert_refuses(
        &cluster,
        "--name solo --dir data --peers solo=127.0.0.1:1,n2=127.0.0.1:2",
        "belongs to another cluster",
    )
    .await;
    cluster.run("status").await.failed(1, "check --server");
}

#[tokio::test]
async fn dev_runs_a_cluster_that_bench_can_measure_until_it_is_interrupted() {
    let cluster = Cluster::plan(1);
    let address = LocalCluster::free_address(3).unwrap();
    let dev = cluster.spawn_logged("dev.log", &format!("dev --port {}", address.port()), &[]);
    eventually(async || cluster.read("dev.log").contains("latchq is running")).await;
    assert_eq!(
        cluster.json(&format!("bench --messages 5000 --server {address}")).await["handled"],
        5000
    );
    let status = cluster.json(&format!("status --server {address}")).await;
    assert_eq!(
        (
            status["nodes"].as_array().unwrap().len(),
            status["queues"].as_array().unwrap().len()
        ),
        (3, 0)
    );
    dev.signal(Signal::SIGINT);
    dev.ended().await.ok();
    assert!(std::net::TcpStream::connect(address).is_err());
}

#[tokio::test]
async fn the_demo_handles_every_message() {
    assert!(
        Cluster::plan(1)
            .run("demo")
            .await
            .ok()
            .contains("5000 of 5000 messages are handled")
    );
}

#[tokio::test]
async fn logs_can_be_json_and_are_quiet_while_all_is_well() {
    let mut cluster = Cluster::plan(3)
        .with_flags(&["--log-format", "json", "--election-timeout", "5s"])
        .started()
        .await;
    let at_start: Vec<_> = cluster.nodes.iter().map(|node| node.output()).collect();
    cluster.run("bench --messages 20000").await.ok();
    assert!(cluster.nodes.iter().map(|node| node.output()).eq(at_start));

    cluster.nodes[0].end(Signal::SIGTERM).await.unwrap();
    cluster.nodes[0].dir = cluster.nodes[1].dir.clone();
    cluster.nodes[0].start().unwrap();
    cluster.nodes[0].exit().await.unwrap();
    let events: Vec<serde_json::Value> = cluster.nodes[0]
        .output()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        [
            &events[0]["message"],
            &events[0]["node"],
            &events[events.len() - 1]["level"]
        ],
        ["listening", "n1", "ERROR"]
    );
}
