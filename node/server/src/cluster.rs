//! The cluster as this node's services use it: commit a command, or read a current state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use latchq_machine::{Action, Command, Machine, Refusal, Reply, RequestId, Time};
use latchq_store::{Directory, Log, Member, NodeId, State, Types};
use openraft::async_runtime::WatchReceiver;
use openraft::{RaftMetrics, ReadPolicy};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::api::status;
use crate::clock::Clock;
use crate::credentials::loaded::Credentials;
use crate::leadership::Leader;
use crate::membership::CAUGHT_UP_ENTRIES;
use crate::peer::{Committed, Links};
use crate::proposer::Proposer;
use crate::relay::{Lane, Relay};
use crate::succession::Refusals;
use crate::trends::Trends;
use crate::{Config, Error, Raft};

/// How long a call waits for there to be a leader, in election timeouts. It covers a failover.
const FAILOVER_TIMEOUTS: u32 = 5;
/// How much longer it waits for a leader that is slow.
const SLOW_LEADER: Duration = Duration::from_secs(8);
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(5);

/// What a node is put together from.
pub(crate) struct Parts {
    pub config: Config,
    /// This node, as others should reach it.
    pub own: Member,
    pub directory: Arc<Directory>,
    pub credentials: Option<Arc<Credentials>>,
    pub raft: Raft,
    pub log: Log,
    pub state: State,
    pub links: Links,
    pub proposer: Proposer,
}

pub(crate) struct Cluster {
    parts: Parts,
    pub id: NodeId,
    pub clock: Clock,
    /// `None` while this node knows of no leader with a quorum.
    pub leader: watch::Sender<Option<Leader>>,
    /// Held by the leader while it changes the membership. It guards when the leader took office.
    pub office: tokio::sync::Mutex<Option<Instant>>,
    pub refusals: Refusals,
    pub trends: parking_lot::Mutex<Trends>,
    pub stopping: CancellationToken,
    relays: [Relay; 2],
    aside: Arc<tokio::sync::Mutex<()>>,
    fault: watch::Sender<Option<Error>>,
}

impl std::ops::Deref for Cluster {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.parts
    }
}

impl Cluster {
    pub fn new(parts: Parts, relays: [Relay; 2]) -> Cluster {
        let (id, clock) = (
            parts.directory.identity().id,
            Clock::starting_at(parts.state.lock().machine().now()),
        );
        let (leader, office, refusals, trends, stopping, aside, fault) = Default::default();
        Cluster {
            parts,
            id,
            clock,
            leader,
            office,
            refusals,
            trends,
            stopping,
            relays,
            aside,
            fault,
        }
    }

    pub fn metrics(&self) -> RaftMetrics<Types> {
        self.raft.metrics().borrow_watched().clone()
    }

    /// A voter that knows a leader, and has applied about all that it knows to be committed.
    pub fn is_ready(&self) -> bool {
        let metrics = self.metrics();
        let caught_up = metrics.last_applied.map(|applied| applied.index + CAUGHT_UP_ENTRIES)
            >= metrics.cluster_committed.map(|id| id.index);
        self.leader.borrow().is_some() && caught_up && metrics.membership_config.voter_ids().any(|id| id == self.id)
    }

    /// On the leader: how many entries each member has yet to store.
    pub fn lags(
        &self,
        RaftMetrics {
            replication,
            last_log_index,
            ..
        }: &RaftMetrics<Types>,
    ) -> BTreeMap<NodeId, u64> {
        let stored = replication
            .iter()
            .flatten()
            .map(|(id, last)| (*id, last.map_or(0, |last| last.index)));
        let lag = |id, stored| {
            if id == self.id {
                0
            } else {
                last_log_index.unwrap_or(0).saturating_sub(stored)
            }
        };
        stored.map(|(id, stored)| (id, lag(id, stored))).collect()
    }

    pub fn certificate_expires(&self) -> Option<Time> {
        self.credentials
            .as_ref()
            .map(|credentials| credentials.tls.borrow().expires)
    }

    /// The leader's term, if this node is the leader.
    pub fn own_term(&self, leader: &Option<Leader>) -> Option<u64> {
        leader
            .as_ref()
            .filter(|leader| leader.id == self.id)
            .map(|leader| leader.term)
    }

    /// Stops the node, because of a fault of its own. Returns the status for the call that met it.
    pub fn fail(&self, cause: impl std::fmt::Display) -> Status {
        self.fault.send_replace(Some(Error::new(&cause)));
        status::unavailable(format!("this node is stopping: {cause}"))
    }

    pub async fn fault(&self) -> Error {
        let mut fault = self.fault.subscribe();
        fault
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|fault| fault.clone())
            .expect("the sender is in self")
    }

    /// Resolves once this node has been without a leader for longer than a failover takes.
    pub async fn leaderless(&self) -> Status {
        let mut leader = self.leader.subscribe();
        loop {
            drop(leader.wait_for(Option::is_none).await);
            if timeout(
                self.config.election_timeout * FAILOVER_TIMEOUTS,
                leader.wait_for(Option::is_some),
            )
            .await
            .is_err()
            {
                return status::no_quorum(&self.config.name);
            }
        }
    }

    /// Runs something that needs the leader, and fails it if there is none or it takes too long.
    pub async fn bounded<T>(&self, work: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        tokio::select! {
            biased;
            done = work => done,
            status = self.leaderless() => Err(status),
            () = sleep(self.config.election_timeout * FAILOVER_TIMEOUTS + SLOW_LEADER) => {
                Err(status::unavailable("the leader did not answer in time; it may be overloaded, or its disk slow"))
            }
        }
    }

    /// Admits a command. Commands reach the log in the order in which they are admitted to a lane.
    /// The future that this returns resolves at the commit, to the entry's index and the reply.
    pub async fn submit(
        self: &Arc<Self>,
        command: &Command,
    ) -> Result<BoxFuture<'static, Result<(u64, Reply), Status>>, Status> {
        let lane = match command {
            Command::Produce { .. }
            | Command::Request {
                action: Action::Publish(_),
                ..
            } => Lane::Bulk,
            _ => Lane::Urgent,
        };
        let committed = self.bounded(self.relays[lane as usize].admit(command.encode())).await?;
        let cluster = self.clone();
        Ok(Box::pin(async move {
            let stopped = |_| status::stopping();
            let Committed { index, answer } = cluster.bounded(async { committed.await.map_err(stopped) }).await?;
            answer
                .map(|reply| (index, reply))
                .map_err(|refusal| cluster.refused(&refusal))
        }))
    }

    /// Commits a command, and returns once this node has applied it too.
    pub async fn commit(self: &Arc<Self>, command: Command) -> Result<Reply, Status> {
        // So that the leader hears, in this entry's acknowledgement, that its commit is awaited here.
        let _watching = self.state.watch_applied();
        let (index, reply) = self.submit(&command).await?.await?;
        self.applied(index).await?;
        Ok(reply)
    }

    /// Commits an action once. Without the caller's id, that holds for this node's own retries only.
    pub async fn act(
        self: &Arc<Self>,
        id: Option<latchq_proto::v1::RequestId>,
        action: Action,
    ) -> Result<Reply, Status> {
        let id = match id {
            Some(id) => RequestId {
                made: Time(id.unix_ms),
                nonce: id.nonce,
            },
            None => RequestId {
                made: self.clock.now(),
                nonce: rand::random(),
            },
        };
        self.commit(Command::Request { id, action }).await
    }

    pub async fn applied(&self, index: u64) -> Result<(), Status> {
        let mut applied = self.state.watch_applied();
        self.bounded(async {
            applied
                .wait_for(|applied| *applied >= index)
                .await
                .map(drop)
                .map_err(|_| status::stopping())
        })
        .await
    }

    /// Waits until the local replica holds everything that was committed before the call.
    pub async fn catch_up(&self) -> Result<(), Status> {
        let ask = |leader: Leader| async move {
            if leader.id == self.id {
                self.read_index().await
            } else {
                self.links.to(leader.id, &leader.member).read_index().await
            }
        };
        let mut leader = self.leader.subscribe();
        let asking = async {
            loop {
                let current = leader.borrow_and_update().clone();
                let asked = async { ask(current?).await.ok() };
                tokio::select! {
                    index = asked => match index {
                        Some(index) => return Ok(index),
                        None => sleep(RETRY_PAUSE).await,
                    },
                    _ = leader.changed() => {}
                }
            }
        };
        self.applied(self.bounded(asking).await?).await?;
        // A new cluster has a leader just before it has the hold of `--start-paused`.
        let mut applied = self.state.watch_applied();
        self.bounded(async {
            while !self.state.lock().machine().is_founded() {
                applied.changed().await.map_err(|_| status::stopping())?;
            }
            Ok(())
        })
        .await
    }

    /// On the leader: confirms with a majority that it still leads, and returns the index that a read must wait for.
    pub async fn read_index(&self) -> Result<u64, Status> {
        let confirmed = self.raft.get_read_log_id(ReadPolicy::ReadIndex).await;
        confirmed
            .map(|(read, _)| read.index())
            .map_err(|error| status::unavailable(error.to_string()))
    }

    /// A linearizable read.
    pub async fn read<T>(&self, view: impl FnOnce(&Machine) -> Result<T, Refusal>) -> Result<T, Status> {
        self.catch_up().await?;
        self.read_local(view)
    }

    pub fn read_local<T>(&self, view: impl FnOnce(&Machine) -> Result<T, Refusal>) -> Result<T, Status> {
        let viewed = view(self.state.lock().machine());
        viewed.map_err(|refusal| self.refused(&refusal))
    }

    /// Runs a report over every queue on another thread, so that Raft does not wait for it. Reports take turns, so
    /// that many watchers cost no more memory or cores than one.
    pub async fn aside<T: Send + 'static>(self: &Arc<Self>, report: impl FnOnce(&Cluster) -> T + Send + 'static) -> T {
        let (cluster, turn) = (self.clone(), self.aside.clone().lock_owned().await);
        match tokio::task::spawn_blocking(move || (report(&cluster), turn).0)
            .await
            .map_err(|it| it.try_into_panic())
        {
            Ok(made) => made,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is ending.
            Err(Err(_)) => std::future::pending().await,
        }
    }

    pub fn refused(&self, refusal: &Refusal) -> Status {
        // A suggestion could show a token a name outside its prefixes.
        let has_prefixes = |credentials: &Arc<Credentials>| {
            credentials
                .tokens
                .borrow()
                .values()
                .any(|token| !token.prefixes.is_empty())
        };
        let suggestion = self
            .state
            .lock()
            .machine()
            .suggest(refusal)
            .filter(|_| !self.credentials.as_ref().is_some_and(has_prefixes));
        status::refused(refusal, suggestion)
    }
}
