//! How many instances a growing backlog calls for. By Little's law, keeping up takes the arrival rate times the time
//! that a message takes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use latchq_limits as limits;
use latchq_machine::{Blocker, QueueId, QueueView, WorkerView};
use latchq_proto::v1::{Cpu, Finding, FindingKind as Kind, PoolStats, Severity};

use super::{Report, pool_set, start_worker};
use crate::cluster::telemetry::Pool;
use crate::observe::trends::{Second, Trends};
use crate::wording::counted;

/// A backlog is growing if it grew in both halves of one of these. So a single burst is not growth.
const WINDOWS: [Second; 3] = [30, 10, 4];
/// Room for arrivals that come in bunches.
const HEADROOM: f64 = 1.25;
/// The backlog should go within this time, unless that takes more than the arrivals do.
const CATCH_UP_SECONDS: f64 = 60.0;
/// Handlers that use less are waiting, not computing, so more of them help even on a busy host.
const COMPUTING_MILLICORES: u32 = 200;
/// The share of the available CPU past which more instances would only take turns.
const EXHAUSTED: f64 = 0.8;

/// One subscription that may be granted messages, of a worker that has reported.
pub(super) struct Handler<'a> {
    worker: &'a WorkerView,
    stats: &'a PoolStats,
    index: usize,
}

pub(super) fn handlers_by_queue(pools: &[Pool]) -> BTreeMap<&str, Vec<Handler<'_>>> {
    let mut by_queue = BTreeMap::<_, Vec<_>>::new();
    for Pool { worker, stats } in pools.iter().filter(|pool| pool.worker.attached) {
        let Some(stats) = stats else { continue };
        let reported = worker.subscriptions.iter().enumerate().take(stats.handlers.len());
        for (index, subscription) in reported.filter(|(index, _)| worker.open[*index]) {
            by_queue
                .entry(subscription.queue.as_str())
                .or_default()
                .push(Handler { worker, stats, index });
        }
    }
    by_queue
}

impl Handler<'_> {
    fn max(&self, index: Option<usize>) -> u32 {
        self.worker.limits(index).unwrap_or_default().max
    }

    /// The instances that the pool's other handlers are using.
    fn others(&self) -> u32 {
        let busy = self.stats.pool.unwrap_or_default().busy;
        busy.saturating_sub(self.stats.handlers[self.index].busy)
    }

    /// How many it can run at once. Its busy count would not do: that dips between messages.
    fn slots(&self) -> u32 {
        self.max(Some(self.index))
            .min(self.max(None).saturating_sub(self.others()))
            .max(1)
    }

    /// The worker's use of CPU, if it has all that there is and this handler is what uses it.
    fn exhausted_cpu(&self) -> Option<Cpu> {
        let cpu = self.stats.cpu?;
        let uses_all = f64::from(cpu.used_millicores) >= EXHAUSTED * f64::from(cpu.available_millicores);
        let computes = cpu.used_millicores >= COMPUTING_MILLICORES;
        let is_the_cause = self.others() <= self.slots() / 4;
        (uses_all && computes && is_the_cause).then_some(cpu)
    }

    /// How many messages it handled in the window and how long they took, or failing any, since it started.
    fn work(&self, trends: &Trends, window: Second) -> (u64, Duration) {
        let used = &self.stats.handlers[self.index];
        let then = trends
            .handlers
            .get(&(self.worker.id, self.index))
            .and_then(|it| it.work.at(trends.ago(window)));
        let (handled, took) = then.filter(|(handled, _)| *handled < used.handled).unwrap_or_default();
        (
            used.handled - handled,
            Duration::from_micros(used.handler_time_us).saturating_sub(took),
        )
    }

    /// What lets it run this many at once, beside the pool's other handlers.
    fn commands(&self, instances: u32) -> Vec<String> {
        let name = &self.worker.name;
        let consumer = self.worker.subscriptions[self.index].consumer.as_str();
        let pool = instances.saturating_add(self.others()).min(limits::MAX_POOL_SIZE);
        let has_own_max = self.worker.own_max(self.index).is_some()
            || self
                .worker
                .override_of(Some(consumer))
                .is_some_and(|(_, set)| set.max.is_some());
        let raises = [
            (None, pool, self.max(None) < pool),
            (
                Some(consumer),
                instances,
                has_own_max && self.max(Some(self.index)) < instances,
            ),
        ];
        let needed = raises.into_iter().filter(|(.., is_needed)| *is_needed);
        needed
            .map(|(consumer, max, _)| format!("{} --max {max}", pool_set(name, consumer)))
            .collect()
    }
}

pub(super) fn check(report: &mut Report, trends: &Trends, id: QueueId, queue: &QueueView, handlers: &[Handler<'_>]) {
    let Some(flows) = trends
        .queues
        .get(&id)
        .filter(|_| queue.blocked_by.contains(&Blocker::PoolFull))
    else {
        return;
    };
    let growth = WINDOWS.into_iter().find_map(|window| {
        let [first, middle, last] = [window, window / 2, 0].map(|ago| flows.at(trends.ago(ago)).map(|flow| flow.ready));
        first
            .filter(|_| first < middle && middle < last)
            .map(|first| (window, first))
    });
    let Some((window, ready_then)) = growth else { return };
    let mut handled = 0.0;
    let mut took = 0.0;
    for handler in handlers {
        let (messages, time) = handler.work(trends, window);
        handled += messages as f64;
        took += time.as_secs_f64();
    }
    let arrivals = trends.rate(id, window / 2, |flow| flow.published);
    if handled == 0.0 || arrivals == 0.0 {
        return;
    }
    let each: f64 = took / handled;
    let slots: u64 = handlers.iter().map(|handler| u64::from(handler.slots())).sum();
    let to_keep_up = arrivals * each;
    let catch_up = (queue.ready as f64 / CATCH_UP_SECONDS).min(arrivals) * each;
    let needed = (to_keep_up * HEADROOM + catch_up).ceil() as u64;
    // The pools have been enlarged since, and it has begun to fall.
    if needed <= slots && flows.at(trends.ago(1)).is_some_and(|flow| flow.ready >= queue.ready) {
        return;
    }
    let name = &queue.name;
    let evidence = vec![
        format!("ready messages went from {ready_then} to {} in {window}s", queue.ready),
        format!(
            "{arrivals:.1} arrive a second, and each takes {:.1?}",
            Duration::from_secs_f64(each)
        ),
        format!("keeping up takes {to_keep_up:.1} instances at once, and the pools run {slots}"),
    ];

    let exhausted: Vec<_> = handlers
        .iter()
        .filter_map(|it| Some((&it.worker.name, it.exhausted_cpu()?)))
        .collect();
    let is_cpu_bound = exhausted.len() == handlers.len();
    report.add(
        if is_cpu_bound {
            Kind::CpuBound
        } else {
            Kind::BacklogGrows
        },
        Severity::Warning,
        name,
        |it| {
            it.evidence = evidence;
            it.evidence
                .extend(exhausted.iter().take(3).map(|(worker, cpu)| describe_cpu(worker, *cpu)));
            if is_cpu_bound {
                it.summary = format!("The backlog of queue {name} grows, and its workers' CPU is the limit.");
                it.advice =
                    "A larger pool would only share the same CPU. Add CPU, or a worker on another host.".to_owned();
                it.commands = vec![start_worker(&queue.name)];
            } else {
                it.summary = format!("The backlog of queue {name} grows while its pools are full.");
                advise_size(it, queue, handlers, needed);
            }
        },
    );
}

fn describe_cpu(worker: &str, cpu: Cpu) -> String {
    let [used, available] = [cpu.used_millicores, cpu.available_millicores].map(|it| f64::from(it) / 1000.0);
    format!("worker {worker} uses {used:.1} cores of the {available:.1} that it can have")
}

/// Workers that are out of CPU keep their size, and the others share the rest.
fn advise_size(finding: &mut Finding, queue: &QueueView, handlers: &[Handler<'_>], needed: u64) {
    if needed <= handlers.iter().map(|handler| u64::from(handler.slots())).sum() {
        finding.advice = "The pools are large enough for the arrivals. See whether messages keep coming round again; \
                          if not, the worker itself is the limit, so start another."
            .to_owned();
        finding.commands = vec![format!("latchq queue peek {}", queue.name), start_worker(&queue.name)];
        return;
    }
    finding.advice = format!(
        "Run {} in all, which also clears the backlog.",
        counted(needed, "instance")
    );
    let (fixed, growing): (Vec<_>, Vec<_>) = handlers.iter().partition(|handler| handler.exhausted_cpu().is_some());
    let rest = needed - fixed.iter().map(|handler| u64::from(handler.slots())).sum::<u64>();
    let each = rest.div_ceil(growing.len() as u64).min(limits::MAX_POOL_SIZE.into()) as u32;
    // Workers may share a name.
    finding.commands.extend(
        growing
            .iter()
            .flat_map(|handler| handler.commands(each))
            .collect::<BTreeSet<_>>(),
    );
    if queue
        .settings
        .max_in_flight
        .is_some_and(|max| u64::from(max.get()) < needed)
    {
        finding
            .commands
            .push(format!("latchq queue set {} --max-in-flight {needed}", queue.name));
    }
}
