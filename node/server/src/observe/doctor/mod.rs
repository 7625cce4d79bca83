//! Turns what a node can see into advice. `docs/doctor.md` gives each check's rule.

mod holds;
mod nodes;
mod pools;
mod queues;
mod releases;
mod sizing;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use latchq_proto::v1::{DiagnoseResponse, Finding, FindingKind, Severity};

use super::{Observer, survey};

const HOLD_AGE: Duration = Duration::from_secs(30 * 60);
const MOST_OF_A_KIND: usize = 20;

/// Checks add their worst cases first.
#[derive(Default)]
struct Report {
    response: DiagnoseResponse,
    counts: HashMap<FindingKind, usize>,
}

impl Report {
    /// `describe` fills in the rest, if there is room for it.
    fn add(&mut self, kind: FindingKind, severity: Severity, subject: &str, describe: impl FnOnce(&mut Finding)) {
        let Report { response, counts } = self;
        *counts.entry(kind).or_default() += 1;
        if counts[&kind] > MOST_OF_A_KIND {
            response.omitted += 1;
            return;
        }
        let mut finding = Finding {
            kind: kind.into(),
            severity: severity.into(),
            subject: subject.to_owned(),
            ..Default::default()
        };
        describe(&mut finding);
        response.findings.push(finding);
    }
}

pub(crate) async fn diagnose(observer: &Arc<Observer>, hold_age: Option<Duration>) -> DiagnoseResponse {
    let status = survey::status(&observer.node).await;
    let check_all = move |observer: &Observer| {
        let node = &observer.node;
        let mut report = Report::default();
        nodes::check(&mut report, node, &status);
        releases::check(&mut report, &status);
        // Without a quorum the replica may be old, and no advice on it could be followed.
        if status.leader.is_some() {
            let pools: Vec<_> = node.pools().collect();
            let trends = observer.trends.lock();
            queues::check(&mut report, node, &trends, &pools);
            holds::check(&mut report, node, hold_age.unwrap_or(HOLD_AGE));
            pools::check(&mut report, &trends, &pools);
        }
        let findings = &mut report.response.findings;
        findings.sort_by_key(|finding| (-finding.severity, finding.kind));
        report.response
    };
    observer.report(check_all).await
}

/// In whole seconds, if there are any.
fn span(duration: Duration) -> String {
    let ms = latchq_proto::millis(duration);
    crate::wording::span(if ms < 1000 { ms } else { ms / 1000 * 1000 })
}

/// The start of a command that changes a pool, or one consumer in it.
fn pool_set(worker: &str, consumer: Option<&str>) -> String {
    format!(
        "latchq pool set {worker}{}",
        consumer.map(|name| format!(" --consumer {name}")).unwrap_or_default()
    )
}

fn start_worker(queue: &str) -> String {
    format!("latchq work {queue} -- COMMAND")
}
