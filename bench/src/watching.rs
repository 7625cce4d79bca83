//! What it costs to watch a cluster of many queues: the console's calls, the doctor and a scrape.

use std::time::{Duration, Instant};

use anyhow::Result;
use latchq::publish_windowed;
use latchq_client::Destination;

use crate::rig::{Rig, WINDOW, mib, millis, percentile, row};

const RUNS: usize = 5;

pub async fn run() -> Result<()> {
    for (queues, in_words) in [(10_000, "10,000"), (100_000, "100,000")] {
        let rig = Rig::start().await?;
        let names: Vec<String> = (0..queues).map(|nth| format!("queue-{nth}")).collect();
        publish_windowed(
            &rig.client,
            WINDOW,
            names.iter().map(|name| (Destination::Queue(name), "m".into())),
        )
        .await?;
        // Past the checkpoint of all that.
        tokio::time::sleep(Duration::from_secs(8)).await;
        let idle = format!(
            "{:.1}% of a core, {}",
            100.0 * rig.cpu_share().await?,
            mib(rig.memory("VmRSS")?)
        );
        row(
            format_args!("{in_words} queues, unwatched: the nodes' CPU, and the largest's memory"),
            idle,
        );

        let http = reqwest::Client::builder().no_proxy().build()?;
        let node = rig.cluster.nodes[rig.client_node].address;
        let call = |name| {
            http.post(format!("http://{node}/api/{name}"))
                .header("content-type", "application/json")
        };
        for (what, request) in [
            ("a page of the console", call("Queues").body("{}")),
            ("the doctor", call("Diagnose").body("{}")),
            ("a scrape", http.get(format!("http://{node}/metrics"))),
        ] {
            let mut slowest = Duration::ZERO;
            let (took, bytes) = tokio::select! {
                timed = time(request) => timed?,
                failed = publish_singly(&rig, &names[0], &mut slowest) => return failed,
            };
            let size = bytes.div_ceil(1024);
            let slowest = millis(slowest);
            let result = format!("{took:.0} ms, {size} KiB; the slowest publish meanwhile took {slowest:.0} ms");
            row(format_args!("{in_words} queues: {what}"), result);
        }
        row(
            format_args!("{in_words} queues: peak memory"),
            mib(rig.memory("VmHWM")?),
        );
    }
    Ok(())
}

/// The median time in milliseconds, and the size of the response.
async fn time(request: reqwest::RequestBuilder) -> Result<(f64, usize)> {
    let mut times = Vec::new();
    let mut bytes = 0;
    for _ in 0..RUNS {
        let request = request.try_clone().expect("its body is text");
        let started = Instant::now();
        bytes = request.send().await?.error_for_status()?.bytes().await?.len();
        times.push(millis(started.elapsed()));
    }
    Ok((percentile(times, 50), bytes))
}

async fn publish_singly(rig: &Rig, queue: &str, slowest: &mut Duration) -> Result<()> {
    loop {
        let started = Instant::now();
        rig.client.publish(queue, "m").await?;
        *slowest = started.elapsed().max(*slowest);
    }
}
