//! Each kind of fault: how it is injected, and how to tell that it fired. `Testbed::heal` ends them all.

mod network;
mod storage;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use latchq::Signal;
use latchq_faults::CrashPoint;
pub use network::cut_off;
use rand::RngExt;
use rand::rngs::SmallRng;

use crate::testbed::Testbed;
use crate::testbed::shim::Control;
use crate::traffic::LEASE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    KillOne,
    KillAll,
    StopOne,
    FreezeNode,
    KillWorker,
    StopWorker,
    FreezeWorker,
    CutOffWorker,
    Partition,
    OneWayPartition,
    PartialPartition,
    FlappingLinks,
    Delay,
    PacketLoss,
    ResetConnections,
    RefuseConnections,
    PowerLossOne,
    PowerLossAll,
    DiskLow,
    DiskFull,
    SlowFsync,
    FailingFsync,
    FlippedBit,
    ShortenedFile,
    MissingFile,
    WipeNode,
    ClockJump,
    RemoveNode,
    TransferLeader,
    /// Restarts a node with the other of two releases.
    SwapBinary,
    CrashBeforeFlush,
    CrashAfterFlush,
    CrashAtNewLogFile,
    CrashBeforeCheckpoint,
    CrashAfterCheckpoint,
    CrashDuringPurge,
    CrashOnSnapshotReceived,
    CrashOnSnapshotStaged,
    CrashOnSnapshotPromoted,
}

/// What shows that a fault has had an effect.
pub enum Evidence {
    /// It was seen, or not, during the injection.
    Known(bool),
    /// The count before.
    TrafficDisturbed(u64),
    PacketsLost,
    PublishRefused(u64),
    ShimHit(usize, Control),
    /// The node has written this in its log more times than it had.
    Logged(usize, String, usize),
    Either(Box<[Evidence; 2]>),
}

impl Evidence {
    fn logged(testbed: &Testbed, node: usize, text: impl Into<String>) -> Evidence {
        let text = text.into();
        let before = testbed.cluster.nodes[node].output().matches(&text).count();
        Evidence::Logged(node, text, before)
    }

    pub fn is_in(&self, testbed: &Testbed) -> Result<bool> {
        Ok(match self {
            Evidence::Known(fired) => *fired,
            Evidence::TrafficDisturbed(before) => testbed.network.disturbed.load(Relaxed) > *before,
            Evidence::PacketsLost => testbed.network.packets_lost()? > 0,
            Evidence::PublishRefused(before) => testbed.disk_refusals.load(Relaxed) > *before,
            Evidence::ShimHit(node, counter) => testbed.machines[*node].shim.get(*counter)? > 0,
            Evidence::Logged(node, text, before) => {
                testbed.cluster.nodes[*node].output().matches(text).count() > *before
            }
            Evidence::Either(both) => both[0].is_in(testbed)? || both[1].is_in(testbed)?,
        })
    }
}

impl Fault {
    pub fn name(self) -> String {
        self.to_possible_value().expect("none is skipped").get_name().to_owned()
    }

    pub fn needs_own_disks(self) -> bool {
        matches!(
            self,
            Fault::PowerLossOne | Fault::PowerLossAll | Fault::DiskLow | Fault::DiskFull
        )
    }

    pub fn needs_root(self) -> bool {
        self.needs_own_disks() || self == Fault::PacketLoss
    }

    /// The promises hold while a majority keep their disks, so a round has at most one of these.
    pub fn loses_a_disk(self) -> bool {
        matches!(
            self,
            Fault::FlippedBit | Fault::ShortenedFile | Fault::MissingFile | Fault::WipeNode | Fault::RemoveNode
        )
    }

    fn crash_point(self) -> Option<CrashPoint> {
        Some(match self {
            Fault::CrashBeforeFlush => CrashPoint::BeforeFlush,
            Fault::CrashAfterFlush => CrashPoint::AfterFlush,
            Fault::CrashAtNewLogFile => CrashPoint::NewLogFile,
            Fault::CrashBeforeCheckpoint => CrashPoint::BeforeCheckpoint,
            Fault::CrashAfterCheckpoint => CrashPoint::AfterCheckpoint,
            Fault::CrashDuringPurge => CrashPoint::DuringPurge,
            Fault::CrashOnSnapshotReceived => CrashPoint::SnapshotReceived,
            Fault::CrashOnSnapshotStaged => CrashPoint::SnapshotStaged,
            Fault::CrashOnSnapshotPromoted => CrashPoint::SnapshotPromoted,
            _ => return None,
        })
    }

    /// They need a cluster that is making progress, so they go first in a round.
    pub fn needs_progress(self) -> bool {
        matches!(self, Fault::RemoveNode | Fault::TransferLeader | Fault::DiskLow) || self.crash_point().is_some()
    }

    /// How long it should last at the least.
    pub fn lasts(self, rng: &mut SmallRng) -> Duration {
        match self {
            Fault::FreezeWorker => rng.random_range(LEASE..3 * LEASE),
            Fault::CutOffWorker => rng.random_range(2 * LEASE..3 * LEASE),
            Fault::FreezeNode | Fault::FlappingLinks | Fault::SlowFsync => rng.random_range(LEASE / 3..3 * LEASE),
            _ => rng.random_range(LEASE / 8..2 * LEASE),
        }
    }

    pub async fn inject(self, testbed: &mut Testbed, rng: &mut SmallRng) -> Result<Evidence> {
        let count = testbed.machines.len();
        let worker = rng.random_range(0..testbed.workers.len());
        let anyone = rng.random_range(0..count);
        let picks_leader = rng.random_bool(0.4);
        let leader = testbed.leader().await;
        let node = leader.filter(|_| picks_leader).unwrap_or(anyone);
        let name = testbed.cluster.nodes[node].name.clone();
        let client = testbed.cluster.client();
        let victim = match self {
            Fault::KillWorker | Fault::StopWorker | Fault::FreezeWorker | Fault::CutOffWorker => {
                &testbed.workers[worker].name
            }
            Fault::KillAll | Fault::PowerLossAll | Fault::Delay | Fault::PacketLoss | Fault::ResetConnections => "all",
            _ => &name,
        };
        testbed.note(format!(
            "{} on {victim}; the leader is {:?}",
            self.name(),
            leader.map(|it| format!("n{}", it + 1))
        ));
        testbed.reap().await?;
        let is_running = testbed.cluster.nodes[node].process_id().is_some();
        match self {
            Fault::KillOne => testbed.kill(&[node]).await?,
            Fault::KillAll => testbed.kill(&Vec::from_iter(0..count)).await?,
            Fault::StopOne if is_running => testbed.stop(node).await?,
            Fault::SwapBinary => return Ok(Evidence::Known(testbed.swap_binary(node, rng.random()).await?)),
            Fault::FreezeNode if is_running => {
                testbed.note_frozen(name);
                testbed.cluster.nodes[node].signal(Signal::SIGSTOP)?;
            }
            Fault::StopOne | Fault::FreezeNode => {}
            Fault::KillWorker | Fault::StopWorker | Fault::FreezeWorker => {
                let signal = match self {
                    Fault::KillWorker => Signal::SIGKILL,
                    Fault::StopWorker => Signal::SIGTERM,
                    _ => {
                        testbed.note_frozen(testbed.workers[worker].name.clone());
                        Signal::SIGSTOP
                    }
                };
                testbed.workers[worker].signal(signal);
                return Ok(Evidence::Known(true));
            }
            Fault::ClockJump => {
                let seconds = [-86_400, -5, 5, 3600, 400 * 86_400][rng.random_range(0..5)];
                testbed.machines[node].shim.set(Control::ClockOffsetSeconds, seconds)?;
                return Ok(Evidence::ShimHit(node, Control::ClockHits));
            }
            Fault::RemoveNode => {
                testbed.machines[node].may_refuse = true;
                // It may be the last that has the previous release.
                testbed.releases.may_have_upgraded = true;
                return Ok(Evidence::Known(client.remove_node(&name).await.is_ok()));
            }
            Fault::TransferLeader => return Ok(Evidence::Known(client.transfer_leader(None).await.is_ok())),
            Fault::CutOffWorker
            | Fault::Partition
            | Fault::OneWayPartition
            | Fault::PartialPartition
            | Fault::FlappingLinks
            | Fault::Delay
            | Fault::PacketLoss
            | Fault::ResetConnections
            | Fault::RefuseConnections => {
                return network::inject(self, testbed, node, worker, rng).await;
            }
            _ => return storage::inject(self, testbed, node, leader, rng).await,
        }
        Ok(Evidence::Known(is_running))
    }
}
