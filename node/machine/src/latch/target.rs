use std::fmt;

use serde::{Deserialize, Serialize};

/// What a latch belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    pub kind: TargetKind,
    /// Empty for the cluster.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TargetKind {
    Cluster,
    Queue,
    Consumer,
    Worker,
    Named,
}

impl Target {
    pub const CLUSTER: Target = Target {
        kind: TargetKind::Cluster,
        name: String::new(),
    };

    pub fn queue(name: &str) -> Target {
        Target {
            kind: TargetKind::Queue,
            name: name.to_owned(),
        }
    }

    pub fn consumer(name: &str) -> Target {
        Target {
            kind: TargetKind::Consumer,
            name: name.to_owned(),
        }
    }

    pub fn worker(name: &str) -> Target {
        Target {
            kind: TargetKind::Worker,
            name: name.to_owned(),
        }
    }

    pub fn named(name: &str) -> Target {
        Target {
            kind: TargetKind::Named,
            name: name.to_owned(),
        }
    }
}

impl TargetKind {
    pub fn noun(self) -> &'static str {
        match self {
            TargetKind::Cluster => "cluster",
            TargetKind::Queue => "queue",
            TargetKind::Consumer => "consumer",
            TargetKind::Worker => "worker",
            TargetKind::Named => "latch",
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            TargetKind::Cluster => f.write_str("the cluster"),
            kind => write!(f, "{} {}", kind.noun(), self.name),
        }
    }
}
