//! Holds that have been forgotten. One with a timer ends by itself.

use std::time::Duration;

use latchq_machine::{Hold, LatchView, TargetKind};
use latchq_proto::v1::{FindingKind as Kind, Severity};

use super::{Report, span};
use crate::api::render;
use crate::cluster::Cluster;
use crate::wording::{counted, moment, target_flags};

pub(super) fn check(report: &mut Report, cluster: &Cluster, age: Duration) {
    let now = cluster.clock.now();
    let mut latches: Vec<_> = {
        let replica = cluster.state.lock();
        let old = replica.machine().latches().filter_map(|mut latch| {
            latch
                .holds
                .retain(|(_, hold)| hold.expires.is_none() && now.since(hold.since) >= age);
            let since = latch.holds.iter().map(|(_, hold)| hold.since).min()?;
            Some((since, replica.machine().start_holds(&latch.target), latch))
        });
        old.collect()
    };
    latches.sort_by_key(|(since, _, latch)| (latch.subscriptions == 0, *since));
    for (
        _,
        start_holds,
        LatchView {
            target,
            holds,
            subscriptions,
            ..
        },
    ) in latches
    {
        let flags = target_flags(&render::target(&target).unwrap_or_default());
        let gates = format!("it keeps {} waiting", counted(subscriptions as u64, "subscription"));
        let (unopened, pauses): (Vec<_>, _) = holds.into_iter().partition(|(name, _)| start_holds.contains(name));
        if let Some((_, first)) = unopened.first() {
            let severity = if subscriptions == 0 {
                Severity::Tip
            } else {
                Severity::Warning
            };
            report.add(Kind::LatchNeverOpened, severity, &target.name, |it| {
                it.summary = format!("Nobody has opened {target} in {}.", span(now.since(first.since)));
                it.evidence = unopened.iter().map(describe).chain([gates.clone()]).collect();
                it.advice = "If the application is ready, open it.".to_owned();
                let which = if target.kind == TargetKind::Named {
                    &target.name
                } else {
                    &flags
                };
                it.commands = vec![format!("latchq latch open {which}")];
            });
        }
        for pause @ (name, hold) in &pauses {
            report.add(Kind::OldHold, Severity::Warning, &target.name, |it| {
                it.summary = format!(
                    "Hold {name} has kept {target} paused for {}.",
                    span(now.since(hold.since))
                );
                it.evidence = vec![describe(pause), gates.clone()];
                it.advice = "Ask its owner whether it is still needed, and release it if not.".to_owned();
                it.commands = vec![format!("latchq resume {flags} --hold {name}")];
            });
        }
    }
}

fn describe(
    (
        name,
        Hold {
            owner, reason, since, ..
        },
    ): &(String, Hold),
) -> String {
    let reason = if reason.is_empty() {
        "no reason was given"
    } else {
        reason
    };
    format!("hold {name} was taken by {owner} at {}: {reason}", moment(since.0))
}
