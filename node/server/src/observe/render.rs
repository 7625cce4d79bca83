//! The API's forms of the names that reports use too.

use latchq_machine::{Blocker, Target, TargetKind};
use latchq_proto::v1;

pub(crate) fn target(target: &Target) -> v1::Target {
    match target.kind {
        TargetKind::Cluster => v1::Target::cluster(),
        TargetKind::Queue => v1::Target::queue(&target.name),
        TargetKind::Consumer => v1::Target::consumer(&target.name),
        TargetKind::Worker => v1::Target::worker(&target.name),
        TargetKind::Named => v1::Target::latch(&target.name),
    }
}

pub(crate) fn blocker_kind(blocker: &Blocker) -> v1::BlockerKind {
    match blocker {
        Blocker::Hold { .. } => v1::BlockerKind::Hold,
        Blocker::NoWorker => v1::BlockerKind::NoWorker,
        Blocker::PoolFull => v1::BlockerKind::PoolFull,
        Blocker::MaxInFlight => v1::BlockerKind::MaxInFlight,
        Blocker::Rate => v1::BlockerKind::Rate,
        Blocker::Purge => v1::BlockerKind::Purge,
    }
}
