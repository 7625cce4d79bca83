//! Uses that are off the fast path: many connections, other layouts, unary calls, the CLI, catch-up and long runs.

mod callers;
mod catch_up;
mod commands;
mod consumers;
pub mod relay;
mod steady;
mod streams;
mod unary;

use std::time::Duration;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub use self::catch_up::catch_up;
pub use self::steady::steady;
use crate::rig::{Rig, mib, row};

/// How long each load lasts. Their rates lie too far apart for any one count of messages to suit them all.
const RUN: Duration = Duration::from_secs(4);

pub async fn wide() -> Result<()> {
    // A thousand connections pass the usual soft limit. The nodes inherit the raised one.
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;

    streams::layouts().await?;
    streams::many_producers().await?;
    streams::many_workers().await?;
    unary::publish().await?;
    unary::receive().await?;
    commands::publish_lines().await?;
    commands::status().await?;
    idle().await
}

async fn idle() -> Result<()> {
    const STARTUP: Duration = Duration::from_secs(2);
    let rig = Rig::start().await?;
    tokio::time::sleep(STARTUP).await;
    let share = rig.cpu_share().await?;
    row(
        "CPU of an idle cluster, all three nodes",
        format_args!("{:.1}% of a core", 100.0 * share),
    );
    row("Memory of its largest node", mib(rig.memory("VmRSS")?));
    Ok(())
}
