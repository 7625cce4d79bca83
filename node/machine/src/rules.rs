use std::fmt;

use minicbor::{Decode, Encode};

/// The number of a version of what `apply` does. One is in force across the cluster, and it only rises.
///
/// A release follows the rules in force, whatever it could do besides. So while a cluster is half upgraded, old and
/// new nodes reach the same state. Once every member supports the next number, the leader logs
/// [`crate::Command::Upgrade`], and all switch at that entry.
///
/// To change what `apply` does:
///
/// 1. Raise [`Rules::NEWEST`], unless no release has that number yet.
/// 2. For a new command or setting, say so in [`crate::Command::needed_rules`]. It is then refused before it is logged,
///    and `apply` needs no branch.
/// 3. For a change to what an existing command does, branch on [`crate::Machine::rules`]. The old branch stays, since a
///    log from before the upgrade may be replayed.
/// 4. Record the new rules, as `tests/rules/recordings.rs` says.
///
/// | Rules | What is new |
/// |---|---|
/// | 1 | Stored format 1 |
/// | 2 | The limits are replicated, and the digest covers answers |
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Rules(pub u32);

impl Rules {
    /// Where every log starts. They are only replayed: a leader upgrades from them before it logs anything else.
    pub const FIRST: Rules = Rules(1);
    /// The oldest that this release can run a cluster under.
    pub const OLDEST: Rules = Rules(2);
    /// The newest that this release knows.
    pub const NEWEST: Rules = if cfg!(feature = "made-up-rules") {
        Rules::MADE_UP
    } else {
        Rules(2)
    };

    pub(crate) const DIGEST_COVERS_ANSWERS: Rules = Rules(2);
    /// Those of a test build that stands in for the next release. They skip tokens, and have one more queue setting.
    pub(crate) const MADE_UP: Rules = Rules(3);
}

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
