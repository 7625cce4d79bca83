//! How busy a pool keeps its slots, and what it costs to run a handler through latchq.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use latchq_client::{Client, Delivery};
use latchq_handlers::Url;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::time::sleep;

use crate::rig::{QUEUE, Rig, latchq, per_second, percentile, row};

const PARALLEL: u64 = 8;
const ORDER: &str = r#"{"customer": "ann", "amount": 5}"#;

pub async fn slots() -> Result<()> {
    for slots in [8, 512] {
        let rig = Rig::start().await?;
        let busy_nanos = Arc::new(AtomicU64::new(0));
        rig.fill(QUEUE, u64::from(slots) * 700, |_, message| message).await?;
        let busy = busy_nanos.clone();
        let handler = move |_: Delivery| {
            let busy = busy.clone();
            let started = Instant::now();
            async move {
                sleep(Duration::from_millis(10)).await;
                busy.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
            }
        };
        let _worker = rig.client.worker().max(slots).handle(QUEUE, handler).start().await?;
        sleep(Duration::from_secs(1)).await;
        let before = busy_nanos.load(Relaxed);
        let started = Instant::now();
        sleep(Duration::from_secs(5)).await;
        let share = (busy_nanos.load(Relaxed) - before) as f64 / started.elapsed().as_nanos() as f64 / f64::from(slots);
        row(
            format_args!("Slots busy with 10 ms handlers, of {slots}"),
            format_args!("{:.1}%", 100.0 * share),
        );
    }
    Ok(())
}

pub async fn handlers() -> Result<()> {
    let work = |flags: &'static [&'static str]| {
        move |servers: String| async move {
            let mut command = Command::new(latchq()?);
            command
                .args(["work", QUEUE, "--max", &PARALLEL.to_string(), "--server", &servers])
                .args(flags);
            Ok(command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .kill_on_drop(true)
                .spawn()?)
        }
    };
    compare(
        "A command (`true`), against `xargs -P`",
        4000,
        xargs,
        work(&["--", "true"]),
    )
    .await?;
    compare(
        "A resident Python process, against pipes",
        120_000,
        pipes,
        work(&["--resident", "--", "python3", "examples/bill.py"]),
    )
    .await?;

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = &format!("http://{}/", listener.local_addr()?);
    let server = tokio::spawn(
        axum::serve(
            listener,
            axum::Router::new().route("/", axum::routing::post(async |_: String| ())),
        )
        .into_future(),
    );
    let hosted = |servers: String| async move {
        let handler = Url::new(url).map_err(anyhow::Error::msg)?;
        Ok(Client::new(&servers)?
            .worker()
            .max(PARALLEL as u32)
            .handle_with(QUEUE, handler)
            .start()
            .await?)
    };
    compare(
        "A URL that does nothing, against the same requests",
        120_000,
        |count| posts(url, count),
        hosted,
    )
    .await?;
    server.abort();
    Ok(())
}

/// How many messages were done at one moment.
#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    done: u64,
}

/// The steady rate of a handler that is driven directly, and of the same handler draining a backlog through latchq.
async fn compare<D, S, W>(
    measure: &str,
    count: u64,
    directly: impl Fn(u64) -> D,
    start_worker: impl Fn(String) -> S,
) -> Result<()>
where
    D: Future<Output = Result<f64>>,
    S: Future<Output = Result<W>>,
{
    let mut direct = Vec::new();
    let mut through = Vec::new();
    for _ in 0..3 {
        direct.push(directly(count).await?);
        let rig = Rig::start().await?;
        rig.fill(QUEUE, count, |_, message| message.body(ORDER)).await?;
        let _worker = start_worker(rig.cluster.addresses()).await?;
        let mut readings: Vec<Reading> = Vec::new();
        while readings.last().is_none_or(|reading| reading.done < count) {
            sleep(Duration::from_millis(200)).await;
            let done = rig.client.queue(QUEUE).await?.done;
            if done > 0 {
                readings.push(Reading {
                    at: Instant::now(),
                    done,
                });
            }
        }
        let [first, .., last, _] = readings[..] else {
            bail!("the backlog drained too quickly to measure")
        };
        through.push((last.done - first.done) as f64 / (last.at - first.at).as_secs_f64());
    }
    let direct = percentile(direct, 50);
    let through = percentile(through, 50);
    row(
        measure,
        format_args!(
            "{} against {}: {:.0}%",
            per_second(through),
            per_second(direct),
            100.0 * through / direct
        ),
    );
    Ok(())
}

fn rate(count: u64, started: Instant) -> f64 {
    count as f64 / started.elapsed().as_secs_f64()
}

async fn xargs(count: u64) -> Result<f64> {
    let started = Instant::now();
    let status = Command::new("sh")
        .args(["-c", &format!("seq {count} | xargs -n 1 -P {PARALLEL} true")])
        .status()
        .await?;
    ensure!(status.success(), "xargs failed");
    Ok(rate(count, started))
}

/// Runs the drivers side by side, each for its share of the count.
async fn in_parallel<F: Future<Output = Result<()>> + Send + 'static>(
    count: u64,
    drivers: impl Iterator<Item = F>,
) -> Result<f64> {
    let started = Instant::now();
    try_join_all(drivers.map(tokio::spawn))
        .await?
        .into_iter()
        .collect::<Result<()>>()?;
    Ok(rate(count, started))
}

async fn pipes(count: u64) -> Result<f64> {
    let request = format!(
        "{{\"id\":1,\"queue\":\"{QUEUE}\",\"attempt\":1,\"fence\":1,\"key\":null,\"headers\":{{}},\"body\":{ORDER:?}}}\n"
    );
    let mut drivers = Vec::new();
    for _ in 0..PARALLEL {
        let mut command = Command::new("sh");
        let mut child = command
            .args(["-c", "exec python3 examples/bill.py 3>&1 >/dev/null"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut requests = child.stdin.take().context("no stdin")?;
        let request = request.clone();
        let mut replies = BufReader::new(child.stdout.take().context("no stdout")?).lines();
        // The first reply shows that it has started.
        requests.write_all(request.as_bytes()).await?;
        replies.next_line().await?;
        drivers.push(async move {
            for _ in 0..count / PARALLEL {
                requests.write_all(request.as_bytes()).await?;
                ensure!(
                    replies.next_line().await?.is_some_and(|reply| reply.contains("done")),
                    "the handler failed"
                );
            }
            Ok(())
        });
    }
    in_parallel(count, drivers.into_iter()).await
}

async fn posts(url: &str, count: u64) -> Result<f64> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    let url = reqwest::Url::parse(url)?;
    let drive = |_| {
        let client = client.clone();
        let url = url.clone();
        async move {
            for id in 0..count / PARALLEL {
                let request = client
                    .post(url.clone())
                    .header("content-type", "application/octet-stream")
                    .header("latchq-queue", QUEUE);
                let request = request
                    .header("latchq-message-id", id)
                    .header("latchq-attempt", 1)
                    .header("latchq-fence", id);
                request.body(ORDER).send().await?.error_for_status()?;
            }
            Ok(())
        }
    };
    in_parallel(count, (0..PARALLEL).map(drive)).await
}
