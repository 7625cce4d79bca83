use std::io::{IsTerminal, Write};

use crate::exit::usage;

/// The `--yes` of a destructive command.
#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    pub fn ask(&self, question: std::fmt::Arguments<'_>) -> anyhow::Result<()> {
        if self.yes {
            return Ok(());
        }
        if !std::io::stdin().is_terminal() {
            return Err(usage(format_args!(
                "{question} There is no terminal to ask on; add --yes"
            )));
        }
        write!(std::io::stderr(), "{question} [y/N] ")?;
        let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
        anyhow::ensure!(
            matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"),
            "cancelled; nothing changed"
        );
        Ok(())
    }
}
