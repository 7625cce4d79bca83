//! Each node's release, and an upgrade that is stuck or under way.

use std::collections::BTreeMap;

use latchq_proto::v1::{FindingKind as Kind, GetStatusResponse, Node, Severity};

use super::Report;

pub(super) fn check(report: &mut Report, status: &GetStatusResponse) {
    report.response.releases = describe(status);
    for node in &status.nodes {
        check_mismatch(report, node);
    }
    check_unfinished(report, status);
}

/// As in "Releases: 0.2.0 on n1, n2; 0.3.0 on n3. Rules in force: 2."
fn describe(status: &GetStatusResponse) -> String {
    let releases = by_release(status.nodes.iter()).join("; ");
    match status.rules {
        0 => format!("Releases: {releases}."),
        rules => format!("Releases: {releases}. Rules in force: {rules}."),
    }
}

fn by_release<'a>(nodes: impl Iterator<Item = &'a Node>) -> Vec<String> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        let release = node.release.as_deref().unwrap_or("unknown");
        names.entry(release).or_default().push(node.name.as_str());
    }
    let describe = |(release, names): (&str, Vec<&str>)| format!("{release} on {}", names.join(", "));
    names.into_iter().map(describe).collect()
}

fn check_mismatch(report: &mut Report, node: &Node) {
    let Some(mismatch) = &node.mismatch else { return };
    report.add(Kind::ReleaseMismatch, Severity::Critical, &node.name, |it| {
        it.summary = format!("Node {} runs a release that cannot work with this one.", node.name);
        it.evidence = vec![mismatch.clone()];
        it.advice = "Restart it with the same release as this node. It keeps its data.".to_owned();
        it.commands = vec!["latchq status --watch".to_owned()];
    });
}

fn check_unfinished(report: &mut Report, status: &GetStatusResponse) {
    let supports_newer = |node: &&Node| node.newest_rules.is_some_and(|newest| newest > status.rules);
    let (upgraded, behind): (Vec<_>, Vec<_>) = status.nodes.iter().partition(supports_newer);
    if status.leader.is_none() || upgraded.is_empty() || behind.is_empty() {
        return;
    }
    report.add(Kind::UpgradeUnfinished, Severity::Tip, "", |it| {
        let names: Vec<_> = behind.iter().map(|node| node.name.as_str()).collect();
        it.summary = format!(
            "The cluster stays on rules {} until {} can follow newer ones.",
            status.rules,
            names.join(" and ")
        );
        it.evidence = by_release(status.nodes.iter());
        it.advice = "Upgrade the other nodes one at a time, and start or remove any that is down. \
                     Until the last has the new release, any node can go back."
            .to_owned();
        it.commands = vec![format!("latchq cluster can-stop {}", names[0])];
    });
}
