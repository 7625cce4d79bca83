use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use latchq_client::{Client, Word};
use serde_json::json;

use crate::Global;
use crate::output::{self, advise, or_dash, say, table};

const CLEAR_SCREEN: &str = "\x1b[2J\x1b[H";

#[derive(clap::Args)]
pub struct Arguments {
    /// Show it again every second
    #[arg(long, conflicts_with = "json")]
    watch: bool,
}

pub async fn run(global: &Global, arguments: Arguments) -> Result<()> {
    let client = global.client()?;
    if !arguments.watch {
        return show(global, &client, "").await;
    }
    loop {
        if let Err(error) =
            show(global, &client, if std::io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" }).await
        {
            advise!("error: {error}");
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn show(global: &Global, client: &Client, preamble: &str) -> Result<()> {
    let status = client.status().await?;
    let (queues, mut latches) =
        if status.leader.is_some() { tokio::try_join!(client.queues(), client.latches())? } else { Default::default() };
    latches.retain(|latch| !latch.open);
    global.print(
        &json!({ "leader": status.leader, "nodes": status.nodes, "disk_low": status.disk_low, "queues": queues, "closed_latches": latches }),
        || {
            if !preamble.is_empty() {
                say!("{preamble}");
            }
            let nodes = status
                .nodes
                .iter()
                .map(|node| [node.name.clone(), node.role().word(), node.address.clone(), or_dash(node.applied), or_dash(node.free_bytes.map(ByteSize)), or_dash(node.reserve_bytes.map(ByteSize))]);
            table(["NODE", "ROLE", "PEER ADDRESS", "APPLIED", "DISK FREE", "RESERVE"], nodes, "The cluster has not formed yet.");
status.disk_low.iter().for_each(|node| say!("\nPublishes are refused: {node} is down to its disk reserve."));
            if status.leader.is_some() {
                say!("");
                output::queue_table(&queues);
            }
            for latch in &latches {
                say!("");
                output::latch_state(latch);
            }
        },
    )?;
    ensure!(
        status.leader.is_some(),
        "no quorum: the node asked is not in touch with a majority; start or reconnect the unreachable nodes"
    );
    Ok(())
}
