//! The task that numbers batches, sends them, and sends them again after a broken stream.

use std::collections::VecDeque;
use std::sync::Arc;

use latchq_limits as limits;
use latchq_proto::reason;
use latchq_proto::v1::publish_service_client::PublishServiceClient;
use latchq_proto::v1::{OpenProducerRequest, ProduceRequest};
use tokio::sync::mpsc;
use tokio::time::{sleep_until, timeout_at};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

use super::{Batch, Outbox};
use crate::Error;
use crate::connection::{Connection, Tries, service, stream_ended};
use crate::error::reason_of;

/// With this many batches on their way, only a full one may follow. The rest gather.
const PARTIAL_BATCHES: usize = 2;

struct Session {
    outbox: Arc<Outbox>,
    producer_id: u64,
    /// The number of the last batch that was confirmed.
    confirmed: u64,
    /// Numbered from `confirmed + 1`.
    unconfirmed: VecDeque<Batch>,
    /// Whether the first of those may have been applied without an answer.
    in_doubt: bool,
    tries: Tries,
}

/// Why a stream ended.
enum Ended {
    Closed,
    TimedOut,
    Broken(Status),
}

pub(super) async fn run(connection: Connection, outbox: Arc<Outbox>) {
    while outbox.has_work().await {
        let open = async |channel, request| service!(PublishServiceClient, channel).open_producer(request).await;
        let result = match connection.call(OpenProducerRequest {}, open).await {
            Ok(opened) => {
                let session = Session::new(outbox.clone(), opened.producer_id, connection.tries());
                session.run().await
            }
            Err(error) => Err(error),
        };
        if let Err(error) = result {
            outbox.fail_unsent(&error);
        }
    }
}

impl Outbox {
    /// Waits for a batch. False if the producer is closed and has none.
    async fn has_work(&self) -> bool {
        loop {
            {
                let unsent = self.unsent.lock();
                if !unsent.batches.is_empty() {
                    return true;
                }
                if unsent.closed {
                    return false;
                }
            }
            self.news.notified().await;
        }
    }

    fn fail_unsent(&self, error: &Error) {
        let mut unsent = self.unsent.lock();
        for batch in unsent.batches.drain(..) {
            batch.finish(Err(error.clone()));
        }
        drop(unsent);
        self.room.notify_waiters();
    }
}

impl Session {
    fn new(outbox: Arc<Outbox>, producer_id: u64, tries: Tries) -> Session {
        Session {
            outbox,
            producer_id,
            confirmed: 0,
            unconfirmed: VecDeque::new(),
            in_doubt: false,
            tries,
        }
    }

    /// Uses one producer id for as long as its sequence is certain.
    async fn run(mut self) -> Result<(), Error> {
        let error = loop {
            if self.unconfirmed.is_empty() {
                if !self.outbox.has_work().await {
                    return Ok(());
                }
                self.tries.restart();
            }
            match self.stream().await {
                Ended::Closed => return Ok(()),
                Ended::TimedOut => break self.tries.give_up(),
                Ended::Broken(status) if reason_of(&status) == reason::PRODUCER_FORGOTTEN && !self.in_doubt => {
                    // It was forgotten while idle, so these batches were never applied and may go under a new id.
                    self.return_to_outbox();
                    return Ok(());
                }
                Ended::Broken(status) => {
                    self.in_doubt = !self.unconfirmed.is_empty();
                    if !self.in_doubt {
                        // Idle time is no part of the timeout.
                        self.tries.restart();
                    }
                    if let Err(error) = self.tries.failed(status).await {
                        break error;
                    }
                }
            }
        };
        let unknown = Error::OutcomeUnknown(error.to_string());
        for batch in self.unconfirmed {
            batch.finish(Err(unknown.clone()));
        }
        Err(error)
    }

    /// Puts the unconfirmed batches back in front of the unsent ones, in the same order.
    fn return_to_outbox(&mut self) {
        let mut unsent = self.outbox.unsent.lock();
        while let Some(batch) = self.unconfirmed.pop_back() {
            unsent.batches.push_front(batch);
        }
    }

    /// Runs one stream, on one node.
    async fn stream(&mut self) -> Ended {
        let (requests, outgoing) = mpsc::unbounded_channel();
        // How many of the unconfirmed batches have been sent on this stream.
        let mut sent = 0;
        self.send_more(&requests, &mut sent);
        let mut node = service!(PublishServiceClient, self.tries.channel());
        let opening = node.produce(UnboundedReceiverStream::new(outgoing));
        let mut responses = match timeout_at(self.tries.deadline(), opening).await {
            Ok(Ok(response)) => response.into_inner(),
            Ok(Err(status)) => return Ended::Broken(status),
            Err(_) => return Ended::TimedOut,
        };
        loop {
            tokio::select! {
                biased;
                response = responses.message() => match response {
                    Ok(Some(response)) if response.sequence == self.confirmed + 1 && sent > 0 => {
                        let batch = self.unconfirmed.pop_front().expect("it was sent");
                        batch.finish(Ok(response.results.into()));
                        self.confirmed = response.sequence;
                        sent -= 1;
                        if sent == 0 {
                            self.in_doubt = false;
                        }
                        self.tries.answered();
                    }
                    Ok(_) => return Ended::Broken(stream_ended()),
                    Err(status) => return Ended::Broken(status),
                },
                () = self.outbox.news.notified() => {}
                () = sleep_until(self.tries.deadline()), if sent > 0 => return Ended::TimedOut,
            }
            if sent == 0 {
                self.tries.restart();
            }
            self.send_more(&requests, &mut sent);
            if sent == 0 && self.outbox.unsent.lock().closed {
                return Ended::Closed;
            }
        }
    }

    /// Takes what may go from the outbox, and sends each unconfirmed batch past the first `sent`.
    fn send_more(&mut self, requests: &mpsc::UnboundedSender<ProduceRequest>, sent: &mut usize) {
        self.take_from_outbox();
        for batch in self.unconfirmed.range_mut(*sent..) {
            *sent += 1;
            let request = ProduceRequest {
                producer_id: self.producer_id,
                sequence: self.confirmed + *sent as u64,
                confirmed: self.confirmed,
                parts: batch.seal(),
            };
            // If the stream is gone, its response side says why.
            let _ = requests.send(request);
        }
    }

    fn take_from_outbox(&mut self) {
        let mut unsent = self.outbox.unsent.lock();
        loop {
            // Only the last batch in the outbox can still grow.
            let next_is_full = unsent.batches.len() > 1;
            let limit = if next_is_full {
                limits::MAX_UNCONFIRMED_BATCHES
            } else {
                PARTIAL_BATCHES
            };
            if self.unconfirmed.len() >= limit {
                return;
            }
            let Some(batch) = unsent.batches.pop_front() else {
                return;
            };
            self.unconfirmed.push_back(batch);
            self.outbox.room.notify_waiters();
        }
    }
}
