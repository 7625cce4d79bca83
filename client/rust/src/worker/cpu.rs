//! How much CPU this process and its descendants use, and could. `latchq doctor` tells by it whether a larger pool
//! would help.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use latchq_proto::v1::Cpu;

pub(super) const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    used_seconds: f64,
    idle_seconds: f64,
}

#[derive(Clone, Copy)]
struct Measurement {
    reading: Reading,
    /// The use since the reading before, if that was recent.
    cpu: Option<Cpu>,
}

/// The use since the last call. It blocks. A reading visits every process, so the workers of one process share theirs.
pub(super) fn measure() -> Option<Cpu> {
    static LAST: Mutex<Option<Measurement>> = Mutex::new(None);
    // Waiting could hang, because a fork may have left it locked.
    let mut last = LAST.try_lock().ok()?;
    if let Some(fresh) = *last
        && fresh.reading.at.elapsed() < INTERVAL / 2
    {
        return fresh.cpu;
    }
    let reading = read()?;
    let cpu = match *last {
        Some(before) if reading.at - before.reading.at < 3 * INTERVAL => Some(between(before.reading, reading)),
        _ => None,
    };
    *last = Some(Measurement { reading, cpu });
    cpu
}

fn between(before: Reading, now: Reading) -> Cpu {
    let millicores = |seconds: f64| (1000.0 * seconds / (now.at - before.at).as_secs_f64()) as u32;
    let used = now.used_seconds - before.used_seconds;
    let idle = now.idle_seconds - before.idle_seconds;
    let mut available_millicores = millicores(used + idle);
    // A container may be allowed fewer cores than the host has idle.
    if let Ok(cores) = std::thread::available_parallelism() {
        available_millicores = available_millicores.min(1000 * cores.get() as u32);
    }
    Cpu {
        used_millicores: millicores(used),
        available_millicores,
    }
}

#[cfg(target_os = "linux")]
fn read() -> Option<Reading> {
    use procfs::CurrentSI;

    let mut children = rustc_hash::FxHashMap::<_, Vec<_>>::default();
    let processes = procfs::process::all_processes().ok()?;
    for stat in processes.filter_map(|process| process.ok()?.stat().ok()) {
        children.entry(stat.ppid).or_default().push(stat);
    }
    let myself = procfs::process::Process::myself().ok()?.stat().ok()?;
    let mut to_visit = vec![myself];
    let mut ticks = 0;
    while let Some(stat) = to_visit.pop() {
        // `cutime` and `cstime` cover the children that have already ended.
        ticks += stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64;
        if let Some(its_children) = children.remove(&stat.pid) {
            to_visit.extend(its_children);
        }
    }
    let host = procfs::KernelStats::current().ok()?.total;
    let seconds = |ticks: u64| ticks as f64 / procfs::ticks_per_second() as f64;
    let idle_seconds = seconds(host.idle + host.iowait.unwrap_or(0));
    Some(Reading {
        at: Instant::now(),
        used_seconds: seconds(ticks),
        idle_seconds,
    })
}

#[cfg(not(target_os = "linux"))]
fn read() -> Option<Reading> {
    None
}
