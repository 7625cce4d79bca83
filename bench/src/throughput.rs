use anyhow::Result;

use crate::rig::{Workload, median_rates, per_second, row};

pub async fn run() -> Result<()> {
    let shapes =
        [(128, 2000, 2_000_000), (1024, 2000, 600_000), (65_536, 200, 10_000), (128, 64, 200_000), (128, 1, 4000)];
    let workloads = shapes.map(|(size, window, messages)| Workload { size, window, messages, ..Workload::plain() });
    for (workload, rate) in workloads.iter().zip(median_rates(&workloads, 3).await?) {
        row(
            format_args!("Published, handled and settled: {} bytes, {} unconfirmed", workload.size, workload.window),
            per_second(rate),
        );
    }
    Ok(())
}
