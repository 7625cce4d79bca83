//! Admits commands and gets them to the leader, in order. When the leader changes, it sends the unanswered ones again.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use latchq_limits as limits;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::sleep;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::{Group, GroupError, Leader, RETRY_PAUSE, proposer};
use crate::Error;
use crate::peer::{Committed, Forwarded, PeerError, Urgency};

/// What a command costs beyond its own bytes.
const OVERHEAD_BYTES: usize = 512;
/// Past this many bytes waiting to be admitted, a command is refused at once.
const WAITING_BYTES: usize = 8 * limits::MAX_ADMITTED_BYTES;

pub(super) struct Relay {
    waiting: Semaphore,
    admitted: Arc<Semaphore>,
    queue: mpsc::UnboundedSender<Admitted>,
}

pub(super) struct Queue {
    urgency: Urgency,
    admitted: mpsc::UnboundedReceiver<Admitted>,
    unanswered: VecDeque<Admitted>,
}

struct Admitted {
    command: Bytes,
    committed: oneshot::Sender<Committed>,
    _budget: OwnedSemaphorePermit,
}

pub(super) fn channel(urgency: Urgency) -> (Relay, Queue) {
    let (sender, admitted) = mpsc::unbounded_channel();
    let relay = Relay {
        waiting: Semaphore::new(WAITING_BYTES),
        admitted: Arc::new(Semaphore::new(limits::MAX_ADMITTED_BYTES)),
        queue: sender,
    };
    let queue = Queue {
        urgency,
        admitted,
        unanswered: VecDeque::new(),
    };
    (relay, queue)
}

impl Relay {
    pub async fn admit(&self, command: Bytes) -> Result<oneshot::Receiver<Committed>, GroupError> {
        let cost = (command.len() + OVERHEAD_BYTES).min(limits::MAX_ADMITTED_BYTES) as u32;
        let _waiting = self
            .waiting
            .try_acquire_many(cost)
            .map_err(|_| GroupError::Overloaded)?;
        let budget = self.admitted.clone().acquire_many_owned(cost).await;
        let (committed, answer) = oneshot::channel();
        // If the relay is gone, so is `committed`.
        let _ = self.queue.send(Admitted {
            command,
            committed,
            _budget: budget.expect("it is never closed"),
        });
        Ok(answer)
    }
}

pub(super) async fn run(group: Arc<Group>, mut queue: Queue) -> Result<(), Error> {
    let mut leader = group.leader.subscribe();
    loop {
        let current = leader.borrow_and_update().clone();
        tokio::select! {
            () = queue.relay_to(&group, current) => {}
            _ = leader.changed() => {}
        }
    }
}

impl Queue {
    /// Returns when it is time to try again.
    async fn relay_to(&mut self, group: &Arc<Group>, leader: Option<Leader>) {
        // Callers give up by themselves. What they leave must not hold the budget through an outage.
        while let Ok(admitted) = self.admitted.try_recv() {
            self.unanswered.push_back(admitted);
        }
        self.unanswered.retain(|admitted| !admitted.committed.is_closed());
        let Some(leader) = leader else {
            return sleep(group.election_timeout).await;
        };
        if let Err(error) = self.stream_to(group, &leader).await {
            tracing::debug!(leader = leader.member.name, "cannot forward: {error}");
            if let PeerError::ConnectionRefused(_) = error {
                group.refusals.note(leader.id);
            }
        }
        sleep(RETRY_PAUSE).await;
    }

    async fn stream_to(&mut self, group: &Arc<Group>, leader: &Leader) -> Result<(), PeerError> {
        let urgency = self.urgency;
        let (commands, outgoing) = mpsc::unbounded_channel();
        let send = |admitted: &Admitted| {
            let command = admitted.command.clone();
            // If the stream is gone, its answers say why.
            let _ = commands.send(Forwarded { urgency, command });
        };
        self.unanswered.iter().for_each(send);

        let outgoing = UnboundedReceiverStream::new(outgoing);
        let mut answers = if leader.id == group.own_id {
            let answers = proposer::serve(group.clone(), outgoing);
            answers.map_err(|error| PeerError::Other(error.to_string())).boxed()
        } else {
            let link = group.links.to(leader.id, &leader.member);
            link.forward(urgency, outgoing).await?.boxed()
        };
        loop {
            tokio::select! {
                biased;
                Some(admitted) = self.admitted.recv() => {
                    send(&admitted);
                    self.unanswered.push_back(admitted);
                }
                answer = answers.try_next() => {
                    let Some(answer) = answer? else { return Ok(()) };
                    if let Some(admitted) = self.unanswered.pop_front() {
                        // The caller may have given up.
                        let _ = admitted.committed.send(answer);
                    }
                }
            }
        }
    }
}
