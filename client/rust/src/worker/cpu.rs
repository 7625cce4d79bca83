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

/// Since the last call. It blocks. A reading visits every process, so the workers of one process share theirs.
pub(super) fn measure() -> Option<Cpu> {
    static LAST: Mutex<Option<(Reading, Option<Cpu>)>> = Mutex::new(None);
    // A fork may have left it locked.
    let mut last = LAST.try_lock().ok()?;
    if last.is_none_or(|(reading, _)| reading.at.elapsed() >= INTERVAL / 2) {
        let now = read()?;
        let recent = last.filter(|(before, _)| now.at - before.at < 3 * INTERVAL);
        *last = Some((now, recent.map(|(before, _)| between(before, now))));
    }
    last.and_then(|(_, cpu)| cpu)
}

fn between(before: Reading, now: Reading) -> Cpu {
    let millicores = |seconds: f64| (1000.0 * seconds / (now.at - before.at).as_secs_f64()) as u32;
    let (used, idle) = (
        now.used_seconds - before.used_seconds,
        now.idle_seconds - before.idle_seconds,
    );
    let quota = std::thread::available_parallelism().map_or(u32::MAX, |cores| 1000 * cores.get() as u32);
    Cpu {
        used_millicores: millicores(used),
        available_millicores: millicores(used + idle).min(quota),
    }
}

#[cfg(target_os = "linux")]
fn read() -> Option<Reading> {
    use procfs::CurrentSI;

    let mut children = rustc_hash::FxHashMap::<_, Vec<_>>::default();
    for stat in procfs::process::all_processes()
        .ok()?
        .filter_map(|process| process.ok()?.stat().ok())
    {
        children.entry(stat.ppid).or_default().push(stat);
    }
    let (mut family, mut ticks) = (vec![procfs::process::Process::myself().ok()?.stat().ok()?], 0);
    while let Some(stat) = family.pop() {
        ticks += stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64;
        family.extend(children.remove(&stat.pid).into_iter().flatten());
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
