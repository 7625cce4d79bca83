//! What is measured, and what latchq aims for.

use super::systems::Contender;

pub const SMALL: &str = "small";
pub const FILL: &str = "fill";
pub const DRAIN: &str = "drain";
pub const TAIL: &str = "tail";

/// A longer gap in confirms is not waited out, and counts as infinite.
pub const LONGEST_GAP_SECONDS: u64 = 15;

#[derive(Clone, Copy)]
pub struct Row {
    /// What `--only` calls it.
    pub name: &'static str,
    pub title: &'static str,
    pub workload: Workload,
    pub target: Target,
}

#[derive(Clone, Copy)]
pub enum Workload {
    /// Messages are published and consumed at once.
    Flow {
        size: usize,
        window: u64,
    },
    /// Messages are published with no consumer, and drained afterwards.
    Backlog {
        window: u64,
    },
    /// One message at a time, with pauses between.
    Idle,
    /// Messages leave at a set rate, whether or not the last ones are confirmed.
    Paced,
    Failover(Fault),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Killed,
    Frozen,
    Stopped,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// This multiple of the best peer's figure: at least for a rate, at most for a time.
    TimesBest(f64),
    /// The same, among the peers that fsync before they confirm.
    TimesBestWithFsync(f64),
    UnderSeconds(f64),
}

pub const ROWS: [Row; 12] = {
    use Target::{TimesBest, TimesBestWithFsync, UnderSeconds};
    use Workload::{Backlog, Failover, Flow, Idle, Paced};
    const fn row(name: &'static str, title: &'static str, workload: Workload, target: Target) -> Row {
        Row {
            name,
            title,
            workload,
            target,
        }
    }
    [
        row(
            SMALL,
            "Publish and consume, 128 B, window 2,000",
            Flow {
                size: 128,
                window: 2000,
            },
            TimesBest(8.0),
        ),
        row(
            "kib",
            "Publish and consume, 1 KiB, window 2,000",
            Flow {
                size: 1024,
                window: 2000,
            },
            TimesBest(4.0),
        ),
        row(
            "large",
            "Publish and consume, 64 KiB, window 200",
            Flow {
                size: 65_536,
                window: 200,
            },
            TimesBestWithFsync(2.0),
        ),
        row(FILL, "Fill a backlog, 128 B", Backlog { window: 2000 }, TimesBest(4.0)),
        row(DRAIN, "Drain that backlog", Backlog { window: 2000 }, TimesBest(5.0)),
        row(
            "64",
            "64 publishes in flight",
            Backlog { window: 64 },
            TimesBestWithFsync(2.5),
        ),
        row(
            "one",
            "1 publish in flight",
            Backlog { window: 1 },
            TimesBestWithFsync(1.5),
        ),
        row("idle", "Publish to handler when idle, p50", Idle, TimesBest(1.0)),
        row(TAIL, "Publish to handler under load, p99", Paced, TimesBest(0.5)),
        row(
            "killed",
            "Gap in confirms, leader killed",
            Failover(Fault::Killed),
            TimesBest(0.5),
        ),
        row(
            "frozen",
            "Gap in confirms, leader frozen",
            Failover(Fault::Frozen),
            UnderSeconds(1.0),
        ),
        row(
            "stopped",
            "Gap in confirms, leader stopped gracefully",
            Failover(Fault::Stopped),
            UnderSeconds(0.05),
        ),
    ]
};

impl Workload {
    /// How many publishes may be unconfirmed.
    pub fn window(self) -> u64 {
        match self {
            Workload::Flow { window, .. } | Workload::Backlog { window } => window,
            // Only a system that cannot keep the pace meets this bound, and its latency shows that by then.
            Workload::Paced => 20_000,
            Workload::Idle | Workload::Failover(_) => 1,
        }
    }
}

impl Row {
    /// Whether its figures are messages a second. Otherwise they are seconds.
    pub fn is_rate(&self) -> bool {
        matches!(self.workload, Workload::Flow { .. } | Workload::Backlog { .. })
    }

    pub fn is_better(&self, value: f64, other: f64) -> bool {
        if self.is_rate() { value > other } else { value < other }
    }

    pub fn includes(&self, contender: Contender) -> bool {
        match contender {
            Contender::NatsLimits => self.name == SMALL,
            Contender::NatsFsync => !matches!(self.workload, Workload::Failover(_)),
            _ => true,
        }
    }

    /// Whether the target is measured against this peer. A stream that keeps what is acknowledged is no work queue.
    pub fn is_rival(&self, contender: Contender) -> bool {
        match contender {
            Contender::Latchq | Contender::NatsLimits => false,
            Contender::Nats => !matches!(self.target, Target::TimesBestWithFsync(_)),
            Contender::NatsFsync | Contender::Rabbitmq => true,
        }
    }

    pub fn show(&self, value: f64) -> String {
        if self.is_rate() {
            show_rate(value)
        } else {
            show_seconds(value)
        }
    }
}

pub fn show_rate(rate: f64) -> String {
    match rate {
        1e6.. => format!("{:.2}M/s", rate / 1e6),
        1e5.. => format!("{:.0}k/s", rate / 1e3),
        1e4.. => format!("{:.1}k/s", rate / 1e3),
        _ => format!("{:.2}k/s", rate / 1e3),
    }
}

pub fn show_seconds(seconds: f64) -> String {
    match seconds {
        _ if seconds.is_infinite() => format!("over {LONGEST_GAP_SECONDS} s"),
        1.0.. => format!("{seconds:.1} s"),
        0.01.. => format!("{:.0} ms", seconds * 1e3),
        0.002.. => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{:.0} µs", seconds * 1e6),
    }
}
