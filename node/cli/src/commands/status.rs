use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use latchq_client::api::Node;
use latchq_client::{Client, Word};
use serde_json::json;

use crate::Global;
use crate::output::{self, advise, or_dash, plain, say, table};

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
    let preamble = if std::io::stdout().is_terminal() {
        CLEAR_SCREEN
    } else {
        "\n"
    };
    loop {
        if let Err(error) = show(global, &client, preamble).await {
            advise!("error: {error}");
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn show(global: &Global, client: &Client, preamble: &str) -> Result<()> {
    let status = client.status().await?;
    let (queues, mut latches) = if status.leader.is_some() {
        tokio::try_join!(client.queues(), client.latches())?
    } else {
        Default::default()
    };
    latches.retain(|latch| !latch.open);
    let report = json!({
        "leader": status.leader,
        "nodes": status.nodes,
        "rules": status.rules,
        "disk_low": status.disk_low,
        "queues": queues,
        "closed_latches": latches,
    });
    global.print(&report, || {
        if !preamble.is_empty() {
            say!("{preamble}");
        }
        node_table(&status.nodes);
        if status.rules > 0 {
            say!("Rules in force: {}", status.rules);
        }
        for mismatch in status.nodes.iter().filter_map(|node| node.mismatch.as_deref()) {
            say!("\n{}", plain(mismatch));
        }
        if let Some(node) = &status.disk_low {
            say!("\nPublishes are refused: {node} is down to its disk reserve.");
        }
        if status.leader.is_some() {
            say!("");
            output::queue_table(&queues);
        }
        for latch in &latches {
            say!("");
            output::latch_state(latch);
        }
    })?;
    ensure!(
        status.leader.is_some(),
        "no quorum: the node asked is not in touch with a majority; start or reconnect the unreachable nodes"
    );
    Ok(())
}

fn node_table(nodes: &[Node]) {
    let rows = nodes.iter().map(|node| {
        let [free, reserve] = [node.free_bytes, node.reserve_bytes].map(|bytes| or_dash(bytes.map(ByteSize)));
        [
            node.name.clone(),
            node.role().word(),
            or_dash(node.release.as_deref()),
            node.address.clone(),
            or_dash(node.applied),
            free,
            reserve,
        ]
    });
    table(
        [
            "NODE",
            "ROLE",
            "RELEASE",
            "PEER ADDRESS",
            "APPLIED",
            "DISK FREE",
            "RESERVE",
        ],
        rows,
        "The cluster has not formed yet.",
    );
}
