//! The leader's proposer. It packs whatever commands gathered while the last entries were committing into one entry.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{BoxStream, FuturesOrdered};
use futures::{Stream, StreamExt};
use latchq_machine::{Command, Entry, Machine, Rules, StateDigest, Time};
use latchq_store::Proposal;
use openraft::impls::ProgressResponder;
use openraft::impls::leader_id_adv::LeaderId;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::error::fatal;
use super::{ByUrgency, Group, GroupError, Host, RETRY_PAUSE};
use crate::Error;
use crate::peer::{Committed, Forwarded};

/// An entry is closed at this size, unless one command is larger.
const ENTRY_BYTES: usize = 512 * 1024;
/// With this many entries uncommitted, only a full one may follow. The rest gather.
const PARTIAL_ENTRIES: usize = 4;
const ENTRIES: usize = 8;
/// The clock may step forward during a sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub(super) struct Submission {
    command: Bytes,
    committed: oneshot::Sender<Committed>,
}

pub(super) type Proposer = ByUrgency<mpsc::UnboundedSender<Submission>>;
pub(super) type Submissions = ByUrgency<mpsc::UnboundedReceiver<Submission>>;

pub(super) fn channel() -> (Proposer, Submissions) {
    let (urgent, urgent_queue) = mpsc::unbounded_channel();
    let (bulk, bulk_queue) = mpsc::unbounded_channel();
    let submissions = ByUrgency {
        urgent: urgent_queue,
        bulk: bulk_queue,
    };
    (ByUrgency { urgent, bulk }, submissions)
}

/// Proposes one relay's commands and answers them in order. It ends at the first that may not have committed.
pub(super) fn serve(
    group: Arc<Group>,
    commands: impl Stream<Item = Forwarded> + Send + 'static,
) -> BoxStream<'static, Result<Committed, GroupError>> {
    Box::pin(async_stream::try_stream! {
        let mut leader = group.leader.subscribe();
        let term = group.own_term(&leader.borrow_and_update());
        term.ok_or(GroupError::NotLeader)?;
        let mut commands = std::pin::pin!(commands);
        let mut answers = FuturesOrdered::new();
        loop {
            let answer = tokio::select! {
                biased;
                Some(answer) = answers.next() => Result::ok(answer),
                forwarded = commands.next() => {
                    let Some(Forwarded { urgency, command }) = forwarded else { break };
                    let (committed, answer) = oneshot::channel();
                    // If the proposer is gone, so is `committed`.
                    let _ = group.proposer.get(urgency).send(Submission { command, committed });
                    answers.push_back(answer);
                    continue;
                }
                _ = leader.changed() => None,
            };
            yield answer.ok_or(GroupError::NotLeader)?;
        }
    })
}

pub(super) async fn run(group: Arc<Group>, host: Arc<impl Host>, mut submissions: Submissions) -> Result<(), Error> {
    let mut leader = group.leader.subscribe();
    loop {
        let term = group.own_term(&leader.borrow_and_update());
        let Some(term) = term else {
            drop(leader.changed().await);
            continue;
        };
        tokio::select! {
            failed = lead(&group, &*host, term, &mut submissions) => return failed,
            _ = leader.changed() => {}
        }
    }
}

/// What the next entry depends on in the leader's replica.
struct Outlook {
    digest: StateDigest,
    next_due: Option<Time>,
    /// What must be in the log before any other command. It is in each entry until the first of them is applied.
    opening: Vec<Command>,
}

impl Outlook {
    fn of(machine: &Machine, start_paused: bool) -> Outlook {
        let mut opening = Vec::new();
        // No member need be asked: a node that lacked these rules could not talk to this one.
        if machine.rules() < Rules::OLDEST {
            opening.push(Command::upgrade(Rules::OLDEST));
        }
        if !machine.is_founded() {
            opening.push(Command::Found { start_paused });
        }
        Outlook {
            digest: machine.digest(),
            next_due: machine.next_due(),
            opening,
        }
    }
}

async fn lead(group: &Group, host: &impl Host, term: u64, submissions: &mut Submissions) -> Result<(), Error> {
    // A step of the clock after this leader's first entries would cut short the holds and delays in them.
    host.agree_on_time().await;
    let start_paused = host.starts_paused();
    let mut gathered = Gathered::default();
    let mut uncommitted = FuturesOrdered::new();
    loop {
        let outlook = group.view(|machine| Outlook::of(machine, start_paused));
        gathered.fill(&mut submissions.urgent);
        gathered.fill(&mut submissions.bulk);
        let now = group.clock.now();

        let is_timer_due = outlook.next_due.is_some_and(|due| due <= now);
        let needs_entry_anyway = uncommitted.is_empty() && (is_timer_due || !outlook.opening.is_empty());
        let most_uncommitted = if gathered.is_full() { ENTRIES } else { PARTIAL_ENTRIES };
        let may_send = !gathered.submissions.is_empty() && uncommitted.len() < most_uncommitted;
        if may_send || needs_entry_anyway {
            let commands = std::mem::take(&mut gathered).submissions;
            uncommitted.push_back(propose(group, term, now, outlook, commands).await?);
            continue;
        }

        let until_due = outlook.next_due.map_or(LONGEST_SLEEP, |due| due.since(now));
        tokio::select! {
            biased;
            Some(committed) = uncommitted.next() => if !committed {
                sleep(RETRY_PAUSE).await;
            },
            Some(submission) = submissions.urgent.recv(), if !gathered.is_full() => gathered.add(submission),
            Some(submission) = submissions.bulk.recv(), if !gathered.is_full() => gathered.add(submission),
            () = sleep(until_due.min(LONGEST_SLEEP)), if uncommitted.is_empty() => {}
        }
    }
}

/// Hands one entry to Raft. The future that this returns answers the callers, and says whether the entry committed.
async fn propose(
    group: &Group,
    term: u64,
    now: Time,
    outlook: Outlook,
    mut submissions: Vec<Submission>,
) -> Result<BoxFuture<'static, bool>, Error> {
    let unawaited = |command: &Command| Submission {
        command: command.encode(),
        committed: oneshot::channel().0,
    };
    submissions.splice(0..0, outlook.opening.iter().map(unawaited));
    let commands = submissions.iter().map(|submission| &submission.command[..]);
    let entry = Entry::encode(now, outlook.digest, commands);

    let this_leader = LeaderId {
        term,
        node_id: group.own_id,
    };
    let (responder, written) = ProgressResponder::complete_only();
    let write = group.raft.write(Proposal(entry)).responder(responder);
    write.with_leader(this_leader).await.map_err(fatal)?;

    let callers: Vec<_> = submissions.into_iter().map(|submission| submission.committed).collect();
    Ok(Box::pin(async move {
        let Ok(Ok(written)) = written.await else { return false };
        let index = written.log_id.index;
        for (caller, answer) in callers.into_iter().zip(written.data) {
            // The caller may have given up.
            let _ = caller.send(Committed { index, answer });
        }
        true
    }))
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
