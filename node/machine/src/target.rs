use std::fmt;

use minicbor::{Decode, Encode};

/// What a latch belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Target {
    #[n(0)]
    pub kind: TargetKind,
    /// Empty for the cluster.
    #[n(1)]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(index_only)]
pub enum TargetKind {
    #[n(0)]
    Cluster,
    #[n(1)]
    Queue,
    #[n(2)]
    Consumer,
    #[n(3)]
    Worker,
    #[n(4)]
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
