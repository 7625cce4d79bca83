//! Crash points and planted bugs. Without the feature `enabled`, which only the chaos tests turn on, they compile to
//! nothing.

use std::sync::LazyLock;

/// Names the one [`Bug`] that a process has.
pub const BUG_VARIABLE: &str = "LATCHQ_PLANTED_BUG";
/// Names a file. A process dies on reaching the [`CrashPoint`] that the file names.
pub const CRASH_FILE_VARIABLE: &str = "LATCHQ_CRASH_FILE";

/// A broken promise, which shows that the checkers can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    NoFsync,
    GrantPastLatch,
    EarlyDrain,
    LostRetryCount,
    NoProducerDedup,
    PoolOverBound,
    LeaseIgnored,
    DeadLetterDropped,
}

impl Bug {
    #[inline]
    pub fn is_planted(self) -> bool {
        static PLANTED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var(BUG_VARIABLE).ok());
        cfg!(feature = "enabled") && PLANTED.as_ref().is_some_and(|planted| *planted == format!("{self:?}"))
    }
}

/// A moment between two steps of a change on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CrashPoint {
    BeforeFlush,
    AfterFlush,
    NewLogFile,
    BeforeCheckpoint,
    AfterCheckpoint,
    DuringPurge,
    SnapshotReceived,
    SnapshotStaged,
    SnapshotPromoted,
    /// These three are in the upgrade of a directory of format 1.
    UpgradeBegun,
    UpgradeMoved,
    UpgradeConverted,
}

impl CrashPoint {
    #[inline]
    pub fn pass(self) {
        if cfg!(feature = "enabled")
            && let Some(path) = std::env::var_os(CRASH_FILE_VARIABLE)
            && std::fs::read_to_string(path).is_ok_and(|armed| armed == format!("{self:?}"))
        {
            eprintln!("crashing at {self:?}");
            std::process::abort();
        }
    }
}
