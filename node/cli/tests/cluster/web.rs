//! The client port's HTTP, as a program sees it. `tests/console` has what a browser sees.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

/// The response, if the node sends one.
async fn exchange(cluster: &Cluster, request: &str) -> String {
    let mut socket = tokio::net::TcpStream::connect(cluster.nodes[0].address).await.unwrap();
    let mut response = vec![];
    socket.write_all(request.as_bytes()).await.unwrap();
    drop(soon(socket.read_to_end(&mut response)).await);
    String::from_utf8_lossy(&response).into_owned()
}

async fn post(cluster: &Cluster, path: &str, kind: &str, body: &str) -> String {
    let headers = format!(
        "Host: localhost\r\nContent-Type: {kind}\r\nContent-Length: {}",
        body.len()
    );
    exchange(cluster, &format!("POST {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}")).await
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_requests_are_refused_with_their_cause() {
    let cluster = Cluster::of(1).await;
    assert!(
        exchange(&cluster, "GET / HTTP/1.0\n\n")
            .await
            .contains("answers only to localhost")
    );
    assert!(
        exchange(&cluster, "GET /healthz HTTP/1.0\n\n")
            .await
            .ends_with("alive\n")
    );
    let outside = exchange(
        &cluster,
        "GET /console/..%2FCargo.toml HTTP/1.0\r\nHost: localhost\r\n\r\n",
    )
    .await;
    assert!(outside.starts_with("HTTP/1.0 404"), "{outside}");

    let large = " ".repeat(latchq_limits::MAX_ADMIN_REQUEST_BYTES + 1);
    for (call, body, saying) in [
        ("Pause", "{", "EOF while parsing"),
        ("Pause", r#"{"targets": [{"kind": "planet"}]}"#, "unknown kind"),
        ("Pause", r#"{"target": []}"#, "unknown field `target`"),
        ("Queues", r#"{"offset": -1}"#, "invalid value"),
        (
            "Queues",
            r#"{"offset": 18446744073709551615, "limit": 18446744073709551615}"#,
            r#""items":[]"#,
        ),
        ("Queues", &large, "over 256 KiB"),
        ("Backup", "{}", "no such call"),
    ] {
        let response = post(&cluster, &format!("/api/{call}"), "application/json", body).await;
        assert!(response.contains(saying), "{response}");
    }
    let grpc = post(
        &cluster,
        "/latchq.v1.ClusterService/GetStatus",
        "application/grpc",
        "\0\0\0\0\0",
    )
    .await;
    assert!(grpc.starts_with("HTTP/1.0 404"), "gRPC needs HTTP/2: {grpc}");
}
