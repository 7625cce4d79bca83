//! `latchq publish` and `latchq receive`.

use latchq_client::Error;
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn lines_are_the_same_however_the_file_was_saved() {
    let cluster = Cluster::of(1).await;
    let clean = "café\n  indented, \"quoted\"\n日本語\n";
    let utf16 = |encode: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{}", clean.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(encode)
            .collect()
    };
    let files: [Vec<u8>; 6] = [
        clean.into(),
        format!("\u{feff}{clean}").into(),
        clean.replace('\n', "\r\n\r\n \t\r\n").into(),
        clean.trim_end().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for file in files {
        cluster.write("lines", file);
        assert_eq!(
            cluster.run("publish orders --lines lines").await.ok(),
            "published 3 messages\n"
        );
        assert_eq!(cluster.run("receive orders --count 3").await.ok(), clean);
    }
    cluster.write(
        "lines",
        clean.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    cluster
        .run("publish orders --lines lines")
        .await
        .failed(1, "line 1: it has a NUL byte");
    cluster.write("lines", "");
    assert_eq!(
        cluster.run("publish orders --lines lines").await.ok(),
        "published 0 messages\n"
    );
    assert_eq!(cluster.json("queue show orders").await["ready"], 0);
}

#[tokio::test]
async fn a_failed_file_says_which_lines_were_confirmed_and_a_rerun_finishes_it() {
    let cluster = Cluster::of(1).await;
    cluster.write("lines", numbers(1..20_001).collect::<Vec<_>>().join("\n"));
    cluster.run("queue set orders --max-messages 12345").await.ok();
    let ran = cluster
        .run("publish orders --lines lines --dedup-id import")
        .await
        .failed(1, "confirmed lines: 1-12345\n");
    assert!(ran.stderr.contains("line 12346: queue orders is full"), "{ran:?}");

    cluster.run("queue set orders --max-messages none").await.ok();
    let rerun = cluster.json("publish orders --lines lines --dedup-id import").await;
    assert_eq!(json!([rerun["published"], rerun["duplicates"]]), json!([7655, 12345]));
    assert!(
        cluster
            .run("receive orders --count 20000")
            .await
            .ok()
            .lines()
            .eq(numbers(1..20_001).collect::<Vec<_>>())
    );

    cluster.write("lines", format!("a\nb\n{}\nd", "x".repeat((8 << 20) + 1)));
    assert!(
        cluster
            .run("publish orders --lines lines")
            .await
            .failed(1, "line 3: it is longer")
            .stderr
            .contains("confirmed lines: 1-2\n")
    );
}

#[tokio::test]
async fn a_body_is_any_bytes_up_to_the_limit() {
    let cluster = Cluster::of(3).await;
    let largest: Vec<u8> = rand::random_iter().take(8 << 20).collect();
    cluster.write("largest", &largest);
    let first = cluster.run("publish orders --file largest").await;
    assert_eq!(
        (first.stderr.as_str(), first.stdout.as_str()),
        ("created queue orders\n", "published message 1\n")
    );
    assert_eq!(cluster.spawn("publish orders", &[""]).ended().await.stderr, "");
    let received = cluster
        .command(
            &format!("receive orders --count 2 --server {}", cluster.nodes[2].address),
            &[],
        )
        .output()
        .await
        .unwrap();
    assert!(received.stdout == [&largest[..], b"\n\n"].concat());

    let too_large = vec![0; (8 << 20) + 1];
    cluster.write("too-large", &too_large);
    cluster
        .run("publish orders --file too-large")
        .await
        .failed(1, "limit of 8 MiB");
    assert!(matches!(
        cluster.client().publish("orders", too_large).await,
        Err(Error::Invalid(_))
    ));
    cluster.run("publish orders").await.failed(2, "give one of BODY");
    cluster
        .spawn("publish", &["two words", "m1"])
        .ended()
        .await
        .failed(1, "is not valid");
}

#[tokio::test]
async fn receive_settles_only_what_it_has_printed() {
    let cluster = Cluster::of(1).await;
    publish_all(&cluster.client(), "orders", numbers(0..500)).await;
    assert_eq!(
        cluster.run("receive orders --count 100").await.ok().lines().count(),
        100
    );
    let full = std::fs::File::create("/dev/full").unwrap();
    Process(
        cluster
            .command("receive orders --count 9", &[])
            .stdout(full)
            .spawn()
            .unwrap(),
    )
    .ended()
    .await
    .failed(1, "cannot write to stdout");
    let next = cluster.json("receive orders").await;
    assert_eq!(json!([next[0]["body"], next[0]["attempt"]]), json!(["100", 1]));
    assert_eq!(cluster.json("queue show orders").await["ready"], 399);
}
