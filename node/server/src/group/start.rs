//! Starting and stopping a group.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use latchq_store::{Log, NodeId, State};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{ByUrgency, Clock, Group, Raft, compaction, failover, leader, leases, proposer, relay};
use crate::Error;
use crate::peer::{GroupLinks, Urgency};

/// The most log that a checkpoint covers. A message that is done within it never reaches RocksDB.
const MAX_CHECKPOINT_BYTES: usize = 96 << 20;
const MIN_CHECKPOINT_BYTES: usize = 64 << 10;

/// Each runs for as long as the node does, and ends only with the reason why it cannot go on.
type Duties = JoinSet<Result<(), Error>>;

pub(crate) struct GroupSetup {
    pub directory: PathBuf,
    pub links: GroupLinks,
    pub clock: Arc<Clock>,
    pub own_id: NodeId,
    pub own_name: String,
    /// Whether this node has been a member, and so must have a log.
    pub was_admitted: bool,
    pub election_timeout: Duration,
    pub log_keep_bytes: usize,
}

/// The few things that a running group asks of its node.
pub(crate) trait Host: Send + Sync + 'static {
    /// Resolves once the clock has been checked against a majority's.
    fn agree_on_time(&self) -> impl Future<Output = ()> + Send;
    /// Whether a new cluster starts with a hold.
    fn starts_paused(&self) -> bool;
    fn is_disk_low(&self) -> bool;
}

/// A group that has replayed its log, and takes no commands yet.
pub(crate) struct OpenedGroup {
    pub group: Arc<Group>,
    relay_queues: [relay::Queue; 2],
    submissions: proposer::Submissions,
}

impl Group {
    pub async fn open(setup: GroupSetup, duties: &mut Duties) -> Result<OpenedGroup, Error> {
        let checkpoint_bytes = setup.log_keep_bytes.clamp(MIN_CHECKPOINT_BYTES, MAX_CHECKPOINT_BYTES);
        let log = Log::open(&setup.directory, setup.log_keep_bytes).map_err(Error::storage)?;
        let state = State::open(&setup.directory, log.clone(), checkpoint_bytes).map_err(Error::storage)?;
        if setup.was_admitted {
            log.check_has_vote().map_err(Error::storage)?;
        }
        // Before Raft starts, since a long replay needs checkpoints.
        let maintained = state.clone();
        duties.spawn(async move { maintained.maintain().await.map(drop).map_err(Error::storage) });

        let config = Arc::new(raft_config(setup.election_timeout).map_err(Error::config)?);
        let raft = Raft::new(setup.own_id, config, setup.links.clone(), log.clone(), state.clone());
        let raft = raft.await.map_err(Error::storage)?;
        setup.clock.advance_to(state.lock().machine().now());

        let (proposer, submissions) = proposer::channel();
        let (urgent, urgent_queue) = relay::channel(Urgency::Urgent);
        let (bulk, bulk_queue) = relay::channel(Urgency::Bulk);
        let group = Group {
            id: setup.links.group,
            links: setup.links,
            own_id: setup.own_id,
            own_name: setup.own_name,
            election_timeout: setup.election_timeout,
            clock: setup.clock,
            raft,
            log,
            state,
            leader: watch::Sender::new(None),
            relays: ByUrgency { urgent, bulk },
            proposer,
            refusals: failover::Refusals::default(),
            fault: watch::Sender::new(None),
        };
        Ok(OpenedGroup {
            group: Arc::new(group),
            relay_queues: [urgent_queue, bulk_queue],
            submissions,
        })
    }

    /// Call once its duties have ended.
    pub async fn close(&self) -> Result<(), Error> {
        self.raft.shutdown().await.map_err(Error::internal)?;
        self.state.close().await.map_err(Error::storage)
    }
}

impl OpenedGroup {
    pub fn run(self, host: Arc<impl Host>, duties: &mut Duties) {
        let group = self.group;
        duties.spawn(proposer::run(group.clone(), host.clone(), self.submissions));
        for queue in self.relay_queues {
            duties.spawn(relay::run(group.clone(), queue));
        }
        duties.spawn(leader::follow(group.clone()));
        duties.spawn(failover::run(group.clone()));
        duties.spawn(compaction::run(group.clone(), host));
        duties.spawn(async move {
            let leaders_duties = || async {
                tokio::join!(leases::expire(&group), leader::step_down_if_disk_stalls(&group));
            };
            tokio::select! {
                () = group.while_leading(leaders_duties) => Ok(()),
                fault = group.fault() => Err(fault),
            }
        });
    }
}

fn raft_config(election_timeout: Duration) -> Result<openraft::Config, openraft::ConfigError> {
    let timeout_ms = election_timeout.as_millis() as u64;
    let config = openraft::Config {
        heartbeat_interval: timeout_ms / 6,
        election_timeout_min: timeout_ms / 2,
        election_timeout_max: timeout_ms,
        enable_pre_vote: Some(true),
        // Without it, a leader that reaches only a minority keeps those followers from voting for another.
        quorum_loss_probe_interval: Some(timeout_ms * 10 / 3),
        backoff: Some("20ms 40ms ...250ms".to_owned()),
        // Admission bounds the buffer. A full one would stop the heartbeats.
        enable_unbounded_state_machine_buffer: Some(true),
        // `compaction` goes by bytes, where openraft would go by entries.
        snapshot_policy: openraft::SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Default::default()
    };
    config.validate()
}
