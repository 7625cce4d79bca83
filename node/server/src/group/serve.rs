//! A group's answers to its other members.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use latchq_store::Snapshot;

use super::{Group, GroupError, proposer};
use crate::peer::snapshot::Incoming;
use crate::peer::*;

type Answers<T> = BoxStream<'static, Result<T, GroupError>>;

impl Group {
    pub async fn answer_ballot(&self, ballot: Ballot) -> Result<Voted, GroupError> {
        let voted = if ballot.pre_vote {
            self.raft.pre_vote(ballot.into()).await
        } else {
            self.raft.vote(ballot.into()).await
        };
        voted.map(Into::into).map_err(GroupError::raft)
    }

    pub async fn answer_heartbeat(&self, append: Append) -> Result<Appended, GroupError> {
        let append = append.try_into().map_err(GroupError::raft)?;
        let appended = self.raft.append_entries(append).await;
        appended.map(Into::into).map_err(GroupError::raft)
    }

    pub fn answer_appends(&self, appends: impl Stream<Item = Append> + Send + 'static) -> Answers<Replicated> {
        let appends = tokio_stream::StreamExt::map_while(appends, |append| append.try_into().ok());
        let state = self.state.clone();
        let answers = self.raft.stream_append(appends).map_ok(move |appended| Replicated {
            appended: appended.into(),
            has_clients: state.is_watched(),
        });
        answers.map_err(GroupError::raft).boxed()
    }

    pub async fn install_snapshot(&self, incoming: Incoming) -> Result<Installed, GroupError> {
        let Incoming { vote, meta, archive } = incoming;
        let files = self.state.receive_snapshot(archive).await.map_err(GroupError::raft)?;
        tracing::info!(index = meta.last_log_id.map(|id| id.index), "installing a snapshot");
        let snapshot = Snapshot { meta, snapshot: files };
        let installed = self.raft.install_full_snapshot(vote, snapshot).await;
        Ok(Installed {
            vote: installed.map_err(GroupError::raft)?.vote.into(),
        })
    }

    pub async fn answer_handover(&self, handover: Handover) -> Result<HandedOver, GroupError> {
        let handed_over = self.raft.handle_transfer_leader(handover.into()).await;
        handed_over.map(Into::into).map_err(GroupError::raft)
    }

    pub fn answer_leader_check(&self) -> LeaderCheck {
        LeaderCheck {
            refused_by: self.refusals.current(),
        }
    }

    pub fn answer_commands(
        self: &Arc<Self>,
        commands: impl Stream<Item = Forwarded> + Send + 'static,
    ) -> Answers<Committed> {
        proposer::serve(self.clone(), commands)
    }
}
