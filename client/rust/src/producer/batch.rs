use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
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
    results: Shared<oneshot::Receiver<Results>>,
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
        let at = self.part_for(to)?;
        let (part, index) = (&mut self.parts[at], self.messages as u32);
        let before = part.encoded.len();
        if part.messages == BUSY_PART && index == BUSY_PART {
            part.encoded
                .reserve((before / BUSY_PART as usize * BATCH_MESSAGES).min(BATCH_BYTES));
        }
        message.pack(&mut part.encoded);
        part.messages += 1;
        self.messages += 1;
        self.bytes += part.encoded.len() - before;
        Ok(Confirmation {
            results: self.results.clone(),
            part: at,
            index: part.messages - 1,
        })
    }

    /// The encoded parts. No message joins it afterwards.
    pub fn seal(&mut self) -> Vec<Bytes> {
        self.sealed
            .extend(self.parts.drain(..).map(|part| Bytes::from(part.encoded)));
        self.sealed.clone()
    }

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
            Destination::Queue(queue) => drop(self.open_parts.insert(queue.to_owned(), self.parts.len())),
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
        let refusal = results
            .iter()
            .flat_map(|parts| parts.iter())
            .find_map(|part| part.refusal.as_ref());
        // The batch has a handle, and so has each message whose confirmation was kept.
        if let Some(error) = refusal.map(Error::from).as_ref().or(results.as_ref().err())
            && self.results.strong_count() <= Some(self.messages)
        {
            tracing::warn!("messages that nothing waits for may not have been published: {error}");
        }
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
        let PartResult {
            accepted,
            placements,
            refusal,
        } = &results[self.part];
        Poll::Ready(match (placements.first(), refusal) {
            (Some(first), _) if self.index < *accepted => Ok(Receipt {
                id: first
                    .duplicates
                    .get(&self.index)
                    .copied()
                    .unwrap_or(first.first_id + u64::from(self.index)),
                duplicate: placements
                    .iter()
                    .all(|placement| placement.duplicates.contains_key(&self.index)),
                created_queue: first.created && self.index == 0,
            }),
            (_, Some(refusal)) => Err(refusal.into()),
            (_, None) => Err(Error::OutcomeUnknown(
                "the node's answer leaves this message out".to_owned(),
            )),
        })
    }
}
