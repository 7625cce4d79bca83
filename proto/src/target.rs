use std::fmt;

use crate::Word;
use crate::v1::{Target, TargetKind};

impl Target {
    fn of(kind: TargetKind, name: impl Into<String>) -> Target {
        Target {
            kind: kind.into(),
            name: name.into(),
        }
    }

    /// Every handler in the cluster.
    pub fn cluster() -> Target {
        Target::of(TargetKind::Cluster, "")
    }

    /// Every handler of a queue.
    pub fn queue(name: impl Into<String>) -> Target {
        Target::of(TargetKind::Queue, name)
    }

    /// The handlers with this consumer name, in every worker.
    pub fn consumer(name: impl Into<String>) -> Target {
        Target::of(TargetKind::Consumer, name)
    }

    /// Every handler in the workers with this name.
    pub fn worker(name: impl Into<String>) -> Target {
        Target::of(TargetKind::Worker, name)
    }

    /// The handlers that declare this named latch.
    pub fn latch(name: impl Into<String>) -> Target {
        Target::of(TargetKind::Latch, name)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind() {
            TargetKind::Cluster => f.write_str("the cluster"),
            kind => write!(f, "{} {}", kind.word(), self.name),
        }
    }
}
