//! The quorum, and each node's lag, disk and certificate.

use std::time::Duration;

use bytesize::ByteSize;
use latchq_machine::Time;
use latchq_proto::Word;
use latchq_proto::v1::{FindingKind as Kind, GetStatusResponse, Node, Role, Severity};

use super::Report;
use crate::cluster::ThisNode;
use crate::cluster::clock::wall_time;
use crate::group::CAUGHT_UP_ENTRIES;
use crate::wording::{counted, moment};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const CERTIFICATE_WARNING_DAYS: u64 = 30;
const CERTIFICATE_CRITICAL_DAYS: u64 = 7;
const BRING_BACK_NODE: &str =
    "Start or reconnect each unreachable node, with its usual flags. One that lost its disk heals the same way.";
const BRING_BACK_QUORUM: &str = "Start or reconnect the other nodes, with their usual flags and their data. If a \
    majority's data is gone for good, `latchq restore` makes a new cluster from a survivor or a backup.";

pub(super) fn check(report: &mut Report, this: &ThisNode, status: &GetStatusResponse) {
    check_quorum(report, this, status);
    for node in &status.nodes {
        check_lag(report, node);
        check_disk(report, this, node, status.disk_low.as_ref() == Some(&node.name));
        check_certificate(report, node);
    }
}

fn check_quorum(report: &mut Report, this: &ThisNode, status: &GetStatusResponse) {
    let voters = this.group.voters().len();
    let up = status
        .nodes
        .iter()
        .filter(|node| matches!(node.role(), Role::Leader | Role::Follower))
        .count();
    let down: Vec<_> = status
        .nodes
        .iter()
        .filter(|node| node.role() == Role::Unreachable)
        .collect();
    let majority = voters / 2 + 1;
    let names = down.iter().map(|node| &*node.name).collect::<Vec<_>>().join(" and ");
    let own = &this.config.name;
    let (kind, severity, summary) = match (&status.leader, up > majority, down.is_empty()) {
        (None, ..) => (
            Kind::NoQuorum,
            Severity::Critical,
            format!("Node {own} has no quorum, so its calls fail."),
        ),
        (_, true, true) => return,
        (_, true, false) => (
            Kind::NodeDown,
            Severity::Warning,
            format!("The cluster cannot reach {names}."),
        ),
        (_, false, false) => (
            Kind::NoSpareNode,
            Severity::Warning,
            format!("The cluster cannot lose another node: it cannot reach {names}."),
        ),
        (_, false, true) => {
            let summary = format!(
                "The cluster cannot lose a node: it has {}.",
                counted(voters as u64, "voter")
            );
            (
                Kind::NoSpareNode,
                if voters == 1 { Severity::Tip } else { Severity::Warning },
                summary,
            )
        }
    };
    report.add(kind, severity, "", |it| {
        let roles: Vec<_> = status
            .nodes
            .iter()
            .map(|node| format!("{}: {}", node.name, node.role().word()))
            .collect();
        it.summary = summary;
        it.evidence = match voters {
            0 => vec![format!("{own} is empty, and has not joined a cluster yet")],
            _ => vec![
                format!("{up} of {voters} voters answer, and a majority is {majority}"),
                roles.join(", "),
            ],
        };
        // One of another release is running already, and has a finding of its own.
        let stopped = down.iter().filter(|node| node.mismatch.is_none());
        it.commands = stopped.map(|node| start_command(this, status, node)).collect();
        let (advice, command) = match kind {
            Kind::NoQuorum => (BRING_BACK_QUORUM, "status --watch".to_owned()),
            _ if !down.is_empty() => (BRING_BACK_NODE, "status --watch".to_owned()),
            _ if this.config.is_alone() => ("Keep backups, or restore one on three nodes.", "backup FILE".to_owned()),
            _ => (
                "Run three nodes.",
                format!("node --name NAME --dir DIR --join {}", this.member.address),
            ),
        };
        it.advice = advice.to_owned();
        it.commands.push(format!("latchq {command}"));
    });
}

/// As far as this node can tell from its own flags.
fn start_command(this: &ThisNode, status: &GetStatusResponse, Node { name, address, .. }: &Node) -> String {
    let peers: Vec<_> = status
        .nodes
        .iter()
        .map(|node| format!("{}={}", node.name, node.address))
        .collect();
    let peers = peers.join(",");
    let port = address.rsplit(':').next().unwrap_or_default();
    let listen = match this.config.peer_listen.ip().is_unspecified() {
        true => format!("0.0.0.0:{port}"),
        false => address.clone(),
    };
    let credentials = if this.credentials.is_some() {
        " --credentials CREDENTIALS"
    } else {
        ""
    };
    format!("latchq node --name {name} --dir DIR --listen ADDR --peer-listen {listen} --peers {peers}{credentials}")
}

fn check_lag(report: &mut Report, node: &Node) {
    let Some(lag) = node.lag.filter(|lag| *lag > CAUGHT_UP_ENTRIES) else {
        return;
    };
    report.add(Kind::FollowerLags, Severity::Warning, &node.name, |it| {
        it.summary = format!("Node {} lags the leader by {lag} log entries.", node.name);
        it.evidence = vec![format!(
            "it is {}; up to {CAUGHT_UP_ENTRIES} counts as caught up",
            node.role().word()
        )];
        it.advice =
            "Stop no other node until it has caught up. If it does not, look at its disk and its network.".to_owned();
        it.commands = vec!["latchq status --watch".to_owned()];
    });
}

fn check_disk(report: &mut Report, this: &ThisNode, node: &Node, blocks_publishes: bool) {
    let Some((free, reserve)) = node.free_bytes.zip(node.reserve_bytes) else {
        return;
    };
    if free / 2 >= reserve && !blocks_publishes {
        return;
    }
    let severity = if blocks_publishes {
        Severity::Critical
    } else {
        Severity::Warning
    };
    report.add(Kind::DiskLow, severity, &node.name, |it| {
        let state = if blocks_publishes {
            "down to its reserve, so publishes are refused"
        } else {
            "near its reserve"
        };
        it.summary = format!("The disk of node {} is {state}.", node.name);
        it.evidence = vec![format!(
            "{} is free, and publishes stop at {}",
            ByteSize(free),
            ByteSize(reserve)
        )];
        it.advice = "Free space on that disk or enlarge it, or work off or purge the largest queue.".to_owned();
        let queues = this.group.queue_summaries(String::new());
        let largest = queues.map(|queue| (queue.counts.bytes, queue.name)).max();
        it.commands = vec![match largest.filter(|(bytes, _)| *bytes > 0) {
            Some((bytes, queue)) => {
                it.evidence
                    .push(format!("the largest queue is {queue}, with {}", ByteSize(bytes)));
                format!("latchq queue show {queue}")
            }
            None => "latchq status --watch".to_owned(),
        }];
    });
}

fn check_certificate(report: &mut Report, node: &Node) {
    let Some(expires) = node.certificate_expires_unix_ms else {
        return;
    };
    let days = Time(expires).since(wall_time()).as_secs() / DAY.as_secs();
    if days >= CERTIFICATE_WARNING_DAYS {
        return;
    }
    let severity = if days < CERTIFICATE_CRITICAL_DAYS {
        Severity::Critical
    } else {
        Severity::Warning
    };
    report.add(Kind::CertificateExpires, severity, &node.name, |it| {
        it.summary = format!(
            "The certificate of node {} has {} left.",
            node.name,
            counted(days, "whole day")
        );
        it.evidence = vec![format!(
            "it, or its CA, is valid until {}; then peers and clients refuse it",
            moment(expires)
        )];
        it.advice = "Renew it where ca.key is, and copy the files over. No restart is needed.".to_owned();
        it.commands = vec![format!(
            "latchq credentials init CREDENTIALS --renew --nodes {}",
            node.name
        )];
    });
}
