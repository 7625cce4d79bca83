//! The gRPC status of each failure.

use latchq_machine::{Refusal, Reply, TargetKind};
use latchq_proto::reason;
use tonic::{Code, Status};

use crate::group::GroupError;
pub(crate) use crate::net::status::{invalid, unavailable, with_reason};

impl From<GroupError> for Status {
    fn from(error: GroupError) -> Status {
        let message = error.to_string();
        match error {
            GroupError::Refused(refusal) => refused(&refusal, None),
            GroupError::NeedsUpgrade { .. } => with_reason(Code::FailedPrecondition, "UPGRADE_UNFINISHED", message),
            GroupError::NoQuorum { .. } => with_reason(Code::Unavailable, "NO_QUORUM", message),
            GroupError::SlowLeader
            | GroupError::NotLeader
            | GroupError::Overloaded
            | GroupError::Stopping
            | GroupError::Failed(_)
            | GroupError::Raft(_) => unavailable(message),
        }
    }
}

pub(super) fn stopping() -> Status {
    GroupError::Stopping.into()
}

pub(super) fn unexpected(reply: Reply) -> Status {
    with_reason(
        Code::FailedPrecondition,
        "REQUEST_ID_REUSED",
        format!("the request id was used for another kind of call, which got {reply:?}"),
    )
}

pub(super) fn classify(refusal: &Refusal) -> (Code, &'static str) {
    match refusal {
        Refusal::NoSuchTarget(_)
        | Refusal::NoSuchTopic(_)
        | Refusal::NotSubscribed { .. }
        | Refusal::NoSuchParty { .. } => (Code::NotFound, "UNKNOWN_NAME"),
        Refusal::NoSubscriber(_) => (Code::FailedPrecondition, "NO_SUBSCRIBER"),
        Refusal::QueueFull { .. } => (Code::ResourceExhausted, "QUEUE_FULL"),
        Refusal::OutOfRecords => (Code::ResourceExhausted, "CLUSTER_FULL"),
        Refusal::TooMany { .. } => (Code::ResourceExhausted, "TOO_MANY"),
        Refusal::NoSuchHold { .. } => (Code::FailedPrecondition, "NO_SUCH_HOLD"),
        Refusal::HoldLost { .. } => (Code::FailedPrecondition, reason::HOLD_LOST),
        Refusal::DiskLow(_) => (Code::ResourceExhausted, "DISK_LOW"),
        Refusal::ReservedHold { .. }
        | Refusal::NoSuchConsumer { .. }
        | Refusal::BadPoolMax { .. }
        | Refusal::BadPoolMin { .. }
        | Refusal::TooLargeForTopic { .. } => (Code::InvalidArgument, "INVALID"),
        Refusal::LatchDiffers(_) => (Code::AlreadyExists, "LATCH_DIFFERS"),
        Refusal::InUse { .. } => (Code::FailedPrecondition, "IN_USE"),
        Refusal::WorkerGone => (Code::FailedPrecondition, reason::WORKER_GONE),
        Refusal::StaleAttachment => (Code::Unavailable, "STALE_ATTACHMENT"),
        Refusal::OutOfSequence { .. } => (Code::FailedPrecondition, "OUT_OF_SEQUENCE"),
        Refusal::ProducerForgotten => (Code::FailedPrecondition, reason::PRODUCER_FORGOTTEN),
        Refusal::RequestForgotten => (Code::FailedPrecondition, "REQUEST_FORGOTTEN"),
    }
}

/// `suggestion` is the known name nearest to an unknown one.
pub(super) fn refused(refusal: &Refusal, suggestion: Option<String>) -> Status {
    let advice = suggestion
        .map(|nearest| format!("did you mean {nearest}?"))
        .or_else(|| advice(refusal));
    let message = match advice {
        Some(advice) => format!("{refusal}; {advice}"),
        None => refusal.to_string(),
    };
    let (code, reason) = classify(refusal);
    with_reason(code, reason, message)
}

fn advice(refusal: &Refusal) -> Option<String> {
    Some(match refusal {
        Refusal::NoSuchTarget(target) => match (target.kind, &target.name) {
            (TargetKind::Queue, name) => format!("see `latchq queue list`, or make it with `latchq queue set {name}`"),
            (TargetKind::Named, name) => {
                format!("see `latchq latch list`, or make it with `latchq latch create {name}`")
            }
            _ => "see `latchq pool list`".to_owned(),
        },
        Refusal::NoSuchTopic(_) => "see `latchq topic list`".to_owned(),
        Refusal::NoSuchHold { .. } => "name the one to release with --hold".to_owned(),
        _ => return None,
    })
}
