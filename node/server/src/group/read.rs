//! Reading the local replica, as it is or once it is current.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use latchq_machine::{Machine, MessageId, Outbox, QueueId, Rules, Token, WorkerId};
use latchq_store::SnapshotFiles;
use openraft::ReadPolicy;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::{Group, GroupError, Leader, RETRY_PAUSE};

impl Group {
    /// Looks at the local replica, which may be old. `apply` waits meanwhile, so for long lists see `pages`.
    pub fn view<T>(&self, look: impl FnOnce(&Machine) -> T) -> T {
        look(self.state.lock().machine())
    }

    /// The rules in force, as far as this replica knows.
    pub fn rules(&self) -> Rules {
        self.view(Machine::rules)
    }

    /// The index of the last applied entry, as it changes.
    pub fn watch_applied(&self) -> watch::Receiver<u64> {
        self.state.watch_applied()
    }

    /// Waits until this node has applied the entry with this index.
    pub async fn applied(&self, index: u64) -> Result<(), GroupError> {
        let mut applied = self.watch_applied();
        self.bounded(async {
            let reached = applied.wait_for(|applied| *applied >= index).await;
            reached.map(drop).map_err(|_| GroupError::Stopping)
        })
        .await
    }

    /// Waits until the local replica holds everything that was committed before the call. A view is then linearizable.
    pub async fn catch_up(&self) -> Result<(), GroupError> {
        let index = self.bounded(async { Ok(self.leaders_read_index().await) }).await?;
        self.applied(index).await?;

        // A cluster has a leader just before it has that leader's first commands, such as the hold of `--start-paused`.
        let has_begun = |machine: &Machine| machine.is_founded() && machine.rules() >= Rules::OLDEST;
        let mut applied = self.watch_applied();
        self.bounded(async {
            while !self.view(has_begun) {
                applied.changed().await.map_err(|_| GroupError::Stopping)?;
            }
            Ok(())
        })
        .await
    }

    /// Asks whoever leads, until one answers.
    async fn leaders_read_index(&self) -> u64 {
        let mut leader = self.leader.subscribe();
        loop {
            let current = leader.borrow_and_update().clone();
            tokio::select! {
                index = self.ask_for_read_index(current) => match index {
                    Some(index) => return index,
                    None => sleep(RETRY_PAUSE).await,
                },
                _ = leader.changed() => {}
            }
        }
    }

    async fn ask_for_read_index(&self, leader: Option<Leader>) -> Option<u64> {
        let leader = leader?;
        if leader.id == self.own_id {
            self.read_index().await.ok()
        } else {
            self.links.to(leader.id, &leader.member).read_index().await.ok()
        }
    }

    /// On the leader: confirms with a majority that it still leads, and returns the index that a read must wait for.
    pub async fn read_index(&self) -> Result<u64, GroupError> {
        let confirmed = self.raft.get_read_log_id(ReadPolicy::ReadIndex).await;
        let (read, _) = confirmed.map_err(GroupError::raft)?;
        Ok(read.index())
    }

    /// Has `woken` notified whenever the worker's outbox may have changed.
    pub fn add_sender(&self, worker: WorkerId, woken: Arc<Notify>) {
        self.state.lock().add_sender(worker, woken);
    }

    pub fn remove_sender(&self, worker: WorkerId, woken: &Arc<Notify>) {
        self.state.lock().remove_sender(worker, woken);
    }

    /// [`Machine::outbox`], and the bodies of its grants. One that has been finished during the read is empty.
    pub async fn read_outbox(
        &self,
        worker: WorkerId,
        attachment: u64,
        after: Token,
        most_bytes: u64,
    ) -> Result<(Outbox, Vec<Bytes>), GroupError> {
        let (outbox, read) = {
            let replica = self.state.lock();
            let outbox = replica.machine().outbox(worker, attachment, after, most_bytes)?;
            let read = replica.read_bodies(outbox.grants.iter().map(|grant| (grant.queue, grant.ids.clone())));
            (outbox, read)
        };
        let bodies = read.finish().await.map_err(|error| self.fail(error))?;
        Ok((outbox, bodies))
    }

    /// Empty if the message is finished.
    pub async fn read_body(&self, queue: QueueId, id: MessageId) -> Result<Bytes, GroupError> {
        let read = self.state.lock().read_bodies([(queue, id..id + 1)]);
        let mut bodies = read.finish().await.map_err(|error| self.fail(error))?;
        Ok(bodies.remove(0))
    }

    /// A copy of the state as it is now.
    pub async fn take_snapshot(&self) -> io::Result<SnapshotFiles> {
        Ok(self.state.take_snapshot().await?.snapshot)
    }
}
