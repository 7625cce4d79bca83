//! Nodes' own pools, from their config file.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::ConnectInfo;
use axum::http::{HeaderMap, StatusCode};
use latchq::Signal;
use latchq_client::Message;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::*;
use crate::pools::{one_attempt, pool_until};

async fn hosting(nodes: u16, config: impl Fn(&Cluster) -> String) -> Cluster {
    let cluster = Cluster::plan(nodes);
    let path = cluster.write("node.toml", config(&cluster));
    cluster.with_flags(&["--config", &path]).started().await
}

/// A handler that notes its start in a file, and runs until there is a file called `go`.
fn waiting_handler(cluster: &Cluster, queue: &str) -> String {
    let script = format!(
        "cd {}; echo $PPID >>started; until [ -e go ]; do sleep 0.05; done",
        cluster.dir.path().display()
    );
    format!("[[handler]]\nqueue = '{queue}'\ncommand = ['sh', '-c', '{script}']\n")
}

#[tokio::test]
async fn three_nodes_pools_share_a_queue_within_their_bounds_and_one_pause_stops_them_all() {
    let cluster = hosting(3, |cluster| {
        format!("[pool]\nmax = 4\n{}", waiting_handler(cluster, "orders"))
    })
    .await;
    publish_all(&cluster.client(), "orders", numbers(0..200)).await;
    eventually(async || cluster.read("started").lines().count() == 12).await;
    for node in &cluster.nodes {
        assert_eq!(
            cluster
                .read("started")
                .lines()
                .filter(|parent| *parent == node.process_id().unwrap().to_string())
                .count(),
            4
        );
    }

    let pause = cluster.spawn(&format!("pause orders --server {}", cluster.nodes[1].address), &[]);
    cluster
        .queue_until("orders", |queue| {
            queue.blocked_by.iter().any(|blocker| blocker.hold.is_some())
        })
        .await;
    cluster.write("go", "");
    pause.ended().await.ok();
    assert_eq!(
        (
            cluster.client().queue("orders").await.unwrap().done,
            cluster.read("started").lines().count()
        ),
        (12, 12)
    );

    cluster.run("resume orders").await.ok();
    cluster.queue_until("orders", |queue| queue.done == 200).await;
    for name in ["n1", "n2", "n3"] {
        assert_eq!(
            pool_until(&cluster, name, |pool| pool["busy"] == 0 && pool["size"] == 4).await["peak"],
            4
        );
    }
}

#[tokio::test]
async fn sighup_reloads_the_handlers_and_a_bad_file_leaves_them_alone() {
    let cluster = hosting(1, |cluster| waiting_handler(cluster, "old")).await;
    cluster.write("go", "");
    for (nth, bad) in [
        "[[handler]]\nqeue = 'new'",
        "[[handler]]\nqueue = 'new'\ncommand = ['no-such-program']",
    ]
    .iter()
    .enumerate()
    {
        cluster.write("node.toml", bad);
        cluster.nodes[0].signal(Signal::SIGHUP).unwrap();
        eventually(async || {
            cluster.nodes[0]
                .output()
                .matches("the handlers stay as they were")
                .count()
                > nth
        })
        .await;
    }
    cluster.run("publish old m1").await.ok();
    cluster.queue_until("old", |queue| queue.done == 1).await;

    let handlers = ["a", "b"]
        .map(|queue| waiting_handler(&cluster, queue) + "min = 3\n")
        .concat();
    cluster.write(
        "node.toml",
        format!("\u{feff}[pool]\nmax = 4\n\n{handlers}").replace('\n', "\r\n"),
    );
    cluster.nodes[0].signal(Signal::SIGHUP).unwrap();
    let pool = pool_until(&cluster, "n1", |pool| {
        pool["handlers"][0]["queue"] == "a" && pool["size"] == 4
    })
    .await;
    assert!(pool["warning"].as_str().unwrap().contains("--max 6") && cluster.nodes[0].output().contains("6 would fit"));
    assert!(cluster.client().queue("old").await.unwrap().consumers.is_empty());
}

#[tokio::test]
async fn a_bad_config_file_names_its_line() {
    let cluster = Cluster::plan(1);
    let handler = "[[handler]]\nqueue = 'q'\ncommand = ['true']\n";
    for (config, complaint) in [
        (
            "[pool]\nidle_timout = '1m'".to_owned(),
            "bad.toml:2: unknown key `idle_timout`; did you mean `idle_timeout`?",
        ),
        (
            "\n[pool]\nmin = 5\nmax = 2".to_owned(),
            "bad.toml:3: pool.min: min (5) is above max (2)",
        ),
        (format!("{handler}max = 0"), "bad.toml:4: handler.max: max is 0"),
        (format!("{handler}timeout = 'soon'"), "bad.toml:4: bad value \"soon\""),
        (
            format!("{handler}latches = ['r-${{NOT_SET}}']"),
            "bad.toml:4: the variable \"NOT_SET\" is not set",
        ),
        (
            format!("\n{handler}url = 'http://127.0.0.1:1'"),
            "bad.toml:2: a handler needs either `command` or `url`",
        ),
    ] {
        cluster.write("bad.toml", config);
        cluster
            .run("node --name n1 --dir data --listen 127.0.0.1:0 --peer-listen 127.0.0.1:0 --config bad.toml")
            .await
            .failed(1, complaint);
    }
}

#[tokio::test]
async fn a_urls_status_is_its_outcome_on_a_kept_connection_and_no_header_can_be_injected() {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    let answer = move |ConnectInfo(from): ConnectInfo<SocketAddr>, headers: HeaderMap, body: String| async move {
        seen.lock().push((from, headers));
        if body == "hang" {
            std::future::pending::<()>().await;
        }
        (
            StatusCode::from_bytes(body.as_bytes()).unwrap(),
            [("retry-after", "3600"), ("location", "/")],
            "because",
        )
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let service = axum::Router::new()
        .route("/", axum::routing::post(answer))
        .into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, service).into_future());

    let cluster = hosting(1, |_| {
        format!("[[handler]]\nqueue = 'emails'\nurl = '{url}'\nmax = 1\ntimeout = '2s'")
    })
    .await;
    let client = cluster.client();
    let hostile = "é\r\nX-Injected: 1";
    client.set_queue("emails", one_attempt()).await.unwrap();
    client
        .publish("emails", Message::new("200").key(hostile).header("trace:id", hostile))
        .await
        .unwrap();
    publish_all(&client, "emails", ["422", "500", "302", "429", "503"]).await;
    cluster
        .queue_until("emails", |queue| (queue.done, queue.dead, queue.delayed) == (1, 3, 2))
        .await;

    let dead = cluster.json("dead list emails").await;
    assert_eq!(
        (&dead[0]["reason"], &dead[1]["error"]),
        (&"rejected".into(), &"HTTP 500 Internal Server Error\nbecause".into())
    );
    cluster.run("pause emails").await.ok();
    cluster.run("resume emails").await.ok();
    // The server may still be working on a request that timed out.
    client.publish("emails", "hang").await.unwrap();
    cluster.queue_until("emails", |queue| queue.dead == 4).await;
    cluster.run("pause emails").await.failed(4, "lost sight of");

    let requests = requests.lock();
    let (first, headers) = &requests[0];
    assert!(requests.len() == 7 && requests.iter().all(|(from, _)| from == first));
    assert_eq!(
        [&headers["latchq-key"], &headers["latchq-header-trace%3aid"]],
        ["%C3%A9%0D%0AX-Injected: 1"; 2]
    );
    assert!(
        !headers.contains_key("x-injected") && headers["latchq-message-id"] == "1" && headers["latchq-attempt"] == "1"
    );
}

#[tokio::test]
async fn the_example_config_runs_every_example_handler() {
    let cluster = Cluster::plan(1);
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    let mut webhook = tokio::process::Command::new("python3");
    webhook
        .args(["examples/webhook.py", "0"])
        .current_dir(root)
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::null());
    let mut webhook = webhook.kill_on_drop(true).spawn().unwrap();
    let mut printed = BufReader::new(webhook.stdout.take().unwrap()).lines();
    let listening = printed.next_line().await.unwrap().unwrap();

    let node = &cluster.nodes[0];
    let data = cluster.path("data");
    let line = format!(
        "node --name n1 --listen {} --peer-listen {} --config examples/node.toml --dir",
        node.address, node.peer_address
    );
    let mut command = cluster.command(&line, &[data.to_str().unwrap()]);
    let node = Process(
        command
            .current_dir(root)
            .env("RELEASE", "7")
            .env("WEBHOOK_PORT", listening.rsplit(' ').next().unwrap())
            .spawn()
            .unwrap(),
    );
    cluster.queue_until("orders", |queue| !queue.consumers.is_empty()).await;
    cluster.run("latch open ready-7").await.ok();
    for (queue, dead) in [("orders", 1), ("audit", 0), ("reports", 1), ("emails", 1)] {
        publish_all(&cluster.client(), queue, [r#"{"customer": "ann", "amount": 5}"#, ""]).await;
        cluster
            .queue_until(queue, |queue| queue.dead == dead && queue.done == 2 - dead)
            .await;
    }
    node.signal(Signal::SIGTERM);
    let output = node.ended().await.ok();
    assert!(
        ["billed ann 5", "got {\"id\":1", "message 1, attempt 1"]
            .iter()
            .all(|line| output.contains(line)),
        "{output}"
    );
    assert!(printed.next_line().await.unwrap().unwrap().starts_with("sent message"));
}
