use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use latchq_limits as limits;
use latchq_proto::v1::{self, Part, PartResult};
use rustc_hash::FxHashMap;

use crate::{Destination, Error};

/// A batch is closed at this size, unless one message is larger.
const BATCH_BYTES: usize = 512 * 1024;

pub(super) type Results = Result<Arc<[PartResult]>, Error>;

/// Messages that travel together, grouped by destination.
pub(super) struct Batch {
    pub parts: Vec<Part>,
    /// The part that each queue's next message may join.
    open_parts: FxHashMap<String, usize>,
    messages: usize,
    bytes: usize,
    answer: oneshot::Sender<Results>,
    results: Shared<oneshot::Receiver<Results>>,
}

impl Batch {
    pub fn new() -> Batch {
        let (answer, results) = oneshot::channel();
        Batch {
            parts: Vec::new(),
            open_parts: FxHashMap::default(),
            messages: 0,
            bytes: 0,
            answer,
            results: results.shared(),
        }
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.messages < limits::BATCH_MESSAGES && self.bytes + bytes <= BATCH_BYTES
    }

    pub fn push(&mut self, to: Destination<'_>, message: v1::Message, bytes: usize) -> Result<Confirmation, Error> {
        let part = self.part_for(to)?;
        let messages = &mut self.parts[part].messages;
        messages.push(message);
        self.messages += 1;
        self.bytes += bytes;
        Ok(Confirmation { results: self.results.clone(), part, index: messages.len() as u32 - 1 })
    }

    fn part_for(&mut self, to: Destination<'_>) -> Result<usize, Error> {
        if self.parts.last().is_some_and(|last| to.is_of(last)) {
            return Ok(self.parts.len() - 1);
        }
        if let Destination::Queue(queue) = to
            && let Some(part) = self.open_parts.get(queue)
        {
            return Ok(*part);
        }
        let destination = to.to_wire();
        destination.check().map_err(Error::Invalid)?;
        match to {
            Destination::Queue(queue) => drop(self.open_parts.insert(queue.to_owned(), self.parts.len())),
            // A topic may feed any queue, so no later message may join a part before it.
            Destination::Topic(_) => self.open_parts.clear(),
        }
        self.parts.push(Part { destination: Some(destination), messages: Vec::new() });
        Ok(self.parts.len() - 1)
    }

    pub fn finish(self, results: Results) {
        // The batch's own receiver is alive, so this cannot fail.
        let _ = self.answer.send(results);
    }
}

/// Resolves when a sent message is confirmed or has failed. Dropping it does not withdraw the message.
#[must_use = "only the confirmation says whether the message was published"]
pub struct Confirmation {
    results: Shared<oneshot::Receiver<Results>>,
    part: usize,
    index: u32,
}

/// A confirmed publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// The message's id in its queue; for a duplicate, the first message's. For a topic, the id in its oldest queue.
    pub id: u64,
    /// Whether the dedup id had been seen, so that nothing was enqueued.
    pub duplicate: bool,
    /// Whether this message made its queue.
    pub created_queue: bool,
}

impl Future for Confirmation {
    type Output = Result<Receipt, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let stopped = |_| Error::OutcomeUnknown("the runtime stopped".to_owned());
        let results = ready!(self.results.poll_unpin(context)).map_err(stopped)??;
        let PartResult { accepted, placements, refusal } = &results[self.part];
        Poll::Ready(match (placements.first(), refusal) {
            (Some(first), _) if self.index < *accepted => Ok(Receipt {
                id: first.duplicates.get(&self.index).copied().unwrap_or(first.first_id + u64::from(self.index)),
                duplicate: placements.iter().all(|placement| placement.duplicates.contains_key(&self.index)),
                created_queue: first.created && self.index == 0,
            }),
            (_, Some(refusal)) => Err(refusal.into()),
            (_, None) => Err(Error::OutcomeUnknown("the node's answer leaves this message out".to_owned())),
        })
    }
}
