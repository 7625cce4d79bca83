//! The `latchq` program. Each command is a file in `commands`.

mod commands;
mod exit;
mod lines;
mod logs;
mod output;
#[cfg(test)]
mod reference;
mod signals;
mod values;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use commands::*;
use latchq_client::{Access, Client};
use latchq_node::LogFormat;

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
    #[arg(
        long,
        global = true,
        env = "LATCHQ_SERVER",
        value_name = "ADDR[,ADDR…]",
        default_value = "127.0.0.1:7400"
    )]
    server: String,
    /// A file with your token; LATCHQ_TOKEN may hold the token itself
    #[arg(long, global = true, env = "LATCHQ_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The CA that signed the nodes' certificates; it turns TLS on
    #[arg(long, global = true, env = "LATCHQ_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Write logs as text or json [default: text]
    #[arg(long, global = true, env = "LATCHQ_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<LogFormat>,
    /// Print one JSON document in place of tables
    #[arg(long, global = true)]
    json: bool,
}

impl Global {
    fn client(&self) -> anyhow::Result<Client> {
        let read = |file: &Option<PathBuf>| file.as_deref().map(latchq_node::read_text).transpose();
        let token_variable = || std::env::var("LATCHQ_TOKEN").ok().filter(|token| !token.is_empty());
        let access = Access {
            token: read(&self.token_file)?.or_else(token_variable),
            ca: read(&self.ca_file)?,
        };
        Client::with_access(&self.server, &access).map_err(exit::usage)
    }
}

#[derive(Subcommand)]
enum Command {
    /// Watch a throwaway three-node cluster start, work, pause, lose its leader and resume
    Demo,
    /// Run a local cluster until Ctrl-C
    Dev(dev::Arguments),
    /// Run one node of a cluster
    Node(Box<node::Arguments>),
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
    /// Say what is wrong or badly tuned, and the command that fixes it
    Doctor(doctor::Arguments),
    /// Remove a node, move the leadership, or ask whether a node may stop
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Save the whole cluster to one file, while it runs
    Backup(backup::Arguments),
    /// Make a new cluster's first data directory from a backup, or from a surviving node's directory
    Restore(restore::Arguments),
    /// Make certificates and tokens
    #[command(subcommand)]
    Credentials(credentials::Command),
    /// Measure how many messages a second are published, handled and settled
    Bench(bench::Arguments),
    /// Print tab completions for a shell
    Completions(completions::Arguments),
}

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { global, command } = Arguments::parse();
    // A node starts its logs itself, because its config file may set their format.
    if !matches!(command, Command::Node(_)) {
        let is_service = matches!(command, Command::Work(_));
        logs::start(global.log_format.unwrap_or_default(), is_service);
    }
    let result = match command {
        Command::Demo => demo::run().await,
        Command::Dev(arguments) => dev::run(arguments).await,
        Command::Node(arguments) => node::run(&global, *arguments).await,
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
        Command::Doctor(arguments) => doctor::run(&global, arguments).await,
        Command::Cluster(command) => cluster::run(&global, command).await,
        Command::Backup(arguments) => backup::run(&global, arguments).await,
        Command::Restore(arguments) => restore::run(&global, arguments).await,
        Command::Credentials(command) => credentials::run(&global, command),
        Command::Bench(arguments) => bench::run(&global, arguments).await,
        Command::Completions(arguments) => completions::run(arguments),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => exit::report(&error),
    }
}
