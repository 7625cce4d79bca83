//! The script commands that only look, and the lines that they print.

use latchq_machine::*;

use super::Runner;
use super::arguments::Arguments;
use crate::replica::EPOCH;

impl Runner {
    pub(super) fn view(&self, view: &str, name: &str, arguments: &Arguments) -> Result<Vec<String>, Refusal> {
        let machine = &self.replica.machine;
        let now = self.now();
        let messages = |views: Vec<MessagesView>| -> Vec<String> {
            let line = |view: &MessagesView, id| {
                let state = view
                    .reason
                    .map_or(format!("{:?}", view.state).to_lowercase(), |reason| {
                        reason.word().into()
                    });
                format!(
                    "#{id} {} {state} attempts={} {}",
                    self.replica.body(view.queue, id),
                    view.attempts,
                    view.error
                )
            };
            views
                .iter()
                .flat_map(|view| {
                    MessageId::each(view.ids.clone())
                        .map(|id| line(view, id))
                        .collect::<Vec<_>>()
                })
                .collect()
        };
        match view {
            "show" => machine.queue(name).map(|queue| vec![describe_queue(&queue, now)]),
            "peek" => machine.peek(name, 100).map(messages),
            "dead" => machine
                .scan_dead(name, &arguments.filter(), MessageId::MIN, now)
                .map(|scan| messages(scan.found)),
            "latch" => arguments
                .targets()
                .iter()
                .map(|target| machine.latch(target).map(describe_latch))
                .collect(),
            "history" => Ok(Vec::from_iter(machine.events_after(Revision::MIN).unwrap().map(
                |(_, event)| {
                    let Event {
                        at,
                        target,
                        kind,
                        hold,
                        by,
                        reason,
                        open,
                    } = event;
                    format!(
                        "{:?} {target} {kind:?} {hold} by {by} open={open} {reason}",
                        at.since(EPOCH)
                    )
                },
            ))),
            "drain" => {
                let (targets, hold, revision) = self.last_pause.as_ref().unwrap();
                Ok(vec![match machine.drain(targets, hold, *revision) {
                    Drain::Waiting(count) => format!("waiting for {count}"),
                    Drain::Ended(losses) if losses.is_empty() => "drained".into(),
                    Drain::Ended(losses) => format!(
                        "drained, but lost {}",
                        Vec::from_iter(losses.into_iter().map(|loss| loss.worker)).join(", ")
                    ),
                    Drain::HoldLost(target) => format!("lost the hold on {target}"),
                }])
            }
            "bodies" => {
                let kept = self
                    .replica
                    .bodies
                    .keys()
                    .map(|(queue, id)| self.replica.body(*queue, *id));
                Ok(vec![format!("kept: [{}]", Vec::from_iter(kept).join(" "))])
            }
            "records" => Ok(vec![format!("{} records", machine.records())]),
            "pools" => Ok(Vec::from_iter(machine.workers().map(|worker| {
                let overrides = worker.overrides.iter().map(|(consumer, set)| {
                    format!(
                        " {}: min={:?} max={:?}",
                        consumer.as_deref().unwrap_or("pool"),
                        set.min,
                        set.max
                    )
                });
                worker.name + &overrides.collect::<String>()
            }))),
            other => panic!("unknown command {other}"),
        }
    }
}

fn describe_latch(latch: LatchView) -> String {
    match Vec::from_iter(latch.holds.into_iter().map(|(name, _)| name)).join(", ") {
        holds if holds.is_empty() => format!("{} open", latch.target),
        holds => format!("{} closed by {holds}", latch.target),
    }
}

fn describe_queue(queue: &QueueView, now: Time) -> String {
    let counts = [
        ("ready", queue.ready),
        ("in_flight", queue.in_flight),
        ("delayed", queue.delayed),
        ("behind_key", queue.behind_key),
        ("dead", queue.dead),
        ("done", queue.done),
    ];
    let counts = counts
        .iter()
        .filter(|(_, count)| *count > 0)
        .map(|(name, count)| format!(" {name}={count}"));
    let oldest = queue
        .oldest
        .map(|since| now.since(since))
        .filter(|age| !age.is_zero())
        .map(|age| format!(" oldest={age:?}"));
    let blockers = queue.blocked_by.iter().map(|blocker| match blocker {
        Blocker::Hold { target, name, .. } => format!(" [{name} on {target}]"),
        other => format!(" [{other:?}]"),
    });
    format!(
        "{}:{}",
        queue.name,
        counts.chain(oldest).chain(blockers).collect::<String>()
    )
}
