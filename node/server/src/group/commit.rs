//! Getting a command into the log, from any node.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use latchq_machine::{Action, Command, Reply, Rules};
use tokio::time::{sleep, timeout};

use super::{Group, GroupError};
use crate::peer::{Committed, Urgency};

/// How long a call waits for there to be a leader, in election timeouts. It covers a failover.
const FAILOVER_TIMEOUTS: u32 = 5;
/// How much longer it waits for a leader that is slow.
const SLOW_LEADER: Duration = Duration::from_secs(8);

/// A command that is committed, and was not refused.
pub(crate) struct Logged {
    /// Of its entry, which this node may not have applied yet.
    pub index: u64,
    pub reply: Reply,
}

fn urgency(command: &Command) -> Urgency {
    match command {
        Command::Produce { .. } => Urgency::Bulk,
        Command::Request {
            action: Action::Publish(_),
            ..
        } => Urgency::Bulk,
        _ => Urgency::Urgent,
    }
}

impl Group {
    /// Admits a command. Those of one urgency reach the log in the order in which they are admitted.
    /// The future that this returns resolves at the commit.
    pub async fn submit(
        self: &Arc<Self>,
        command: &Command,
    ) -> Result<BoxFuture<'static, Result<Logged, GroupError>>, GroupError> {
        self.check_rules(command.needed_rules()).await?;
        let relay = self.relays.get(urgency(command));
        let committed = self.bounded(relay.admit(command.encode())).await?;
        let group = self.clone();
        Ok(Box::pin(async move {
            let committed = async { committed.await.map_err(|_| GroupError::Stopping) };
            let Committed { index, answer } = group.bounded(committed).await?;
            Ok(Logged { index, reply: answer? })
        }))
    }

    /// Commits a command, and returns once this node has applied it too.
    pub async fn commit(self: &Arc<Self>, command: Command) -> Result<Reply, GroupError> {
        // So that the leader hears, in this entry's acknowledgement, that its commit is awaited here.
        let _watching = self.watch_applied();
        let logged = self.submit(&command).await?.await?;
        self.applied(logged.index).await?;
        Ok(logged.reply)
    }

    /// An older node would stop at a command that it cannot decode, and again at each restart. Rules only rise, so
    /// once this replica has those that a command needs, they are in force wherever in the log the command lands.
    async fn check_rules(&self, needed: Rules) -> Result<(), GroupError> {
        // A leader puts the oldest in force before it logs anything else.
        if needed <= Rules::OLDEST || needed <= self.rules() {
            return Ok(());
        }
        // Boxed, since it is rare, and would enlarge the future of every commit.
        Box::pin(self.catch_up()).await?;
        match self.rules() {
            in_force if in_force < needed => Err(GroupError::NeedsUpgrade { needed, in_force }),
            _ => Ok(()),
        }
    }

    /// Resolves once this node has been without a leader for longer than a failover takes.
    pub async fn leaderless(&self) -> GroupError {
        let mut leader = self.leader.subscribe();
        loop {
            drop(leader.wait_for(Option::is_none).await);
            let found_one = timeout(self.failover_time(), leader.wait_for(Option::is_some))
                .await
                .is_ok();
            if !found_one {
                let node = self.own_name.clone();
                return GroupError::NoQuorum { node };
            }
        }
    }

    fn failover_time(&self) -> Duration {
        self.election_timeout * FAILOVER_TIMEOUTS
    }

    /// Runs something that needs the leader, and fails it if there is none or it takes too long.
    pub(super) async fn bounded<T>(&self, work: impl Future<Output = Result<T, GroupError>>) -> Result<T, GroupError> {
        tokio::select! {
            biased;
            done = work => done,
            no_quorum = self.leaderless() => Err(no_quorum),
            () = sleep(self.failover_time() + SLOW_LEADER) => Err(GroupError::SlowLeader),
        }
    }
}
