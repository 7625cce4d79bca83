//! Holds that have been forgotten. One with a timer ends by itself.

use std::time::Duration;

use latchq_machine::{Hold, LatchView, TargetKind};
use latchq_proto::v1::{FindingKind as Kind, Severity};

use super::{Report, span};
use crate::cluster::ThisNode;
use crate::observe::render;
use crate::wording::{counted, moment, target_flags};

pub(super) fn check(report: &mut Report, node: &ThisNode, age: Duration) {
    let now = node.clock.now();
    let mut latches: Vec<_> = node.group.latches().collect();
    for latch in &mut latches {
        latch
            .holds
            .retain(|(_, hold)| hold.expires.is_none() && now.since(hold.since) >= age);
    }
    latches.retain(|latch| !latch.holds.is_empty());
    let held_since = |latch: &LatchView| latch.holds.iter().map(|(_, hold)| hold.since).min();
    latches.sort_by_cached_key(|latch| (latch.subscriptions == 0, held_since(latch)));

    for latch in latches {
        let LatchView {
            target,
            holds,
            subscriptions,
            ..
        } = latch;
        let start_holds = node.group.view(|machine| machine.start_holds(&target));
        let flags = target_flags(&render::target(&target));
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

fn describe((name, hold): &(String, Hold)) -> String {
    let reason = if hold.reason.is_empty() {
        "no reason was given"
    } else {
        &hold.reason
    };
    format!(
        "hold {name} was taken by {} at {}: {reason}",
        hold.owner,
        moment(hold.since.0)
    )
}
