//! The benchmarks behind `docs/performance.md`. Each runs on fresh clusters of three `latchq node` processes with
//! default settings, on loopback, and prints rows of a Markdown table. Run them from the repository's root.

mod features;
mod latches;
mod pools;
mod rig;
mod storage;
mod throughput;

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    /// Which to run; by default all
    benchmarks: Vec<Benchmark>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    Throughput,
    Backlog,
    Disk,
    Pauses,
    Latches,
    Slots,
    Handlers,
    Features,
    Records,
    Jobs,
}

#[tokio::main]
async fn main() -> Result<()> {
    let chosen = Arguments::parse().benchmarks;
    println!("| Measure | Result |\n|---|---|");
    for benchmark in if chosen.is_empty() { Benchmark::value_variants() } else { &chosen } {
        // On the runtime's own threads, as an application's code would be.
        let running = match benchmark {
            Benchmark::Throughput => tokio::spawn(throughput::run()),
            Benchmark::Backlog => tokio::spawn(storage::backlog()),
            Benchmark::Disk => tokio::spawn(storage::disk()),
            Benchmark::Pauses => tokio::spawn(latches::pauses()),
            Benchmark::Latches => tokio::spawn(latches::run()),
            Benchmark::Slots => tokio::spawn(pools::slots()),
            Benchmark::Handlers => tokio::spawn(pools::handlers()),
            Benchmark::Features => tokio::spawn(features::rates()),
            Benchmark::Records => tokio::spawn(storage::records()),
            Benchmark::Jobs => tokio::spawn(features::jobs()),
        };
        running.await??;
    }
    Ok(())
}
