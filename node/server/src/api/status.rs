//! The gRPC status of each failure.

use std::collections::HashMap;
use std::time::Duration;

use latchq_machine::{Refusal, Reply, TargetKind};
use latchq_proto::{ERROR_DOMAIN, reason};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

pub(crate) fn with_reason(code: Code, reason: &str, message: impl Into<String>) -> Status {
    let mut details = ErrorDetails::with_error_info(reason, ERROR_DOMAIN, HashMap::new());
    match code {
        Code::Unavailable => details.set_retry_info(Some(Duration::from_millis(100))),
        Code::ResourceExhausted => details.set_retry_info(Some(Duration::from_secs(1))),
        _ => &mut details,
    };
    Status::with_error_details(code, message, details)
}

pub(crate) fn invalid(message: impl Into<String>) -> Status {
    with_reason(Code::InvalidArgument, "INVALID", message)
}

pub(crate) fn unavailable(message: impl Into<String>) -> Status {
    with_reason(Code::Unavailable, "UNAVAILABLE", message)
}

pub(crate) fn stopping() -> Status {
    unavailable("this node is stopping")
}

pub(crate) fn no_quorum(node: &str) -> Status {
    let message = format!("no quorum: node {node} is not in touch with a majority of the nodes; see `latchq status`");
    with_reason(Code::Unavailable, "NO_QUORUM", message)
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
        Refusal::ReservedHold { .. } | Refusal::BadPool(_) | Refusal::TooLargeForTopic(_) => {
            (Code::InvalidArgument, "INVALID")
        }
        Refusal::LatchDiffers(_) => (Code::AlreadyExists, "LATCH_DIFFERS"),
        Refusal::InUse { .. } => (Code::FailedPrecondition, "IN_USE"),
        Refusal::WorkerGone => (Code::FailedPrecondition, reason::WORKER_GONE),
        Refusal::StaleAttachment => (Code::Unavailable, "STALE_ATTACHMENT"),
        Refusal::OutOfSequence { .. } => (Code::FailedPrecondition, "OUT_OF_SEQUENCE"),
        Refusal::ProducerForgotten => (Code::FailedPrecondition, reason::PRODUCER_FORGOTTEN),
        Refusal::RequestForgotten => (Code::FailedPrecondition, "REQUEST_FORGOTTEN"),
    }
}

pub(crate) fn refused(refusal: &Refusal, suggestion: Option<String>) -> Status {
    let advice = match (suggestion, refusal) {
        (Some(nearest), _) => format!("; did you mean {nearest}?"),
        (None, Refusal::NoSuchTarget(target)) => match target.kind {
            TargetKind::Queue => {
                format!(
                    "; see `latchq queue list`, or make it with `latchq queue set {}`",
                    target.name
                )
            }
            TargetKind::Named => {
                format!(
                    "; see `latchq latch list`, or make it with `latchq latch create {}`",
                    target.name
                )
            }
            _ => "; see `latchq pool list`".to_owned(),
        },
        (None, Refusal::NoSuchTopic(_)) => "; see `latchq topic list`".to_owned(),
        (None, Refusal::NoSuchHold { .. }) => "; name the one to release with --hold".to_owned(),
        (None, _) => String::new(),
    };
    let (code, reason) = classify(refusal);
    with_reason(code, reason, format!("{refusal}{advice}"))
}
