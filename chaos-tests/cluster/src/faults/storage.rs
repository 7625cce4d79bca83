//! Faults of power, disks and files, and crashes between two steps of a change on disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use latchq_faults::CrashPoint;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::{Evidence, Fault};
use crate::testbed::disk::Disk;
use crate::testbed::shim::Control;
use crate::testbed::{DISK_RESERVE_BYTES, Testbed};

/// What of a data directory gets damaged, and how often.
const DAMAGED_PARTS: [(&str, u32); 5] = [
    ("groups/1/log", 6),
    ("groups/1/state", 4),
    ("groups/1/log.mark", 2),
    ("groups/1/rules", 1),
    ("identity.json", 2),
];

pub async fn inject(
    fault: Fault,
    testbed: &mut Testbed,
    node: usize,
    leader: Option<usize>,
    rng: &mut SmallRng,
) -> Result<Evidence> {
    let refusal = Evidence::PublishRefused(testbed.disk_refusals.load(Relaxed));
    let machine = &mut testbed.machines[node];
    match fault {
        Fault::PowerLossOne => lose_power(testbed, &[node]).await,
        Fault::PowerLossAll => lose_power(testbed, &Vec::from_iter(0..testbed.machines.len())).await,
        Fault::DiskLow => {
            if let Some(disk) = &machine.disk {
                disk.fill(DISK_RESERVE_BYTES * 3 / 4)?;
            }
            Ok(refusal)
        }
        Fault::DiskFull => {
            machine.may_exit = true;
            let stopped = Evidence::logged(testbed, node, "No space left");
            if let Some(disk) = &testbed.machines[node].disk {
                disk.fill(0)?;
            }
            Ok(Evidence::Either([refusal, stopped].into()))
        }
        Fault::SlowFsync => {
            machine
                .shim
                .set(Control::FsyncDelayMs, [30, 400, 60_000][rng.random_range(0..3)])?;
            Ok(Evidence::ShimHit(node, Control::FsyncHits))
        }
        Fault::FailingFsync => {
            machine.may_exit = true;
            machine.shim.set(Control::FsyncFails, 1)?;
            Ok(Evidence::ShimHit(node, Control::FsyncHits))
        }
        Fault::WipeNode => {
            testbed.wipe(node).await?;
            testbed.start_node(node).await?;
            Ok(Evidence::Known(true))
        }
        Fault::FlippedBit | Fault::ShortenedFile | Fault::MissingFile => {
            damage(fault, testbed, node, leader, rng).await
        }
        _ => crash_at(fault.crash_point().expect("the rest are crashes"), testbed, node, rng).await,
    }
}

async fn lose_power(testbed: &mut Testbed, nodes: &[usize]) -> Result<Evidence> {
    // A kill flushes nothing, so it may come first. That way every node stops at the same moment.
    testbed.kill(nodes).await?;
    let disks: Vec<_> = nodes
        .iter()
        .filter_map(|node| testbed.machines[*node].disk.as_ref())
        .collect();
    disks.iter().copied().try_for_each(Disk::cut_power)?;
    disks.iter().copied().try_for_each(Disk::restore_power)?;
    Ok(Evidence::Known(!disks.is_empty()))
}

/// Half of the crashes take the power with them, where that can be done.
async fn crash_at(point: CrashPoint, testbed: &mut Testbed, node: usize, rng: &mut SmallRng) -> Result<Evidence> {
    const WAIT: Duration = Duration::from_secs(15);
    if matches!(
        point,
        CrashPoint::SnapshotReceived | CrashPoint::SnapshotStaged | CrashPoint::SnapshotPromoted
    ) {
        testbed.kill(&[node]).await?;
        let _ = tokio::time::timeout(WAIT, left_behind(testbed)).await;
    }
    let crashed = Evidence::logged(testbed, node, format!("crashing at {point:?}"));
    testbed.machines[node].may_exit = true;
    fs::write(&testbed.machines[node].crash_file, format!("{point:?}"))?;
    testbed.start_node(node).await?;
    let has_crashed = tokio::time::timeout(WAIT / 2, testbed.cluster.nodes[node].exit())
        .await
        .is_ok();
    testbed.network.refuse(testbed.machines[node].host).await;
    if rng.random() && has_crashed {
        lose_power(testbed, &[node]).await?;
    }
    Ok(Evidence::Known(crashed.is_in(testbed)?))
}

/// Waits until the running nodes have purged all that a node which has just been killed could have.
async fn left_behind(testbed: &Testbed) -> Result<()> {
    let client = testbed.cluster.client();
    let reached = client
        .status()
        .await?
        .nodes
        .iter()
        .filter_map(|node| node.applied)
        .max()
        .unwrap_or(0)
        + 20;
    while client
        .status()
        .await?
        .nodes
        .iter()
        .any(|node| node.applied.is_some() && node.purged <= Some(reached))
    {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

fn files_in(path: &Path) -> Vec<PathBuf> {
    let mut files = match fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files_in(&entry.path())).collect(),
        Err(_) => Vec::from_iter(
            path.metadata()
                .is_ok_and(|file| file.len() > 0)
                .then(|| path.to_owned()),
        ),
    };
    files.sort();
    files
}

/// The damaged node starts again and the leader stops, so that it would lead if it could.
async fn damage(
    fault: Fault,
    testbed: &mut Testbed,
    node: usize,
    leader: Option<usize>,
    rng: &mut SmallRng,
) -> Result<Evidence> {
    testbed.kill(&[node]).await?;
    let dir = &testbed.cluster.nodes[node].dir;
    let (part, _) = DAMAGED_PARTS.choose_weighted(rng, |(_, weight)| *weight)?;
    let mut files = files_in(&dir.join(part));
    // RocksDB never reads its own diary or options.
    files.retain(|path| {
        !path.file_name().is_some_and(|name| {
            ["LOG", "OPTIONS"]
                .iter()
                .any(|it| name.to_string_lossy().starts_with(it))
        })
    });
    let Some(path) = (if rng.random() { files.last() } else { files.choose(rng) }) else {
        return Ok(Evidence::Known(false));
    };
    let mut bytes = fs::read(path)?;
    // Most of a log file is padding.
    let used: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at] != 0).collect();
    let at = used.choose(rng).copied().unwrap_or(0);
    match fault {
        Fault::FlippedBit => {
            bytes[at] ^= 1 << rng.random_range(0..8);
            fs::write(path, bytes)
        }
        Fault::ShortenedFile => fs::write(path, &bytes[..at]),
        _ => fs::remove_file(path),
    }?;
    if let Some(disk) = &testbed.machines[node].disk {
        disk.flush()?;
    }
    testbed.note(format!("{} in {}, at byte {at}", fault.name(), path.display()));
    testbed.machines[node].may_refuse = true;
    testbed.machines[node].is_suspect = true;
    testbed.start_node(node).await?;
    testbed.kill(leader.filter(|leader| *leader != node).as_slice()).await?;
    Ok(Evidence::Known(true))
}
