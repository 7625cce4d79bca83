use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use latchq::LocalCluster;

use crate::output::{advise, counted};
use crate::signals::Interrupts;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many nodes
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=9))]
    nodes: u16,
    /// Keep the data here; without it, the data goes when the cluster stops
    #[arg(long)]
    dir: Option<PathBuf>,
    /// A config file with handlers for every node's own pool
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The first node's client port; peer ports are 100 higher
    #[arg(long, default_value_t = 7400, value_parser = clap::value_parser!(u16).range(1..=65_000))]
    port: u16,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let scratch = tempfile::Builder::new().prefix("latchq-dev-").tempdir()?;
    let dir = arguments.dir.as_deref().unwrap_or(scratch.path());
    std::fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let mut cluster = LocalCluster::plan(
        &std::env::current_exe()?,
        dir,
        arguments.nodes,
        (Ipv4Addr::LOCALHOST, arguments.port).into(),
    );
    for node in &mut cluster.nodes {
        node.log = None;
        if let Some(file) = &arguments.config {
            node.flags.push("--config".into());
            node.flags.push(file.into());
        }
    }
    interrupts.unless(cluster.start()).await?;
    advise!(
        "\nlatchq is running: {}, with data in {}. Ctrl-C stops it.",
        counted(arguments.nodes.into(), "node"),
        dir.display()
    );
    advise!("The console is at http://{}/\n", cluster.nodes[0].address);
    advise!(
        "  export LATCHQ_SERVER={}\n  latchq publish orders hello\n  latchq work orders -- cat\n",
        cluster.addresses()
    );

    // Killing a node is a fair thing to try, so the rest go on.
    for _ in 0..arguments.nodes {
        tokio::select! {
            ended = cluster.any_exit() => advise!("{}", ended?),
            () = interrupts.next() => return interrupts.unless(cluster.stop()).await,
        }
    }
    bail!("every node has ended")
}
