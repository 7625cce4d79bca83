//! gRPC statuses, each with a reason that a program can branch on.

use std::collections::HashMap;
use std::time::Duration;

use latchq_proto::ERROR_DOMAIN;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

pub(crate) fn with_reason(code: Code, reason: &str, message: impl Into<String>) -> Status {
    let retry_after = match code {
        Code::Unavailable => Some(Duration::from_millis(100)),
        Code::ResourceExhausted => Some(Duration::from_secs(1)),
        _ => None,
    };
    let mut details = ErrorDetails::with_error_info(reason, ERROR_DOMAIN, HashMap::new());
    if retry_after.is_some() {
        details.set_retry_info(retry_after);
    }
    Status::with_error_details(code, message, details)
}

pub(crate) fn invalid(message: impl Into<String>) -> Status {
    with_reason(Code::InvalidArgument, "INVALID", message)
}

pub(crate) fn unavailable(message: impl Into<String>) -> Status {
    with_reason(Code::Unavailable, "UNAVAILABLE", message)
}
