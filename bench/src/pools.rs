//! How busy a pool keeps its slots, and what it costs to run a handler through latchq.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use latchq_client::Delivery;
use latchq_handlers::Url;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::time::sleep;

use crate::rig::{QUEUE, Rig, latchq, per_second, row};

const PARALLEL: u64 = 8;
const ORDER: &str = r#"{"customer": "ann", "amount": 5}"#;

pub async fn slots() -> Result<()> {
    for slots in [8, 512] {
        let (rig, busy_nanos) = (Rig::start().await?, Arc::new(AtomicU64::new(0)));
        rig.fill(QUEUE, u64::from(slots) * 700, |_, message| message).await?;
        let busy = busy_nanos.clone();
        let handler = move |_: Delivery| {
            let (busy, started) = (busy.clone(), Instant::now());
            async move {
                sleep(Duration::from_millis(10)).await;
                busy.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
            }
        };
        let _worker = rig.client.worker().max(slots).handle(QUEUE, handler).start().await?;
        sleep(Duration::from_secs(1)).await;
        let (before, started) = (busy_nanos.load(Relaxed), Instant::now());
        sleep(Duration::from_secs(5)).await;
        let share = (busy_nanos.load(Relaxed) - before) as f64 / started.elapsed().as_nanos() as f64 / f64::from(slots);
        row(format_args!("Slots busy with 10 ms handlers, of {slots}"), format_args!("{:.1}%", 100.0 * share));
    }
    Ok(())
}

pub async fn handlers() -> Result<()> {
    let work = |flags: &'static [&'static str]| {
        async move |rig: &Rig| {
            let mut command = Command::new(latchq()?);
            command
                .args(["work", QUEUE, "--max", &PARALLEL.to_string(), "--server", &rig.cluster.addresses()])
                .args(flags);
            Ok(command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn()?)
        }
    };
    compare("A command (`true`), against `xargs -P`", 8000, xargs(8000), work(&["--", "true"])).await?;
    compare(
        "A resident Python process, against pipes",
        400_000,
        pipes(400_000),
        work(&["--resident", "--", "python3", "examples/bill.py"]),
    )
    .await?;

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    let server = tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/", axum::routing::post(async |_: String| ()))).into_future(),
    );
    let hosted = async |rig: &Rig| {
        Ok(rig
            .client
            .worker()
            .max(PARALLEL as u32)
            .handle_with(QUEUE, Url::new(&url).map_err(anyhow::Error::msg)?)
            .start()
            .await?)
    };
    compare("A URL that does nothing, against the same HTTP client", 300_000, posts(&url, 300_000), hosted).await?;
    server.abort();
    Ok(())
}

/// Times a handler driven directly, and then draining a backlog through latchq.
async fn compare<W>(
    measure: &str,
    count: u64,
    directly: impl Future<Output = Result<()>>,
    start_worker: impl AsyncFnOnce(&Rig) -> Result<W>,
) -> Result<()> {
    let started = Instant::now();
    directly.await?;
    let direct = count as f64 / started.elapsed().as_secs_f64();

    let rig = Rig::start().await?;
    rig.fill(QUEUE, count, |_, message| message.body(ORDER)).await?;
    let started = Instant::now();
    let _worker = start_worker(&rig).await?;
    while rig.client.queue(QUEUE).await?.done < count {
        sleep(Duration::from_millis(25)).await;
    }
    let through = count as f64 / started.elapsed().as_secs_f64();
    row(
        measure,
        format_args!("{} against {}: {:.0}%", per_second(through), per_second(direct), 100.0 * through / direct),
    );
    Ok(())
}

async fn xargs(count: u64) -> Result<()> {
    let status =
        Command::new("sh").args(["-c", &format!("seq {count} | xargs -n 1 -P {PARALLEL} true")]).status().await?;
    ensure!(status.success(), "xargs failed");
    Ok(())
}

async fn pipes(count: u64) -> Result<()> {
    let drive = move || async move {
        let mut command = Command::new("sh");
        let mut child = command
            .args(["-c", "exec python3 examples/bill.py 3>&1 >/dev/null"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (mut requests, mut replies) = (
            child.stdin.take().context("no stdin")?,
            BufReader::new(child.stdout.take().context("no stdout")?).lines(),
        );
        let request = format!(
            "{{\"id\":1,\"queue\":\"{QUEUE}\",\"attempt\":1,\"fence\":1,\"key\":null,\"headers\":{{}},\"body\":{ORDER:?}}}\n"
        );
        for _ in 0..count / PARALLEL {
            requests.write_all(request.as_bytes()).await?;
            ensure!(replies.next_line().await?.is_some_and(|reply| reply.contains("done")), "the handler failed");
        }
        Ok(())
    };
    try_join_all((0..PARALLEL).map(|_| tokio::spawn(drive()))).await?.into_iter().collect()
}

async fn posts(url: &str, count: u64) -> Result<()> {
    let (client, url) = (reqwest::Client::builder().no_proxy().build()?, reqwest::Url::parse(url)?);
    let drive = |_| {
        let (client, url) = (client.clone(), url.clone());
        tokio::spawn(async move {
            for _ in 0..count / PARALLEL {
                client.post(url.clone()).body(ORDER).send().await?.error_for_status()?;
            }
            Ok(())
        })
    };
    try_join_all((0..PARALLEL).map(drive)).await?.into_iter().collect()
}
