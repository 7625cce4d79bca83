use anyhow::Result;
use latchq_client::api::Latch;

use crate::Global;
use crate::output::{self, say};
use crate::values::Targets;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    targets: Targets,
    /// The hold to release; may be repeated [default: your user name]
    #[arg(long = "hold", value_name = "NAME")]
    holds: Vec<String>,
}

pub async fn run(global: &Global, arguments: Arguments) -> Result<()> {
    let holds: Vec<_> = arguments.holds.iter().map(String::as_str).collect();
    let resumed = global.client()?.resume(arguments.targets.list()?, &holds).await?;
    global.print(&resumed.latches, || {
        for latch in &resumed.latches {
            say!("{}", describe(latch, resumed.changed));
        }
    })
}

pub fn describe(latch: &Latch, changed: bool) -> String {
    let target = output::target(&latch.target);
    match (latch.open, changed) {
        (true, true) => format!("{target}: resumed"),
        (true, false) => format!("{target}: was not paused"),
        (false, _) => {
            format!(
                "{target}: still paused by {}",
                latch.holds.iter().map(output::hold).collect::<Vec<_>>().join(", ")
            )
        }
    }
}
