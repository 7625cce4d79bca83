//! Turns what a node can see into advice. `docs/doctor.md` gives each check's rule.

mod holds;
mod nodes;
mod pools;
mod queues;
mod sizing;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use latchq_proto::v1::{DiagnoseResponse, Finding, FindingKind, GetStatusResponse, Severity};

use crate::cluster::Cluster;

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
        let (kind, severity, subject) = (kind.into(), severity.into(), subject.to_owned());
        let mut finding = Finding {
            kind,
            severity,
            subject,
            ..Default::default()
        };
        describe(&mut finding);
        response.findings.push(finding);
    }
}

pub(crate) async fn diagnose(
    cluster: &Arc<Cluster>,
    status: GetStatusResponse,
    hold_age: Option<Duration>,
) -> DiagnoseResponse {
    cluster
        .aside(move |cluster| {
            let mut report = Report::default();
            nodes::check(&mut report, cluster, &status);
            // Without a quorum the replica may be old, and no advice on it could be followed.
            if status.leader.is_some() {
                let workers: Vec<_> = cluster.state.lock().machine().workers().collect();
                let trends = cluster.trends.lock();
                queues::check(&mut report, cluster, &trends, &workers);
                holds::check(&mut report, cluster, hold_age.unwrap_or(HOLD_AGE));
                pools::check(&mut report, &trends, &workers);
            }
            report
                .response
                .findings
                .sort_by_key(|finding| (-finding.severity, finding.kind));
            report.response
        })
        .await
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
