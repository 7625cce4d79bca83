//! How two nodes find out that their releases cannot work together.
//!
//! They can if there are rules that both support. Release 0.1.0 speaks another protocol altogether, so to this one it
//! looks like a node that has none of its calls.

use latchq_machine::Rules;
use latchq_proto::reason::RELEASE_MISMATCH;
use latchq_proto::release::{HEADER, Introduction};
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Status};
use tonic_types::StatusExt;

use crate::net::status::with_reason;

pub(crate) const RELEASE: &str = if cfg!(feature = "made-up-rules") {
    "made-up"
} else {
    latchq_proto::release::RELEASE
};

fn own() -> Introduction {
    Introduction {
        release: RELEASE.to_owned(),
        supported: Rules::OLDEST.0..=Rules::NEWEST.0,
    }
}

/// A request that names this release.
pub(super) fn request<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    let introduction = own().to_string().parse().expect("a crate's version is ASCII");
    request.metadata_mut().insert(HEADER, introduction);
    request
}

/// Refuses a caller that has no rules in common with this node. The refusal's text is this node's introduction.
pub(crate) fn check_caller(headers: &MetadataMap) -> Result<(), Status> {
    let own = own();
    match Introduction::of_caller(headers) {
        Some(caller) if !caller.is_too_old_for(&own) && !own.is_too_old_for(&caller) => Ok(()),
        _ => Err(with_reason(Code::FailedPrecondition, RELEASE_MISMATCH, own.to_string())),
    }
}

/// The answer to each call of a node of 0.1.0, which logs it after this node's name.
pub(crate) fn refusal_of_first_release() -> Status {
    Status::failed_precondition(format!(
        "it runs latchq {RELEASE}, which cannot work with 0.1.0; upgrade this node too"
    ))
}

/// If a probe of `node` failed because of its release, says so, and what to do.
pub(super) fn explain_mismatch(node: &str, failure: &Status) -> Option<String> {
    if failure.code() == Code::Unimplemented {
        return Some(format!(
            "node {node} runs latchq 0.1.0, which cannot work with {RELEASE}; upgrade it"
        ));
    }
    if failure.get_details_error_info()?.reason != RELEASE_MISMATCH {
        return None;
    }
    let theirs = Introduction::parse(failure.message())?;
    Some(format!(
        "node {node} runs latchq {}, which cannot work with {RELEASE}; upgrade a cluster one release at a time",
        theirs.release
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(introduction: &str) -> Result<(), Status> {
        let mut headers = MetadataMap::new();
        headers.insert(HEADER, introduction.parse().unwrap());
        check_caller(&headers)
    }

    #[test]
    fn nodes_talk_if_they_have_rules_in_common() {
        let (oldest, newest) = (Rules::OLDEST.0, Rules::NEWEST.0);
        assert!(check_caller(request(()).metadata()).is_ok());
        assert!(check(&format!("earlier {}-{oldest}", oldest - 1)).is_ok());
        assert!(check(&format!("later {newest}-{}", newest + 1)).is_ok());
        assert!(check(&format!("much-earlier 0-{}", oldest - 1)).is_err());
        assert!(check("no introduction").is_err());

        let refusal = check(&format!("much-later {}-99", newest + 1)).unwrap_err();
        let said = explain_mismatch("n2", &refusal).unwrap();
        assert!(
            said.starts_with(&format!("node n2 runs latchq {RELEASE}, which")),
            "{said}"
        );
        assert_eq!(explain_mismatch("n2", &Status::unavailable("down")), None);
    }
}
