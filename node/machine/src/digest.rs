//! How a replica finds out that it has diverged.
//!
//! Each replica folds its grants and its answers into one hash. The leader puts its latest in every entry. A replica
//! that had another hash at that point stops, before it serves anything more from a wrong state.

use std::collections::VecDeque;

use minicbor::{Decode, Encode};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Fault;

/// How many entries back a replica can still check the leader's digest.
const DIGESTS_KEPT: usize = 1024;

/// The hash of all that a replica has granted and answered, after a number of entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct StateDigest {
    #[n(0)]
    pub entries: u64,
    #[n(1)]
    pub hash: u64,
}

impl StateDigest {
    pub(crate) fn fold(&mut self, bytes: &[u8]) {
        self.hash = xxh3_64_with_seed(bytes, self.hash);
    }
}

/// This replica's digest after each of its last entries, oldest first.
#[derive(Default)]
pub(crate) struct RecentDigests(VecDeque<StateDigest>);

impl RecentDigests {
    pub fn push(&mut self, digest: StateDigest) {
        if self.0.len() == DIGESTS_KEPT {
            self.0.pop_front();
        }
        self.0.push_back(digest);
    }

    /// One that is too old to be kept here passes.
    pub fn check(&self, leaders: StateDigest) -> Result<(), Fault> {
        match self.0.binary_search_by_key(&leaders.entries, |own| own.entries) {
            Ok(at) if self.0[at] != leaders => Err(Fault::Diverged {
                entries: leaders.entries,
            }),
            _ => Ok(()),
        }
    }
}
