//! How a client library and a node find out that their releases cannot work together.
//!
//! The API only ever gains fields and calls, so releases seldom need this. A release that changes what a call means
//! takes a new protocol number, and goes on speaking the one before it for one more release.

use std::ops::RangeInclusive;

use tonic::metadata::MetadataMap;

/// This build's release.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// The protocols that this release speaks, as a client and as a node.
pub const PROTOCOLS: RangeInclusive<u32> = 1..=1;
/// The request header in which a client library sends its [`Introduction`]. Other callers need none.
pub const HEADER: &str = "latchq-release";

/// A release and the range of numbers that it supports, written as in `0.2.0 1-2`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Introduction {
    pub release: String,
    pub supported: RangeInclusive<u32>,
}

impl Introduction {
    /// Of this release's client library, or of a node as its clients see it.
    pub fn own() -> Introduction {
        Introduction {
            release: RELEASE.to_owned(),
            supported: PROTOCOLS,
        }
    }

    /// `None` if the caller sent none, or one that cannot be read.
    pub fn of_caller(headers: &MetadataMap) -> Option<Introduction> {
        Introduction::parse(headers.get(HEADER)?.to_str().ok()?)
    }

    pub fn parse(text: &str) -> Option<Introduction> {
        let (release, supported) = text.split_once(' ')?;
        latchq_limits::check_name("release", release).ok()?;
        let (oldest, newest) = supported.split_once('-')?;
        Some(Introduction {
            release: release.to_owned(),
            supported: oldest.parse().ok()?..=newest.parse().ok()?,
        })
    }

    /// Whether all that it supports is older than anything that `other` does.
    pub fn is_too_old_for(&self, other: &Introduction) -> bool {
        self.supported.end() < other.supported.start()
    }
}

impl std::fmt::Display for Introduction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} {}-{}",
            self.release,
            self.supported.start(),
            self.supported.end()
        )
    }
}
