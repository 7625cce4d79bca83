//! The machine as openraft's state machine, and as the rest of the node reads it.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use latchq_machine::{Answer, Entry, Machine, MessageId, QueueId, WorkerId};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{EntryOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};

use crate::bodies::{Bodies, BodyRead};
use crate::database::Database;
use crate::{Log, LogId, Snapshot, SnapshotFiles, SnapshotMeta, Types, rules_file, snapshot};

const LIVE_BODY_WEIGHT: usize = 4;

/// A handle to the replicated state. Clones share it.
#[derive(Clone)]
pub struct State(pub(crate) Arc<StateCore>);

pub(crate) struct StateCore {
    pub replica: Mutex<Replica>,
    pub log: Log,
    pub directory: PathBuf,
    /// A checkpoint is due after this much log.
    pub checkpoint_bytes: usize,
    pub checkpoint_due: Notify,
    /// Held while a checkpoint or a snapshot is written or installed. It guards the applied id on disk.
    pub written: tokio::sync::Mutex<SnapshotMeta>,
    pub snapshot: Mutex<Option<Snapshot>>,
    pub applied_index: watch::Sender<u64>,
}

/// The state at one applied entry.
pub struct Replica {
    pub(crate) machine: Machine,
    pub(crate) bodies: Bodies,
    pub(crate) database: Arc<Database>,
    pub(crate) applied: SnapshotMeta,
    pub(crate) unwritten_bytes: usize,
    pub(crate) checkpointing: bool,
    /// Set while an entry is applied. If it stays set, an assertion has failed, and this state must not be stored.
    pub(crate) applying: bool,
    /// The senders of the workers that are attached to this node.
    pub(crate) senders: HashMap<WorkerId, Arc<Notify>>,
}

impl Replica {
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// How much log is not yet in a checkpoint. Bodies that are still needed weigh more, since those must be written.
    pub(crate) fn checkpoint_debt(&self) -> usize {
        self.unwritten_bytes.max(LIVE_BODY_WEIGHT * self.bodies.fresh_bytes)
    }

    /// Returns one answer for each command.
    fn apply(&mut self, entry: Entry) -> io::Result<Vec<Answer>> {
        self.applying = true;
        let effects = self.machine.apply(entry).map_err(io::Error::other)?;
        for change in effects.bodies {
            self.bodies.apply(change);
        }
        self.applying = false;
        for worker in &effects.woken {
            if let Some(sender) = self.senders.get(worker) {
                sender.notify_one();
            }
        }
        Ok(effects.answers)
    }

    pub fn fingerprint(&mut self) -> Vec<u64> {
        self.machine.fingerprint()
    }

    /// Begins to read the bodies of unfinished messages.
    pub fn read_bodies(&self, messages: impl IntoIterator<Item = (QueueId, Range<MessageId>)>) -> BodyRead {
        let mut read = BodyRead::new(self.database.clone());
        for (queue, ids) in messages {
            self.bodies.locate(queue, ids, &mut read);
        }
        read
    }

    /// Has `sender` woken whenever the worker's outbox may have changed. It replaces, and wakes, any earlier one.
    pub fn add_sender(&mut self, worker: WorkerId, sender: Arc<Notify>) {
        if let Some(replaced) = self.senders.insert(worker, sender) {
            replaced.notify_one();
        }
    }

    pub fn remove_sender(&mut self, worker: WorkerId, sender: &Arc<Notify>) {
        if self
            .senders
            .get(&worker)
            .is_some_and(|current| Arc::ptr_eq(current, sender))
        {
            self.senders.remove(&worker);
        }
    }
}

impl State {
    /// Loads the last checkpoint in a group's directory. Run [`State::maintain`] beside it.
    pub fn open(directory: &Path, log: Log, checkpoint_bytes: usize) -> io::Result<State> {
        let database = snapshot::open_current(directory)?;
        let (machine, applied) = database.load()?;
        rules_file::raise(directory, machine.rules())?;
        Ok(State(Arc::new(StateCore {
            log,
            directory: directory.to_owned(),
            checkpoint_bytes,
            checkpoint_due: Notify::new(),
            written: applied.clone().into(),
            snapshot: Mutex::new(None),
            applied_index: watch::Sender::new(applied.last_log_id.map_or(0, |id| id.index)),
            replica: Mutex::new(Replica {
                machine,
                bodies: Bodies::default(),
                database: Arc::new(database),
                applied,
                unwritten_bytes: 0,
                checkpointing: false,
                applying: false,
                senders: HashMap::new(),
            }),
        })))
    }

    /// Locks the replica. `apply` waits meanwhile, so be brief.
    pub fn lock(&self) -> MutexGuard<'_, Replica> {
        self.0.replica.lock()
    }

    /// The size of the database's files.
    pub fn file_bytes(&self) -> io::Result<u64> {
        let database = self.lock().database.clone();
        database.file_bytes()
    }

    /// The index of the last applied entry, as it changes.
    pub fn watch_applied(&self) -> watch::Receiver<u64> {
        self.0.applied_index.subscribe()
    }

    /// Whether any call or worker here is waiting for entries to be applied.
    pub fn is_watched(&self) -> bool {
        self.0.applied_index.receiver_count() > 0 || !self.lock().senders.is_empty()
    }

    /// Returns the answers, and the debt to the next checkpoint.
    fn apply_entry(&self, entry: EntryOf<Types>) -> io::Result<(Vec<Answer>, usize)> {
        let mut answers = Vec::new();
        let mut replica = match entry.payload {
            EntryPayload::Blank => self.lock(),
            EntryPayload::Membership(membership) => {
                let mut replica = self.lock();
                replica.applied.last_membership = StoredMembership::new(Some(entry.log_id), membership);
                replica
            }
            EntryPayload::Normal(proposal) => {
                let decoded = Entry::decode(&proposal.0).map_err(io::Error::other)?;
                if let Some(rules) = decoded.upgrades_to() {
                    rules_file::raise(&self.0.directory, rules)?;
                }
                let mut replica = self.lock();
                answers = replica.apply(decoded)?;
                replica.unwritten_bytes += proposal.0.len();
                replica
            }
        };
        replica.applied.last_log_id = Some(entry.log_id);
        self.0.applied_index.send_replace(entry.log_id.index);
        Ok((answers, replica.checkpoint_debt()))
    }
}

impl RaftStateMachine<Types> for State {
    type SnapshotData = SnapshotFiles;
    type SnapshotBuilder = State;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let applied = self.lock().applied.clone();
        Ok((applied.last_log_id, applied.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let (answers, debt) = self.apply_entry(entry)?;
            if let Some(responder) = responder {
                responder.send(answers);
            }
            if debt >= 2 * self.0.checkpoint_bytes {
                // The disk is behind. Waiting for it keeps memory bounded, and slows publishers through admission.
                drop(self.0.written.lock().await);
            }
            if debt >= self.0.checkpoint_bytes {
                self.0.checkpoint_due.notify_one();
            }
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> State {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, files: SnapshotFiles) -> io::Result<()> {
        self.install(Snapshot {
            meta: meta.clone(),
            snapshot: files,
        })
        .await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.0.snapshot.lock().clone())
    }
}

impl RaftSnapshotBuilder<Types> for State {
    type SnapshotData = SnapshotFiles;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.take_snapshot().await
    }
}
