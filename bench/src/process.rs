//! What a process uses, as `/proc` tells it.

use std::time::Duration;

use anyhow::{Context, Result};

/// The unit of the times in `/proc`, whatever the kernel's own tick.
const TICK: Duration = Duration::from_millis(10);

/// User and system time so far, of all its threads.
pub fn cpu_time(process_id: u32) -> Result<Duration> {
    let stat = read(process_id, "stat")?;
    // The name is in brackets, and may itself hold spaces and brackets.
    let (_, after_name) = stat.rsplit_once(')').context("a process's stat has no name")?;
    let user_and_system = after_name.split_whitespace().skip(11).take(2);
    Ok(TICK * user_and_system.map(str::parse::<u32>).sum::<Result<u32, _>>()?)
}

/// `VmRSS` (resident now) or `VmHWM` (resident at the peak), in bytes.
pub fn memory(process_id: u32, field: &str) -> Result<u64> {
    let status = read(process_id, "status")?;
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.split_whitespace().next());
    Ok(kib
        .with_context(|| format!("process {process_id} has no {field}"))?
        .parse::<u64>()?
        * 1024)
}

/// Starts `VmHWM` anew, from what is resident now.
pub fn reset_peak_memory(process_id: u32) -> Result<()> {
    std::fs::write(format!("/proc/{process_id}/clear_refs"), "5")
        .with_context(|| format!("cannot reset the peak memory of process {process_id}"))
}

fn read(process_id: u32, file: &str) -> Result<String> {
    let path = format!("/proc/{process_id}/{file}");
    std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}; these benchmarks need Linux"))
}
