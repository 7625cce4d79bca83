use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use serde_json::json;

use crate::Global;
use crate::output::{Consent, byte_progress, say};
use crate::signals::Interrupts;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write it; only its owner can read it
    file: PathBuf,
    #[command(flatten)]
    consent: Consent,
}

/// The file appears only once it is whole, on disk, and read back against its checksums.
pub async fn run(global: &Global, Arguments { file, consent }: Arguments) -> Result<()> {
    if file.exists() {
        consent.ask(format_args!("Replace {}?", file.display()))?;
    }
    let client = global.client()?;
    let unwritable = || format!("cannot write {}", file.display());
    let directory = file
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let staged = tempfile::NamedTempFile::new_in(directory).with_context(unwritable)?;
    let progress = byte_progress(0)?;
    let show = |written, total| {
        progress.update(|state| {
            state.set_len(total);
            state.set_pos(written);
        })
    };
    let mut interrupts = Interrupts::catch()?;
    let destination = tokio::fs::File::from_std(staged.reopen()?);
    interrupts.unless(client.backup(destination, show)).await?;

    staged.as_file().sync_all().with_context(unwritable)?;
    latchq_node::check_backup(BufReader::new(staged.reopen()?), None).context("the backup did not arrive whole")?;
    let bytes = staged.persist(&file).with_context(unwritable)?.metadata()?.len();
    std::fs::File::open(directory)?.sync_all()?;
    drop(progress);
    global.print(&json!({ "file": file, "bytes": bytes }), || {
        say!("wrote and checked {}, {}", file.display(), ByteSize(bytes))
    })
}
