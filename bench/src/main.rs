//! The benchmarks behind `docs/performance.md`. Each runs on fresh clusters of `latchq node` processes with default
//! settings, on loopback, and prints Markdown tables. Run them from the repository's root.

mod compare;
mod features;
mod latches;
mod pools;
mod process;
mod rig;
mod storage;
mod watching;
mod wide;

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    /// Which to run; by default all
    benchmarks: Vec<Benchmark>,
    #[command(flatten, next_help_heading = "Options of compare")]
    compare: compare::Options,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    Compare,
    Python,
    Wide,
    CatchUp,
    Steady,
    Backlog,
    Disk,
    Pauses,
    Latches,
    Slots,
    Handlers,
    Features,
    Records,
    Jobs,
    Watching,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments {
        benchmarks: chosen,
        compare: options,
    } = Arguments::parse();
    let mut table_is_open = false;
    for &benchmark in if chosen.is_empty() {
        Benchmark::value_variants()
    } else {
        &chosen
    } {
        // The comparisons print tables of their own; the others add rows to a common one.
        let adds_rows = !matches!(benchmark, Benchmark::Compare | Benchmark::Python);
        if adds_rows && !table_is_open {
            println!("| Measure | Result |\n|---|---|");
        }
        table_is_open = adds_rows;
        // On the runtime's own threads, as an application's code would be.
        let running = match benchmark {
            Benchmark::Compare => tokio::spawn(compare::run(options.clone())),
            Benchmark::Python => tokio::spawn(compare::python::run(options.clone())),
            Benchmark::Wide => tokio::spawn(wide::wide()),
            Benchmark::CatchUp => tokio::spawn(wide::catch_up()),
            Benchmark::Steady => tokio::spawn(wide::steady()),
            Benchmark::Backlog => tokio::spawn(storage::backlog()),
            Benchmark::Disk => tokio::spawn(storage::disk()),
            Benchmark::Pauses => tokio::spawn(latches::pauses()),
            Benchmark::Latches => tokio::spawn(latches::run()),
            Benchmark::Slots => tokio::spawn(pools::slots()),
            Benchmark::Handlers => tokio::spawn(pools::handlers()),
            Benchmark::Features => tokio::spawn(features::rates()),
            Benchmark::Records => tokio::spawn(storage::records()),
            Benchmark::Jobs => tokio::spawn(features::jobs()),
            Benchmark::Watching => tokio::spawn(watching::run()),
        };
        running.await??;
    }
    Ok(())
}
