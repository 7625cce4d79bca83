//! Pools whose limits do not suit their use.

use std::time::Duration;

use latchq_limits as limits;
use latchq_machine::{PoolLimits, WorkerView};
use latchq_proto::v1::{FindingKind as Kind, PoolUse, Severity};

use super::{Report, pool_set, span};
use crate::cluster::telemetry::Pool;
use crate::observe::trends::{Second, Trends};
use crate::wording::counted;

/// This many instances that come back after a timeout, within the hour, are a pattern.
const RETURNS: usize = 3;
/// A pool has shown what it needs after this many messages, or this long.
const ENOUGH_MESSAGES: u64 = 100;
const ENOUGH_SECONDS: Second = 3600;

pub(super) fn check(report: &mut Report, trends: &Trends, pools: &[Pool]) {
    for Pool { worker, stats } in pools {
        let Some((stats, pool)) = stats.as_ref().zip(worker.limits(None)) else {
            continue;
        };
        let watched = trends
            .handlers
            .get(&(worker.id, 0))
            .map_or(0, |trend| trends.now - trend.first_seen);
        check_min(report, worker, None, &stats.pool.unwrap_or_default(), pool, watched);
        let mut minimums = 0;
        for (index, (used, subscription)) in stats.handlers.iter().zip(&worker.subscriptions).enumerate() {
            let own = worker.limits(Some(index)).unwrap_or_default();
            minimums += u64::from(own.min);
            check_min(report, worker, Some(&subscription.consumer), used, own, watched);
            check_churn(report, trends, worker, index, used, own);
        }
        check_minimums(report, &worker.name, minimums, pool.max);
    }
}

fn whose(worker: &WorkerView, consumer: Option<&str>) -> String {
    match consumer {
        Some(consumer) => format!("Consumer {consumer} of worker {}", worker.name),
        None => format!("The pool of worker {}", worker.name),
    }
}

fn check_minimums(report: &mut Report, name: &str, minimums: u64, max: u32) {
    if minimums > max.into() {
        report.add(Kind::MinimumsExceedMax, Severity::Warning, name, |it| {
            it.summary = format!("The handlers of worker {name} have minimums that its pool cannot hold.");
            it.evidence = vec![format!("they add up to {minimums}, and the pool's max of {max} holds")];
            it.advice = "Raise the pool's max, or lower the minimums.".to_owned();
            it.commands = vec![format!(
                "{} --max {}",
                pool_set(name, None),
                minimums.min(limits::MAX_POOL_SIZE.into())
            )];
        });
    }
}

fn check_min(
    report: &mut Report,
    worker: &WorkerView,
    consumer: Option<&str>,
    used: &PoolUse,
    PoolLimits { min, .. }: PoolLimits,
    watched: Second,
) {
    // One warm instance is a choice, whatever the use.
    let enough = used.peak_busy.max(1);
    if min > enough && (used.handled >= ENOUGH_MESSAGES || watched >= ENOUGH_SECONDS) {
        report.add(Kind::MinUnused, Severity::Tip, &worker.name, |it| {
            it.summary = format!("{} never uses its min of {min}.", whose(worker, consumer));
            let handled = counted(used.handled, "message");
            it.evidence = vec![format!(
                "it has handled {handled}, and at most {} at once",
                used.peak_busy
            )];
            it.advice = "Lower the min to save memory. The pool still grows when it needs to.".to_owned();
            it.commands = vec![format!("{} --min {enough}", pool_set(&worker.name, consumer))];
        });
    }
}

fn check_churn(
    report: &mut Report,
    trends: &Trends,
    worker: &WorkerView,
    index: usize,
    used: &PoolUse,
    own: PoolLimits,
) {
    let Some(trend) = trends.handlers.get(&(worker.id, index)) else {
        return;
    };
    // What happened under other limits says nothing of these.
    let returns: Vec<_> = trend.churn.returns.iter().filter(|it| it.limits == own).collect();
    let Some(longest) = returns
        .iter()
        .map(|it| it.away)
        .max()
        .filter(|_| returns.len() >= RETURNS)
    else {
        return;
    };
    let longest = Duration::from_secs(longest.into());
    let consumer = Some(worker.subscriptions[index].consumer.as_str());
    report.add(Kind::PoolChurns, Severity::Tip, &worker.name, |it| {
        it.summary = format!(
            "{} keeps retiring instances that it soon needs again.",
            whose(worker, consumer)
        );
        let times = returns.len();
        let over = span(Duration::from_secs((trends.now - returns[0].at).into()));
        it.evidence = vec![
            format!(
                "{times} times in {over}, one was created within {} of an idle timeout",
                span(longest)
            ),
            format!(
                "in all, {} were created and {} timed out",
                used.created, used.idle_timeouts
            ),
        ];
        it.advice = format!(
            "Raise the idle timeout from {}, or the min to {}.",
            span(own.idle_timeout),
            used.peak
        );
        let seconds = (2 * (own.idle_timeout + longest)).min(limits::MAX_DURATION).as_secs();
        it.commands = vec![format!(
            "{} --idle-timeout {seconds}s",
            pool_set(&worker.name, consumer)
        )];
    });
}
