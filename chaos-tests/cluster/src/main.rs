//! Real `latchq` processes under mixed traffic and faults.
//!
//! A `run` starts a `testbed` and its `traffic`, and injects `faults` in rounds. Clients and handlers write a
//! `history`, which the `checks` read when it is over. The seed fixes the plan of faults and traffic, but not the
//! timing.

mod checks;
mod faults;
mod history;
mod run;
mod testbed;
mod traffic;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Set once this process has a network and a mount namespace of its own.
const ISOLATED: &str = "LATCHQ_CHAOS_ISOLATED";

#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(flatten)]
    plan: run::Plan,
    #[command(subcommand)]
    role: Option<Role>,
}

/// The processes that a run starts.
#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Worker {
        dir: PathBuf,
        name: String,
        servers: String,
    },
    #[command(hide = true)]
    Resident { dir: PathBuf, name: String },
}

/// With root, the run moves into namespaces, so that its packet filters and mounts touch nothing else and go with it.
fn isolate() -> Result<bool> {
    if std::env::var_os(ISOLATED).is_some() {
        return testbed::run_tool("ip", &["link", "set", "lo", "up"]).map(|_| true);
    }
    if testbed::run_tool("unshare", &["--net", "--mount", "test", "-w", "/dev/loop-control"]).is_err() {
        return Ok(false);
    }
    let mut again = Command::new("unshare");
    again
        .args(["--net", "--mount"])
        .arg(std::env::current_exe()?)
        .args(std::env::args_os().skip(1));
    Err(again.env(ISOLATED, "1").exec().into())
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let Arguments { plan, role } = Arguments::parse();
    match role {
        Some(Role::Worker { dir, name, servers }) => traffic::handlers::client_worker(&dir, &name, &servers).await,
        Some(Role::Resident { dir, name }) => traffic::handlers::resident(&dir, &name).await,
        None => run::run(plan, isolate()?).await,
    }
}
