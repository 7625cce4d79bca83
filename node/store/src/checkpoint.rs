//! Writing the machine's changes to RocksDB, and giving back the space of what is gone.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use latchq_faults::CrashPoint;
use tokio::time::{Instant, sleep, timeout};

use crate::{SnapshotMeta, State, blocking};

/// The longest that a change waits for a checkpoint. It bounds the replay after a crash when traffic is light.
const CHECKPOINT_AGE: Duration = Duration::from_secs(5);
/// Less waste than this is not worth a compaction.
const TOLERATED_WASTE_BYTES: u64 = 16 << 20;
/// A generous size on disk for one of the machine's records.
const RECORD_BYTES: u64 = 64;

impl State {
    /// Takes checkpoints and reclaims space, until the disk fails.
    pub async fn maintain(&self) -> io::Result<Infallible> {
        let checkpoints = async {
            loop {
                let _ = timeout(CHECKPOINT_AGE, self.0.checkpoint_due.notified()).await;
                self.checkpoint(&mut *self.0.written.lock().await).await?;
                // What `apply` asked for during the checkpoint may be stale, and it will ask again.
                let _ = futures::FutureExt::now_or_never(self.0.checkpoint_due.notified());
            }
        };
        tokio::select! {
            failed = checkpoints => failed,
            failed = self.reclaim() => failed,
        }
    }

    /// Flushes the log and ends background work. It writes no checkpoint, since one may have been cut short.
    pub async fn close(&self) -> io::Result<()> {
        self.lock().database.abandon_compactions();
        self.0.log.sync().await
    }

    /// The changes that it takes are not offered again, so if it fails or is dropped, no later one is written.
    pub(crate) async fn checkpoint(&self, written: &mut SnapshotMeta) -> io::Result<()> {
        let (records, bodies, applied, database) = {
            let replica = &mut *self.lock();
            if replica.applied == *written {
                return Ok(());
            }
            if replica.applying {
                return Err(io::Error::other("an entry could not be applied"));
            }
            if std::mem::replace(&mut replica.checkpointing, true) {
                return Err(io::Error::other("an earlier checkpoint did not finish"));
            }
            replica.unwritten_bytes = 0;
            let bodies = replica.bodies.take_changes(&replica.machine);
            (
                replica.machine.take_changes(),
                bodies,
                replica.applied.clone(),
                replica.database.clone(),
            )
        };
        // A node may apply entries before its own copy is flushed. The checkpoint must not get ahead of the log.
        self.0.log.sync().await?;
        *written = blocking(move || {
            let mut batch = database.batch(bodies.bytes() * 9 / 8);
            batch.set_records(records);
            bodies.add_to(&mut batch, &database)?;
            CrashPoint::BeforeCheckpoint.pass();
            batch.commit(&applied)?;
            CrashPoint::AfterCheckpoint.pass();
            Ok(applied)
        })
        .await?;
        let mut replica = self.lock();
        replica.bodies.written();
        replica.checkpointing = false;
        Ok(())
    }

    /// RocksDB compacts only as it is written to. This makes an idle node's files follow its live data too.
    async fn reclaim(&self) -> io::Result<Infallible> {
        let mut rest_until = Instant::now();
        let mut size_after_last = 0;
        loop {
            sleep(CHECKPOINT_AGE).await;
            let (database, live) = {
                let replica = self.lock();
                let live = replica.machine.body_bytes() + replica.machine.records() as u64 * RECORD_BYTES;
                (replica.database.clone(), live)
            };
            let size = database.file_bytes()?;
            let is_wasteful = size > 2 * live + TOLERATED_WASTE_BYTES;
            if is_wasteful && size != size_after_last && Instant::now() >= rest_until {
                let started = Instant::now();
                size_after_last = blocking(move || database.compact()).await?;
                // The snapshot's hard links would keep the old files.
                self.take_snapshot().await?;
                rest_until = Instant::now() + 4 * started.elapsed();
            }
        }
    }
}
