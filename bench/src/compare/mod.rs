//! latchq against NATS JetStream and RabbitMQ, through the same workload code.
//!
//! `rows` says what is measured, `systems` puts each cluster behind one trait, and `workloads` and `failover` make one
//! run. Here the runs are interleaved, so that a slow minute of the machine falls on every system alike. Each cluster
//! is started once, and each run has a fresh queue.

mod bodies;
mod chart;
mod failover;
pub mod python;
mod results;
mod rows;
mod systems;
mod table;
mod usage;
mod workloads;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, RangedU64ValueParser};
use results::Results;
use rows::{DRAIN, FILL, ROWS, Row, SMALL, TAIL, Workload};
use systems::{Contender, Latchq, Nats, RabbitMq, System};
use workloads::Plan;

/// How long each way of publishing is tried, to pick the better.
const TRIAL: Duration = Duration::from_millis(800);
/// Messages a second in the p99 row, when there is no peer's rate to halve.
const PACE_WITHOUT_PEERS: f64 = 30_000.0;
/// A peer that has failed a row this often is not run on it again.
const FAILURES: usize = 2;

#[derive(Clone, clap::Args)]
pub struct Options {
    /// The nats-server program, 2.14 or later
    #[arg(long, env = "NATS_BIN", value_name = "PATH")]
    nats: Option<PathBuf>,
    /// Where RabbitMQ and Erlang are installed: it has bin/erl and lib/rabbitmq/sbin
    #[arg(long, env = "RABBIT_PREFIX", value_name = "PREFIX")]
    rabbitmq: Option<PathBuf>,
    /// For `python`: an interpreter that has the latchq wheel and bench/python/requirements.txt
    #[arg(long, env = "BENCH_PYTHON", value_name = "PATH")]
    python: Option<PathBuf>,
    /// Which systems to run; by default all
    #[arg(long, value_delimiter = ',')]
    systems: Vec<Contender>,
    /// Which rows to measure; by default all
    #[arg(long, value_delimiter = ',', value_name = "ROWS", value_parser = row_names())]
    only: Vec<String>,
    /// How long each throughput run publishes
    #[arg(long, default_value_t = 5, value_parser = RangedU64ValueParser::<u64>::new().range(1..=600))]
    seconds: u64,
    /// How many runs each median is taken from
    #[arg(long, default_value_t = 5, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    runs: usize,
    /// The same, for the failover rows
    #[arg(long, default_value_t = 3, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    failover_runs: usize,
    /// Messages a second in the p99 row; by default half the best peer's rate in the first row
    #[arg(long, value_parser = RangedU64ValueParser::<u32>::new().range(100..))]
    pace: Option<u32>,
    /// Draws the throughput rows as an SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

fn row_names() -> PossibleValuesParser {
    PossibleValuesParser::new(ROWS.map(|row| row.name))
}

impl Options {
    fn contenders(&self) -> Vec<Contender> {
        let mut contenders = Vec::new();
        for &contender in Contender::value_variants() {
            let missing = match contender {
                Contender::Latchq => None,
                Contender::Rabbitmq => self.rabbitmq.is_none().then_some("--rabbitmq"),
                _ => self.nats.is_none().then_some("--nats"),
            };
            if self.systems.is_empty() || self.systems.contains(&contender) {
                match missing {
                    Some(flag) => eprintln!("{contender} is left out: {flag} is not given"),
                    None => contenders.push(contender),
                }
            }
        }
        contenders
    }

    /// The chosen rows, and those that they rest on.
    fn rows(&self, has_peers: bool) -> Vec<Row> {
        let chosen = |name: &str| self.only.is_empty() || self.only.iter().any(|only| only == name);
        let needed = |row: &Row| match row.name {
            FILL | DRAIN => chosen(FILL) || chosen(DRAIN),
            SMALL => chosen(SMALL) || (chosen(TAIL) && has_peers && self.pace.is_none()),
            name => chosen(name),
        };
        ROWS.into_iter().filter(needed).collect()
    }

    async fn start(&self, contender: Contender) -> Result<Box<dyn System>> {
        let system: Box<dyn System> = match contender {
            Contender::Latchq => Box::new(Latchq::start().await?),
            Contender::Rabbitmq => Box::new(RabbitMq::start(self.rabbitmq.as_deref().context("no --rabbitmq")?).await?),
            _ => Box::new(Nats::start(self.nats.as_deref().context("no --nats")?, contender).await?),
        };
        Ok(system)
    }
}

struct Entrant {
    contender: Contender,
    system: Box<dyn System>,
}

pub async fn run(options: Options) -> Result<()> {
    let started = Instant::now();
    let contenders = options.contenders();
    let rows = options.rows(contenders.iter().any(|contender| contender.is_peer()));
    let mut results = Results::default();

    let mut entrants = Vec::new();
    for &contender in &contenders {
        let its_rows: Vec<Row> = rows.iter().copied().filter(|row| row.includes(contender)).collect();
        if its_rows.is_empty() {
            continue;
        }
        eprintln!("starting {contender}");
        match options.start(contender).await {
            Ok(system) => entrants.push(Entrant { contender, system }),
            Err(error) if contender.is_peer() => {
                eprintln!("{contender} did not start: {error:#}");
                for row in its_rows {
                    results
                        .cell_mut(row.name, contender)
                        .failures
                        .push("it did not start".to_owned());
                }
            }
            Err(error) => return Err(error),
        }
    }

    for &row in &rows {
        if row.name == TAIL {
            let half_the_best = results.best_peer(&ROWS[0]).map(|peer| peer.median / 2.0);
            results.pace = options
                .pace
                .map(f64::from)
                .or(half_the_best)
                .unwrap_or(PACE_WITHOUT_PEERS);
        }
        // The runs that fill a backlog drain it too.
        if row.name != DRAIN {
            measure_row(row, &options, &mut entrants, &mut results).await?;
        }
    }

    table::print(&rows, &results);
    if let Some(path) = &options.chart {
        std::fs::write(path, chart::draw(&rows, &results))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    eprintln!("compared in {} s", started.elapsed().as_secs());
    Ok(())
}

async fn measure_row(row: Row, options: &Options, entrants: &mut [Entrant], results: &mut Results) -> Result<()> {
    let (runs, duration) = match row.workload {
        Workload::Idle => (options.runs, Duration::from_millis(1500)),
        Workload::Paced => (options.runs, Duration::from_secs(3)),
        Workload::Failover(_) => (options.failover_runs, failover::LONGEST_RUN),
        _ => (options.runs, Duration::from_secs(options.seconds)),
    };
    let plan = Plan {
        workload: row.workload,
        duration,
        pace: results.pace,
        batched: false,
        drains: false,
    };
    for run in 1..=runs {
        for Entrant { contender, system } in entrants.iter_mut() {
            let contender = *contender;
            if !row.includes(contender) {
                continue;
            }
            let cell = results.cell_mut(row.name, contender);
            if cell.failures.len() >= FAILURES {
                continue;
            }
            if run == 1 && system.has_batch_publishing() && row.workload.window() > 1 {
                cell.batched = batching_is_better(system.as_mut(), contender, row, plan).await;
            }
            // Where a drain is only a check for losses, the peers get it once: it takes them seconds.
            let drains = row.name == FILL || run == 1 || !contender.is_peer();
            let label = format!("{} {run}/{runs}, {contender}", row.name);
            let plan = Plan {
                batched: cell.batched,
                drains,
                ..plan
            };
            match workloads::run(system.as_mut(), plan).await {
                Ok(measured) => {
                    eprintln!("{label}: {}", row.show(measured.sample.value));
                    cell.samples.push(measured.sample);
                    if row.name == FILL
                        && let Some(drain) = measured.drain
                    {
                        eprintln!("{DRAIN} {run}/{runs}, {contender}: {}", row.show(drain.value));
                        results.cell_mut(DRAIN, contender).samples.push(drain);
                    }
                }
                Err(error) if contender.is_peer() => {
                    eprintln!("{label}: failed: {error:#}");
                    cell.failures.push(format!("{error:#}"));
                    if row.name == FILL {
                        results.cell_mut(DRAIN, contender).failures.push(format!("{error:#}"));
                    }
                }
                Err(error) => return Err(error.context(label)),
            }
        }
    }
    Ok(())
}

async fn batching_is_better(system: &mut dyn System, contender: Contender, row: Row, plan: Plan) -> bool {
    let mut best: Option<(bool, f64)> = None;
    for (batched, way) in [(false, "plain"), (true, "batched")] {
        match workloads::run(
            system,
            Plan {
                duration: TRIAL,
                batched,
                ..plan
            },
        )
        .await
        {
            Ok(measured) => {
                let value = measured.sample.value;
                eprintln!("{} trial, {contender}, {way}: {}", row.name, row.show(value));
                if best.is_none_or(|(_, best)| row.is_better(value, best)) {
                    best = Some((batched, value));
                }
            }
            Err(error) => eprintln!("{} trial, {contender}, {way}: failed: {error:#}", row.name),
        }
    }
    best.is_some_and(|(batched, _)| batched)
}
