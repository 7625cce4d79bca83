//! Drives the real machine against the real worker logic, in made-up time, with seeded faults.
//!
//! The `world` is a queue of events. `clients` publish and operate, a `worker` runs the client's own protocol and pool,
//! and the `cluster` commits their commands and feeds lagging replicas. The `model` sees every entry and every handler,
//! and panics at the first step that breaks a promise. Everything random comes from the seed.

mod clients;
mod cluster;
mod model;
mod replica;
#[path = "../../../node/machine/tests/rules/store.rs"]
mod store;
mod worker;
mod world;

use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use clap::Parser;
use world::{Tally, World};

#[derive(Parser)]
struct Arguments {
    /// The first seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 1)]
    seeds: u64,
    /// Print every step
    #[arg(long)]
    trace: bool,
}

/// Runs seeds until there are none left, or one fails.
fn run_seeds(next: &AtomicU64, end: u64, trace: bool) -> Result<Tally, u64> {
    let mut tally = Tally::new();
    for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| *seed < end) {
        let Ok(counted) = std::panic::catch_unwind(|| World::new(seed, trace).run()) else {
            next.store(end, Relaxed);
            return Err(seed);
        };
        add(&mut tally, counted);
    }
    Ok(tally)
}

fn add(tally: &mut Tally, more: Tally) {
    more.into_iter()
        .for_each(|(what, count)| *tally.entry(what).or_default() += count);
}

fn main() -> ExitCode {
    let Arguments { seed, seeds, trace } = Arguments::parse();
    let started = Instant::now();
    let next = AtomicU64::new(seed);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let results: Vec<_> = std::thread::scope(|scope| {
        let running: Vec<_> = (0..threads)
            .map(|_| scope.spawn(|| run_seeds(&next, seed + seeds, trace)))
            .collect();
        running
            .into_iter()
            .map(|thread| thread.join().expect("a seed's panic is caught"))
            .collect()
    });
    let mut tally = Tally::new();
    for result in results {
        match result {
            Ok(counted) => add(&mut tally, counted),
            Err(seed) => {
                eprintln!("seed {seed} failed; replay it with `latchq-simulation --seed {seed} --trace`");
                return ExitCode::FAILURE;
            }
        }
    }
    tally.iter().for_each(|(what, count)| println!("{count:>12} {what}"));
    eprintln!("{seeds} seeds kept every promise, in {:.1?}", started.elapsed());
    ExitCode::SUCCESS
}
