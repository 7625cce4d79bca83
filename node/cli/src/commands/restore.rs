use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;

use crate::Global;
use crate::output::{advise, byte_progress, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// A file from `latchq backup`, or the data directory of a stopped node
    #[arg(value_name = "FILE")]
    source: PathBuf,
    /// The new data directory, which must be empty
    #[arg(long)]
    dir: PathBuf,
}

pub async fn run(global: &Global, Arguments { source, dir }: Arguments) -> Result<()> {
    let failed = || format!("cannot restore from {}", source.display());
    let lost = if source.is_dir() {
        latchq_node::restore_survivor(&source, &dir)
            .await
            .with_context(failed)?;
        "that had not reached this survivor"
    } else {
        let file = File::open(&source).with_context(failed)?;
        let progress = byte_progress(file.metadata()?.len())?;
        latchq_node::restore_backup(BufReader::new(progress.wrap_read(file)), &dir).with_context(failed)?;
        "after the backup"
    };
    global.print(&json!({ "dir": dir }), || say!("restored into {}", dir.display()))?;
    advise!("Any change {lost} is lost: such publishes are missing, and such messages that were done will run again.");
    advise!("Start one node on this directory, and any others on empty ones, all with the same --peers.");
    advise!("No handler runs until: latchq resume --cluster --hold restored");
    Ok(())
}
