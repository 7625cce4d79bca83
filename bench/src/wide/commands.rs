//! The `latchq` program on large inputs, timed from its start to its exit.

use std::io::{BufWriter, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use latchq::{Noise, publish_windowed};
use latchq_client::Destination;
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::rig::{QUEUE, Rig, SMALL, WINDOW, addresses_from, latchq, millis, per_second, percentile, row};

pub async fn publish_lines() -> Result<()> {
    for (lines, in_words) in [(2_000_000, "2 million"), (200_000, "200,000")] {
        let file = tokio::task::spawn_blocking(move || random_lines(lines)).await??;
        let path = file
            .path()
            .to_str()
            .context("the temporary directory's name is not UTF-8")?;
        let rig = Rig::start().await?;
        let (took, _) = run(&rig, &["publish", QUEUE, "--lines", path]).await?;
        let ready = rig.client.queue(QUEUE).await?.ready;
        ensure!(ready == lines, "{lines} lines became {ready} messages");
        row(
            format_args!("`latchq publish --lines`, {in_words} lines"),
            format_args!(
                "{:.2} s, {}",
                took.as_secs_f64(),
                per_second(lines as f64 / took.as_secs_f64())
            ),
        );
    }
    Ok(())
}

fn random_lines(count: u64) -> Result<NamedTempFile> {
    let mut file = BufWriter::new(NamedTempFile::new()?);
    let mut printable = rand::random_iter::<u8>().map(|byte| b'!' + byte % (b'~' - b'!'));
    for _ in 0..count {
        let line: Vec<u8> = printable.by_ref().take(SMALL).chain([b'\n']).collect();
        file.write_all(&line)?;
    }
    let file = file.into_inner().map_err(|error| error.into_error())?;
    // Or the kernel would write it out during the run, in the way of the nodes' fsyncs.
    file.as_file().sync_all()?;
    Ok(file)
}

pub async fn status() -> Result<()> {
    const QUEUES: usize = 10_000;
    const PREFIX: &str = "queue-";
    const RUNS: usize = 5;
    let rig = Rig::start().await?;
    let names: Vec<String> = (0..QUEUES).map(|nth| format!("{PREFIX}{nth}")).collect();
    let noise = Noise::new(SMALL);
    let messages = (0..QUEUES).map(|nth| (Destination::Queue(names[nth].as_str()), noise.message(nth as u64)));
    publish_windowed(&rig.client, WINDOW, messages).await?;

    for arguments in [vec!["status"], vec!["status", "--json"]] {
        let mut times = Vec::new();
        for _ in 0..RUNS {
            let (took, output) = run(&rig, &arguments).await?;
            ensure!(
                output.matches(PREFIX).count() >= QUEUES,
                "the status leaves out some queues"
            );
            times.push(millis(took));
        }
        row(
            format_args!("`latchq {}` with 10,000 queues", arguments.join(" ")),
            format_args!("{:.0} ms", percentile(times, 50)),
        );
    }
    Ok(())
}

/// Returns how long the command took, and what it printed.
async fn run(rig: &Rig, arguments: &[&str]) -> Result<(Duration, String)> {
    let mut command = Command::new(latchq()?);
    command
        .args(arguments)
        .arg("--server")
        .arg(addresses_from(&rig.cluster, rig.client_node));
    // These may be set for a real cluster.
    command
        .env_remove("LATCHQ_TOKEN_FILE")
        .env_remove("LATCHQ_CA_FILE")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let started = Instant::now();
    let output = command.output().await?;
    let took = started.elapsed();
    ensure!(
        output.status.success(),
        "latchq {} failed: {}",
        arguments[0],
        String::from_utf8_lossy(&output.stderr)
    );
    Ok((took, String::from_utf8(output.stdout)?))
}
