use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::FutureExt;
use futures::channel::oneshot;
use latchq_proto::v1::part::Destination as Wire;
use latchq_proto::v1::{self, PartResult};
use rustc_hash::FxHashMap;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Destination, Error};

/// A batch is closed once it has this many bytes or messages. A window that goes as one batch would leave the client
/// idle while the cluster works, and the cluster idle while the client does.
const BATCH_BYTES: usize = 512 * 1024;
const BATCH_MESSAGES: usize = 1024;
/// A part with at least this many messages is likely to be followed by another like it.
const BUSY_PART: u32 = 16;

pub(super) type Results = Result<Arc<[PartResult]>, Error>;
/// A batch's results, which the confirmation of each of its messages waits for.
type AwaitedResults = futures::future::Shared<oneshot::Receiver<Results>>;

/// Messages that travel together, grouped by destination.
pub(super) struct Batch {
    parts: Vec<Part>,
    /// The parts, once it has been sent.
    sealed: Vec<Bytes>,
    /// The part that each queue's next message may join.
    open_parts: FxHashMap<String, usize>,
    messages: usize,
    bytes: usize,
    answer: oneshot::Sender<Results>,
    results: AwaitedResults,
    /// Cancels its token when the batch is dropped, which is what a flush waits for.
    ending: DropGuard,
}

struct Part {
    destination: Wire,
    encoded: Vec<u8>,
    messages: u32,
}

impl Batch {
    pub fn new() -> Batch {
        let (answer, results) = oneshot::channel();
        Batch {
            parts: Vec::new(),
            sealed: Vec::new(),
            open_parts: FxHashMap::default(),
            messages: 0,
            bytes: 0,
            answer,
            results: results.shared(),
            ending: CancellationToken::new().drop_guard(),
        }
    }

    pub fn has_room(&self, message: &v1::Message) -> bool {
        self.sealed.is_empty() && self.messages < BATCH_MESSAGES && self.bytes + message.body.len() <= BATCH_BYTES
    }

    pub fn push(&mut self, to: Destination<'_>, message: &v1::Message) -> Result<Confirmation, Error> {
        let part_index = self.part_for(to)?;
        let part = &mut self.parts[part_index];
        let index = part.messages;
        let bytes_before = part.encoded.len();
        // A batch that begins with a run of messages for one destination will probably fill up with them. Reserving
        // the room once saves copying the buffer each time that it doubles.
        if part.messages == BUSY_PART && self.messages == BUSY_PART as usize {
            let bytes_each = bytes_before / BUSY_PART as usize;
            part.encoded.reserve((bytes_each * BATCH_MESSAGES).min(BATCH_BYTES));
        }
        message.pack(&mut part.encoded);
        part.messages += 1;
        self.messages += 1;
        self.bytes += part.encoded.len() - bytes_before;
        Ok(Confirmation {
            results: self.results.clone(),
            part: part_index,
            index,
        })
    }

    /// The encoded parts. No message joins it afterwards.
    pub fn seal(&mut self) -> Vec<Bytes> {
        self.sealed
            .extend(self.parts.drain(..).map(|part| Bytes::from(part.encoded)));
        self.sealed.clone()
    }

    /// The index of the part that a message for this destination joins, which is begun if need be.
    fn part_for(&mut self, to: Destination<'_>) -> Result<usize, Error> {
        if self.parts.last().is_some_and(|last| to.is(&last.destination)) {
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
            Destination::Queue(queue) => {
                self.open_parts.insert(queue.to_owned(), self.parts.len());
            }
            // A topic may feed any queue, so no later message may join a part before it.
            Destination::Topic(_) => self.open_parts.clear(),
        }
        let mut encoded = Vec::new();
        destination.encode(&mut encoded);
        self.parts.push(Part {
            destination,
            encoded,
            messages: 0,
        });
        Ok(self.parts.len() - 1)
    }

    /// Is cancelled when the batch has ended.
    pub fn ending(&self) -> CancellationToken {
        self.ending.token().clone()
    }

    pub fn finish(self, results: Results) {
        // The batch holds one handle to the results, and each confirmation that was kept holds another.
        if let Some(error) = first_error(&results)
            && self
                .results
                .strong_count()
                .is_none_or(|handles| handles <= self.messages)
        {
            tracing::warn!("messages that nothing waits for may not have been published: {error}");
        }
        // The batch's own receiver is alive, so this cannot fail.
        let _ = self.answer.send(results);
    }
}

fn first_error(results: &Results) -> Option<Error> {
    match results {
        Ok(parts) => parts.iter().find_map(|part| part.refusal.as_ref()).map(Error::from),
        Err(error) => Some(error.clone()),
    }
}

/// Resolves when a sent message is confirmed or has failed. Dropping it does not withdraw the message.
#[must_use = "only the confirmation says whether the message was published"]
pub struct Confirmation {
    results: AwaitedResults,
    /// Which part of its batch the message is in, and where in that part.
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
        Poll::Ready(receipt_for(&results[self.part], self.index))
    }
}

/// What became of the message at `index` in a part. A node accepts a part's messages up to the first that it refuses.
fn receipt_for(part: &PartResult, index: u32) -> Result<Receipt, Error> {
    // There is a placement for each queue that the part went to.
    if let Some(first) = part.placements.first()
        && index < part.accepted
    {
        let id = match first.duplicates.get(&index) {
            Some(original_id) => *original_id,
            None => first.first_id + u64::from(index),
        };
        let mut placements = part.placements.iter();
        return Ok(Receipt {
            id,
            duplicate: placements.all(|placement| placement.duplicates.contains_key(&index)),
            created_queue: first.created && index == 0,
        });
    }
    match &part.refusal {
        Some(refusal) => Err(refusal.into()),
        None => Err(Error::OutcomeUnknown(
            "the node's answer leaves this message out".to_owned(),
        )),
    }
}
