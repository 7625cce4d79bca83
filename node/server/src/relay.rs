//! Admits commands and gets them to the leader, in order. When the leader changes, it sends the unanswered ones again.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use latchq_limits as limits;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::sleep;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

use crate::api::status;
use crate::cluster::{Cluster, RETRY_PAUSE};
use crate::leadership::Leader;
use crate::peer::{Committed, Forwarded};
use crate::{Error, proposer};

/// What a command costs beyond its own bytes.
const OVERHEAD_BYTES: usize = 512;
/// Past this many bytes waiting to be admitted, a command is refused at once.
const WAITING_BYTES: usize = 8 * limits::MAX_ADMITTED_BYTES;

/// Each lane has its own budget and its own connection, so that an overloaded cluster still drains and still pauses.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Lane {
    Urgent,
    Bulk,
}

pub(crate) struct Relay {
    waiting: Semaphore,
    admitted: Arc<Semaphore>,
    queue: mpsc::UnboundedSender<Admitted>,
}

pub(crate) struct Queue {
    lane: Lane,
    admitted: mpsc::UnboundedReceiver<Admitted>,
    unanswered: VecDeque<Admitted>,
}

struct Admitted {
    command: Bytes,
    committed: oneshot::Sender<Committed>,
    _budget: OwnedSemaphorePermit,
}

pub(crate) fn channel(lane: Lane) -> (Relay, Queue) {
    let (queue, admitted) = mpsc::unbounded_channel();
    let relay = Relay {
        waiting: Semaphore::new(WAITING_BYTES),
        admitted: Arc::new(Semaphore::new(limits::MAX_ADMITTED_BYTES)),
        queue,
    };
    (
        relay,
        Queue {
            lane,
            admitted,
            unanswered: VecDeque::new(),
        },
    )
}

impl Relay {
    pub async fn admit(&self, command: Bytes) -> Result<oneshot::Receiver<Committed>, Status> {
        let cost = (command.len() + OVERHEAD_BYTES).min(limits::MAX_ADMITTED_BYTES) as u32;
        let _waiting = self
            .waiting
            .try_acquire_many(cost)
            .map_err(|_| status::unavailable("this node is overloaded"))?;
        let budget = self
            .admitted
            .clone()
            .acquire_many_owned(cost)
            .await
            .expect("it is never closed");
        let (committed, answer) = oneshot::channel();
        // If the relay is gone, so is `committed`.
        let _ = self.queue.send(Admitted {
            command,
            committed,
            _budget: budget,
        });
        Ok(answer)
    }
}

pub(crate) async fn run(cluster: Arc<Cluster>, mut queue: Queue) -> Result<(), Error> {
    let mut leader = cluster.leader.subscribe();
    loop {
        let current = leader.borrow_and_update().clone();
        tokio::select! {
            () = queue.relay_to(&cluster, current) => {}
            _ = leader.changed() => {}
        }
    }
}

impl Queue {
    /// Returns when it is time to try again.
    async fn relay_to(&mut self, cluster: &Arc<Cluster>, leader: Option<Leader>) {
        // Callers give up by themselves. What they leave must not hold the budget through an outage.
        self.unanswered
            .extend(std::iter::from_fn(|| self.admitted.try_recv().ok()));
        self.unanswered.retain(|admitted| !admitted.committed.is_closed());
        let Some(leader) = leader else {
            return sleep(cluster.config.election_timeout).await;
        };
        if let Err(status) = self.stream_to(cluster, &leader).await {
            tracing::debug!(leader = leader.member.name, "cannot forward: {}", status.message());
            cluster.refusals.note(leader.id, &status);
        }
        sleep(RETRY_PAUSE).await;
    }

    async fn stream_to(&mut self, cluster: &Arc<Cluster>, leader: &Leader) -> Result<(), Status> {
        let (lane, (commands, outgoing)) = (self.lane, mpsc::unbounded_channel());
        // If the stream is gone, its answers say why.
        let send = |admitted: &Admitted| {
            drop(commands.send(Forwarded {
                lane,
                command: admitted.command.clone(),
            }))
        };
        self.unanswered.iter().for_each(send);
        let outgoing = UnboundedReceiverStream::new(outgoing);
        let mut answers = if leader.id == cluster.id {
            proposer::serve(cluster.clone(), outgoing)
        } else {
            cluster
                .links
                .to(leader.id, &leader.member)
                .forward(lane, outgoing)
                .await?
                .boxed()
        };
        loop {
            tokio::select! {
                biased;
                Some(admitted) = self.admitted.recv() => {
                    send(&admitted);
                    self.unanswered.push_back(admitted);
                }
                answer = answers.next() => {
                    let Some(answer) = answer.transpose()? else { return Ok(()) };
                    self.unanswered.pop_front().map(|admitted| admitted.committed.send(answer));
                }
            }
        }
    }
}
