//! The leader's proposer. It packs whatever commands gathered while the last entries were committing into one entry.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{BoxStream, FuturesOrdered};
use futures::{Stream, StreamExt};
use latchq_machine::{Command, Entry};
use latchq_store::Proposal;
use openraft::impls::ProgressResponder;
use openraft::impls::leader_id_adv::LeaderId;
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use crate::api::status;
use crate::cluster::{Cluster, RETRY_PAUSE};
use crate::peer::{Committed, Forwarded};
use crate::{Error, clock};

/// An entry is closed at this size, unless one command is larger.
const ENTRY_BYTES: usize = 512 * 1024;
/// With this many entries uncommitted, only a full one may follow. The rest gather.
const PARTIAL_ENTRIES: usize = 4;
const ENTRIES: usize = 8;
/// The clock may step forward during a sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

struct Submission {
    command: Bytes,
    committed: oneshot::Sender<Committed>,
}

/// By [`crate::relay::Lane`], the urgent first.
pub(crate) struct Proposer([mpsc::UnboundedSender<Submission>; 2]);
pub(crate) struct Submissions([mpsc::UnboundedReceiver<Submission>; 2]);

pub(crate) fn channel() -> (Proposer, Submissions) {
    let ((urgent, urgent_queue), (bulk, bulk_queue)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    (Proposer([urgent, bulk]), Submissions([urgent_queue, bulk_queue]))
}

/// Proposes one relay's commands and answers them in order. It ends at the first that may not have committed.
pub(crate) fn serve(
    cluster: Arc<Cluster>,
    commands: impl Stream<Item = Forwarded> + Send + 'static,
) -> BoxStream<'static, Result<Committed, Status>> {
    let not_leader = || status::unavailable("this node does not lead");
    Box::pin(async_stream::try_stream! {
        let mut leader = cluster.leader.subscribe();
        let term = cluster.own_term(&leader.borrow_and_update());
        term.ok_or_else(not_leader)?;
        let (mut commands, mut answers) = (std::pin::pin!(commands), FuturesOrdered::new());
        loop {
            let answer = tokio::select! {
                biased;
                Some(answer) = answers.next() => Result::ok(answer),
                forwarded = commands.next() => {
                    let Some(Forwarded { lane, command }) = forwarded else { break };
                    let (committed, answer) = oneshot::channel();
                    // If the proposer is gone, so is `committed`.
                    let _ = cluster.proposer.0[lane as usize].send(Submission { command, committed });
                    answers.push_back(answer);
                    continue;
                }
                _ = leader.changed() => None,
            };
            yield answer.ok_or_else(not_leader)?;
        }
    })
}

pub(crate) async fn run(cluster: Arc<Cluster>, mut submissions: Submissions) -> Result<(), Error> {
    let mut leader = cluster.leader.subscribe();
    loop {
        let term = cluster.own_term(&leader.borrow_and_update());
        tokio::select! {
            failed = lead(&cluster, term.unwrap_or(0), &mut submissions), if term.is_some() => return failed,
            _ = leader.changed() => {}
        }
    }
}

async fn lead(cluster: &Cluster, term: u64, Submissions([urgent, bulk]): &mut Submissions) -> Result<(), Error> {
    // A step of the clock after this leader's first entries would cut short the holds and delays in them.
    while !clock::agree(cluster, false).await {
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    let start_paused = cluster
        .directory
        .identity()
        .cluster
        .is_some_and(|founding| founding.start_paused);
    let (mut gathered, mut uncommitted) = (Gathered::default(), FuturesOrdered::new());
    loop {
        let (witness, due, founded) = {
            let replica = cluster.state.lock();
            (
                replica.machine().witness(),
                replica.machine().next_due(),
                replica.machine().is_founded(),
            )
        };
        gathered.fill(urgent);
        gathered.fill(bulk);
        let now = cluster.clock.now();
        let wants_tick = uncommitted.is_empty() && (!founded || due.is_some_and(|due| due <= now));
        let room = if gathered.is_full() { ENTRIES } else { PARTIAL_ENTRIES };
        if wants_tick || (!gathered.submissions.is_empty() && uncommitted.len() < room) {
            let mut submissions = std::mem::take(&mut gathered).submissions;
            if !founded {
                let command = Command::Found { start_paused }.encode();
                submissions.insert(
                    0,
                    Submission {
                        command,
                        committed: oneshot::channel().0,
                    },
                );
            }
            let entry = Entry::encode(
                now,
                witness,
                submissions.iter().map(|submission| &submission.command[..]),
            );
            let (responder, written) = ProgressResponder::complete_only();
            let write = cluster.raft.write(Proposal(entry)).responder(responder);
            write
                .with_leader(LeaderId {
                    term,
                    node_id: cluster.id,
                })
                .await
                .map_err(Error::new)?;
            let callers: Vec<_> = submissions.into_iter().map(|submission| submission.committed).collect();
            uncommitted.push_back(async move {
                let Ok(Ok(written)) = written.await else { return false };
                for (caller, answer) in callers.into_iter().zip(written.data) {
                    let _ = caller.send(Committed {
                        index: written.log_id.index,
                        answer,
                    });
                }
                true
            });
            continue;
        }
        let until_due = due.map_or(LONGEST_SLEEP, |due| due.since(now).min(LONGEST_SLEEP));
        tokio::select! {
            biased;
            Some(committed) = uncommitted.next() => if !committed {
                tokio::time::sleep(RETRY_PAUSE).await;
            },
            Some(submission) = urgent.recv(), if !gathered.is_full() => gathered.add(submission),
            Some(submission) = bulk.recv(), if !gathered.is_full() => gathered.add(submission),
            () = tokio::time::sleep(until_due), if uncommitted.is_empty() => {}
        }
    }
}

#[derive(Default)]
struct Gathered {
    submissions: Vec<Submission>,
    bytes: usize,
}

impl Gathered {
    fn is_full(&self) -> bool {
        self.bytes >= ENTRY_BYTES
    }

    /// A command that nobody waits for is being sent again, on a newer stream.
    fn add(&mut self, submission: Submission) {
        if !submission.committed.is_closed() {
            self.bytes += submission.command.len();
            self.submissions.push(submission);
        }
    }

    fn fill(&mut self, queue: &mut mpsc::UnboundedReceiver<Submission>) {
        while !self.is_full()
            && let Ok(submission) = queue.try_recv()
        {
            self.add(submission);
        }
    }
}
