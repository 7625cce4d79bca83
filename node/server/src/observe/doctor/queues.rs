//! Queues that nobody works on, that fall behind, or whose messages die.

use std::cmp::Reverse;

use latchq_machine::{Blocker, QueueCounts, QueueId};
use latchq_proto::v1::{FindingKind as Kind, Severity};

use super::{Report, sizing, span, start_worker};
use crate::cluster::ThisNode;
use crate::cluster::telemetry::Pool;
use crate::group::QueueSummary;
use crate::observe::trends::{KEPT, Second, Trends};
use crate::wording::counted;

/// A caller of `Receive` is a worker only during its call, so a queue that has moved this lately has one.
const UNARY_GAP: Second = 10;

pub(super) fn check(report: &mut Report, node: &ThisNode, trends: &Trends, pools: &[Pool]) {
    let all = node.group.queue_summaries(String::new());
    let mut queues: Vec<_> = all
        .filter(|queue| queue.counts.ready > 0 || queue.counts.dead > 0)
        .collect();
    queues.sort_by_key(|queue| Reverse(queue.counts.dead));
    for queue in &queues {
        check_dead(report, trends, queue.id, &queue.name, &queue.counts);
    }

    queues.sort_by_key(|queue| Reverse(queue.counts.ready));
    let handlers = sizing::handlers_by_queue(pools);
    for QueueSummary { id, name, counts } in queues.iter().take_while(|queue| queue.counts.ready > 0) {
        let Ok(queue) = node.group.view(|machine| machine.queue(name)) else {
            continue;
        };
        if !queue.blocked_by.contains(&Blocker::NoWorker) {
            sizing::check(
                report,
                trends,
                *id,
                &queue,
                handlers.get(name.as_str()).map_or(&[], Vec::as_slice),
            );
        } else if counts.in_flight == 0 && trends.rate(*id, UNARY_GAP, |flow| flow.done) == 0.0 {
            report.add(Kind::NoWorker, Severity::Warning, name, |it| {
                it.summary = format!("Queue {name} has {} and no worker.", counted(counts.ready, "message"));
                let waited = queue.oldest.map(|since| span(node.clock.now().since(since)));
                it.evidence
                    .extend(waited.map(|waited| format!("the oldest has waited {waited}")));
                let names = handlers.keys().copied().filter(|other| other != name);
                let nearest = latchq_limits::nearest(name, names);
                it.evidence
                    .extend(nearest.map(|other| format!("a queue with a similar name has a worker: {other}")));
                it.advice = "Start a worker for it.".to_owned();
                it.commands = vec![start_worker(name)];
            });
        }
    }
}

fn check_dead(report: &mut Report, trends: &Trends, id: QueueId, name: &str, counts: &QueueCounts) {
    let Some(flows) = trends.queues.get(&id).filter(|_| counts.dead > 0) else {
        return;
    };
    // From the low point, so that a redrive hides no new deaths.
    let lows = (trends.ago(KEPT)..=trends.now).filter_map(|second| Some((flows.at(second)?.dead, Reverse(second))));
    let Some((fewest, Reverse(since))) = lows.min().filter(|(fewest, _)| *fewest < counts.dead) else {
        return;
    };
    report.add(Kind::DeadLettersGrow, Severity::Warning, name, |it| {
        it.summary = format!("The dead letters of queue {name} are growing.");
        let new = counted(counts.dead - fewest, "message");
        let seconds = trends.now - since + 1;
        it.evidence = vec![format!(
            "{new} died in the last {seconds}s, which makes {} in all",
            counts.dead
        )];
        it.advice = "See what they died of, mend that, and send them round again.".to_owned();
        it.commands = vec![
            format!("latchq dead summary {name}"),
            format!("latchq dead redrive {name}"),
        ];
    });
}
