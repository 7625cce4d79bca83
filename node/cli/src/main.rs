//! The `latchq` program. Each command is a file in `commands`.

mod commands;
mod exit;
mod lines;
mod output;
mod signals;
mod values;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use commands::*;
use latchq_client::Client;
use tracing_subscriber::EnvFilter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A replicated work queue whose consumers can be stopped, for certain, across a cluster.
#[derive(Parser)]
#[command(name = "latchq", version, after_help = exit::HELP)]
struct Arguments {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// The nodes to call; any one serves every call
    #[arg(long, global = true, env = "LATCHQ_SERVER", value_name = "ADDR[,ADDR…]", default_value = "127.0.0.1:7400")]
    server: String,
    /// Print one JSON document in place of tables
    #[arg(long, global = true)]
    json: bool,
}

impl Global {
    fn client(&self) -> anyhow::Result<Client> {
        Client::new(&self.server).map_err(exit::usage)
    }
}

#[derive(Subcommand)]
enum Command {
    /// Watch a throwaway three-node cluster start, work, pause, lose its leader and resume
    Demo,
    /// Run a local cluster until Ctrl-C
    Dev(dev::Arguments),
    /// Run one node of a cluster
    Node(node::Arguments),
    /// Show the nodes, the queues and the holds
    Status(status::Arguments),
    /// Publish a message, a file, or a message for each line
    Publish(publish::Arguments),
    /// Print messages, a body per line, and settle them
    Receive(receive::Arguments),
    /// Run a command for each message, in a bounded pool
    Work(work::Arguments),
    /// Stop consumers everywhere, and wait until none is running
    Pause(pause::Arguments),
    /// Release a hold
    Resume(resume::Arguments),
    /// Create, open and watch named latches
    #[command(subcommand)]
    Latch(latch::Command),
    /// Inspect, tune, purge and delete queues
    #[command(subcommand)]
    Queue(queue::Command),
    /// Inspect, redrive and purge dead letters
    #[command(subcommand)]
    Dead(dead::Command),
    /// Send each message to several queues
    #[command(subcommand)]
    Topic(topic::Command),
    /// Inspect and tune workers' pools
    #[command(subcommand)]
    Pool(pool::Command),
    /// Measure how many messages a second are published, handled and settled
    Bench(bench::Arguments),
}

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { global, command } = Arguments::parse();
    // openraft logs an error for each retry to a peer that is down. The node reports what matters of that itself.
    let quiet =
        if matches!(command, Command::Node(_) | Command::Work(_)) { "warn,latchq=info,openraft=off" } else { "error" };
    let filter = EnvFilter::try_from_env("LATCHQ_LOG").unwrap_or_else(|_| quiet.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    log.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false).init();

    let result = match command {
        Command::Demo => demo::run().await,
        Command::Dev(arguments) => dev::run(arguments).await,
        Command::Node(arguments) => node::run(arguments).await,
        Command::Status(arguments) => status::run(&global, arguments).await,
        Command::Publish(arguments) => publish::run(&global, arguments).await,
        Command::Receive(arguments) => receive::run(&global, arguments).await,
        Command::Work(arguments) => work::run(&global, arguments).await,
        Command::Pause(arguments) => pause::run(&global, arguments).await,
        Command::Resume(arguments) => resume::run(&global, arguments).await,
        Command::Latch(command) => latch::run(&global, command).await,
        Command::Queue(command) => queue::run(&global, command).await,
        Command::Dead(command) => dead::run(&global, command).await,
        Command::Topic(command) => topic::run(&global, command).await,
        Command::Pool(command) => pool::run(&global, command).await,
        Command::Bench(arguments) => bench::run(&global, arguments).await,
    };
    result.map_or_else(|error| exit::report(&error), |()| ExitCode::SUCCESS)
}
