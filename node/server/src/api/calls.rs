//! How the services use the group: an action or a read, and a refusal worded for whoever made the call.

use latchq_machine::{Action, Command, Machine, Refusal, Reply, RequestId, TargetKind, Time};
use latchq_proto::v1;
use tokio::task::coop::consume_budget;
use tonic::Status;

use super::{Api, status};
use crate::group::GroupError;

/// Collects one of the group's walks, and lets other tasks run meanwhile.
pub(super) async fn collect<T>(walk: impl Iterator<Item = T>) -> Vec<T> {
    let mut items = Vec::new();
    for item in walk {
        items.push(item);
        consume_budget().await;
    }
    items
}

impl Api {
    /// Commits an action once. Without the caller's id, that holds for this node's own retries only.
    pub(super) async fn act(&self, id: Option<v1::RequestId>, action: Action) -> Result<Reply, Status> {
        let id = match id {
            Some(id) => RequestId {
                made: Time(id.unix_ms),
                nonce: id.nonce,
            },
            None => RequestId {
                made: self.node.clock.now(),
                nonce: rand::random(),
            },
        };
        match self.node.group.commit(Command::Request { id, action }).await {
            Ok(reply) => Ok(reply),
            Err(GroupError::Refused(refusal)) => Err(self.explain(refusal).await),
            Err(other) => Err(other.into()),
        }
    }

    /// A linearizable read.
    pub(super) async fn read<T>(&self, view: impl FnOnce(&Machine) -> Result<T, Refusal>) -> Result<T, Status> {
        self.node.group.catch_up().await?;
        self.read_local(view).await
    }

    pub(super) async fn read_local<T>(&self, view: impl FnOnce(&Machine) -> Result<T, Refusal>) -> Result<T, Status> {
        let refusal = match self.node.group.view(view) {
            Ok(viewed) => return Ok(viewed),
            Err(refusal) => refusal,
        };
        Err(self.explain(refusal).await)
    }

    async fn explain(&self, refusal: Refusal) -> Status {
        let has_prefixes = self.node.credentials.as_ref().is_some_and(|credentials| {
            let tokens = credentials.tokens.borrow();
            tokens.values().any(|token| !token.prefixes.is_empty())
        });
        // A suggestion could show a token a name outside its prefixes.
        let suggestion = if has_prefixes {
            None
        } else {
            self.suggest(&refusal).await
        };
        status::refused(&refusal, suggestion)
    }

    /// The known name nearest to the unknown one in a refusal.
    async fn suggest(&self, refusal: &Refusal) -> Option<String> {
        let group = &self.node.group;
        match refusal {
            Refusal::NoSuchTopic(topic) | Refusal::NoSubscriber(topic) => nearest(topic, group.topic_names()).await,
            Refusal::NoSuchTarget(unknown) if unknown.kind == TargetKind::Queue => {
                let queues = group.queue_summaries(String::new());
                nearest(&unknown.name, queues.map(|queue| queue.name)).await
            }
            Refusal::NoSuchTarget(unknown) => {
                let alike = group.targets().filter(|target| target.kind == unknown.kind);
                nearest(&unknown.name, alike.map(|target| target.name)).await
            }
            _ => None,
        }
    }
}

async fn nearest(name: &str, known: impl Iterator<Item = String>) -> Option<String> {
    let mut best: Option<String> = None;
    for candidate in known {
        let contenders = best.as_deref().into_iter().chain([candidate.as_str()]);
        if latchq_limits::nearest(name, contenders) == Some(&candidate) {
            best = Some(candidate);
        }
        consume_budget().await;
    }
    best
}
