//! The same clusters, from Python. A run is one call of `bench/python/run.py`, which publishes, consumes and checks.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use latchq_handlers::ProcessGroup;
use tokio::process::Command;
use tokio::time::timeout;

use super::rows::show_rate;
use super::systems::{Contender, Queue, System};
use super::table::{NONE, print_head, print_line};
use super::workloads::{clear, fresh_queue, patience};
use super::{Entrant, Options};
use crate::rig::percentile;

const SCRIPT: &str = "bench/python/run.py";
const PUBLISHING: Duration = Duration::from_secs(3);
const RUNS: usize = 3;

#[derive(Clone, Copy)]
struct Driver {
    title: &'static str,
    /// Its name in `bench/python`.
    module: &'static str,
    contender: Contender,
}

const DRIVERS: [Driver; 5] = [
    Driver {
        title: "latchq blocking",
        module: "latchq_blocking",
        contender: Contender::Latchq,
    },
    Driver {
        title: "latchq asyncio",
        module: "latchq_asyncio",
        contender: Contender::Latchq,
    },
    Driver {
        title: "nats-py",
        module: "nats_py",
        contender: Contender::Nats,
    },
    Driver {
        title: "nats-py, batches by hand",
        module: "nats_py_batched",
        contender: Contender::Nats,
    },
    Driver {
        title: "aio-pika",
        module: "rabbitmq_aio_pika",
        contender: Contender::Rabbitmq,
    },
];

#[derive(Clone, Copy)]
struct Shape {
    title: &'static str,
    size: usize,
    window: u64,
}

const SHAPES: [Shape; 4] = [
    Shape {
        title: "128 B, window 2,000",
        size: 128,
        window: 2000,
    },
    Shape {
        title: "1 KiB, window 2,000",
        size: 1024,
        window: 2000,
    },
    Shape {
        title: "64 KiB, window 200",
        size: 65_536,
        window: 200,
    },
    Shape {
        title: "128 B, one publish at a time",
        size: 128,
        window: 1,
    },
];

pub async fn run(options: Options) -> Result<()> {
    let Some(python) = options.python.as_deref() else {
        eprintln!("the Python benchmark is left out: --python is not given");
        return Ok(());
    };
    ensure!(
        Path::new(SCRIPT).exists(),
        "there is no {SCRIPT}: run this from the repository's root"
    );
    let contenders = options.contenders();
    let drivers: Vec<Driver> = DRIVERS
        .into_iter()
        .filter(|driver| contenders.contains(&driver.contender))
        .collect();
    let mut entrants = Vec::new();
    for contender in contenders {
        if drivers.iter().any(|driver| driver.contender == contender) {
            eprintln!("starting {contender}");
            let system = options.start(contender).await?;
            entrants.push(Entrant { contender, system });
        }
    }

    let mut lines = Vec::new();
    for shape in SHAPES {
        let rates = measure_shape(python, shape, &drivers, &mut entrants).await?;
        lines.push(cells(shape, &drivers, &rates));
    }
    let titles: Vec<String> = drivers.iter().map(|driver| driver.title.to_owned()).collect();
    print_head(&titles, &["latchq ÷ the best peer"]);
    for line in &lines {
        print_line(line);
    }
    println!();
    Ok(())
}

/// Each driver's rates, in interleaved runs. A peer has none for a run that failed.
async fn measure_shape(
    python: &Path,
    shape: Shape,
    drivers: &[Driver],
    entrants: &mut [Entrant],
) -> Result<Vec<Vec<f64>>> {
    let mut rates: Vec<Vec<f64>> = vec![Vec::new(); drivers.len()];
    for run in 1..=RUNS {
        for (index, &driver) in drivers.iter().enumerate() {
            let label = format!("{} {run}/{RUNS}, {}", shape.title, driver.title);
            let entrant = entrants
                .iter_mut()
                .find(|entrant| entrant.contender == driver.contender);
            let entrant = entrant.context("a driver has no cluster")?;
            match measure(python, shape, driver, entrant.system.as_mut()).await {
                Ok(rate) => {
                    eprintln!("{label}: {}", show_rate(rate));
                    rates[index].push(rate);
                }
                Err(error) if driver.contender.is_peer() => eprintln!("{label}: failed: {error:#}"),
                Err(error) => return Err(error.context(label)),
            }
        }
    }
    Ok(rates)
}

async fn measure(python: &Path, shape: Shape, driver: Driver, system: &mut dyn System) -> Result<f64> {
    let queue = fresh_queue(system).await?;
    let address = system.address(queue.leader);
    let rate = timeout(
        patience(PUBLISHING),
        run_script(python, shape, driver, &address, &queue),
    )
    .await;
    let cleared = clear(system, &queue).await;
    let rate = rate.context("the run timed out")??;
    cleared?;
    Ok(rate)
}

async fn run_script(python: &Path, shape: Shape, driver: Driver, address: &str, queue: &Queue) -> Result<f64> {
    let mut command = Command::new(python);
    command.args([SCRIPT, driver.module, address, queue.name.as_str()]);
    command
        .arg(format!("--size={}", shape.size))
        .arg(format!("--window={}", shape.window));
    command
        .arg(format!("--seconds={}", PUBLISHING.as_secs()))
        .stdin(Stdio::null())
        .stdout(Stdio::piped());
    // These may be set for a real cluster, or for a debug build of the extension.
    for variable in ["LATCHQ_CA_FILE", "LATCHQ_TOKEN", "LATCHQ_TOKEN_FILE", "PYTHONPATH"] {
        command.env_remove(variable);
    }
    let group = ProcessGroup::new()?;
    let child = group
        .spawn(&mut command)
        .with_context(|| format!("cannot run {}", python.display()))?;
    let output = child.wait_with_output().await?;
    ensure!(output.status.success(), "the driver ended with {}", output.status);
    let printed = String::from_utf8(output.stdout)?;
    printed.trim().parse::<f64>().context("the driver printed no rate")
}

fn cells(shape: Shape, drivers: &[Driver], rates: &[Vec<f64>]) -> Vec<String> {
    let mut cells = vec![shape.title.to_owned()];
    let mut ours = Vec::<f64>::new();
    let mut theirs = Vec::<f64>::new();
    for (driver, rates) in drivers.iter().zip(rates) {
        if rates.is_empty() {
            cells.push("failed".to_owned());
            continue;
        }
        let median = percentile(rates.clone(), 50);
        cells.push(match RUNS - rates.len() {
            0 => show_rate(median),
            failed => format!("{} ({failed} of {RUNS} runs failed)", show_rate(median)),
        });
        if driver.contender.is_peer() {
            theirs.push(median);
        } else {
            ours.push(median);
        }
    }
    cells.push(match theirs.into_iter().reduce(f64::max) {
        Some(best) if !ours.is_empty() => ours
            .iter()
            .map(|rate| format!("{:.2}×", rate / best))
            .collect::<Vec<_>>()
            .join(" and "),
        _ => NONE.to_owned(),
    });
    cells
}
