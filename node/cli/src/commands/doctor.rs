use std::time::Duration;

use anyhow::{Result, ensure};
use latchq_client::Word;
use latchq_client::api::{Finding, Severity};

use crate::output::{advise, plain, say};
use crate::{Global, values};

#[derive(clap::Args)]
pub struct Arguments {
    /// Report a hold with no timer once it is this old [default: 30m]
    #[arg(long, value_name = "D", value_parser = values::duration_ms)]
    hold_age: Option<u64>,
    /// Exit with 1 if there is a warning or worse
    #[arg(long)]
    strict: bool,
}

pub async fn run(global: &Global, Arguments { hold_age, strict }: Arguments) -> Result<()> {
    let report = global.client()?.diagnose(hold_age.map(Duration::from_millis)).await?;
    global.print(&report, || {
        report.findings.iter().for_each(show);
        if report.findings.is_empty() {
            say!("Nothing is wrong, and nothing needs tuning.");
        }
        if !report.releases.is_empty() {
            say!("{}", plain(&report.releases));
        }
        if report.omitted > 0 {
            advise!("{} more of the same kinds are left out.", report.omitted);
        }
    })?;
    ensure!(
        !strict || report.findings.iter().all(|it| it.severity() == Severity::Tip),
        "the cluster needs attention"
    );
    Ok(())
}

fn show(finding: &Finding) {
    say!("{}: {}", finding.severity().word(), plain(&finding.summary));
    finding.evidence.iter().for_each(|line| say!("  - {}", plain(line)));
    say!("  {}", plain(&finding.advice));
    finding
        .commands
        .iter()
        .for_each(|command| say!("    {}", plain(command)));
    say!("");
}
