//! Replication to one follower, with many appends on their way at once.

use std::collections::VecDeque;
use std::pin::Pin;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use latchq_store::Types;
use openraft::raft::AppendResult;
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep, sleep_until};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::gathering::{AppendRequest, Gathering, payload_bytes};
use super::link::Link;
use super::links::Traffic;
use super::{Append, PeerError, Replicated};

/// How much replication may be unanswered at once.
const PIPELINE_BYTES: usize = 8 << 20;
const PIPELINE_REQUESTS: usize = 64;
/// A stream with no answer for this long is hung. It would also keep the log from being compacted.
const NO_PROGRESS: Duration = Duration::from_secs(5);

pub(super) struct Pipeline {
    /// From openraft. `None` once it has no more.
    appends: Option<BoxStream<'static, AppendRequest>>,
    gathering: Gathering,
    requests: mpsc::UnboundedSender<Append>,
    /// Oldest first.
    unanswered: VecDeque<Unanswered>,
    answers: Streaming<Replicated>,
    /// When the last answer came, or when the wait for the next one began.
    progressed: Instant,
    alarm: Pin<Box<Sleep>>,
}

struct Unanswered {
    bytes: usize,
    first_entry: Option<u64>,
}

impl Pipeline {
    pub async fn open(
        link: &Link,
        appends: impl Stream<Item = AppendRequest> + Send + 'static,
    ) -> Result<Pipeline, PeerError> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let request = link.request(UnboundedReceiverStream::new(outgoing));
        let mut client = link.client(Traffic::Replication)?;
        let answers = link.links.in_time(client.replicate(request)).await?;
        let now = Instant::now();
        Ok(Pipeline {
            appends: Some(appends.boxed()),
            gathering: Gathering::new(),
            requests,
            unanswered: VecDeque::new(),
            answers,
            progressed: now,
            alarm: Box::pin(sleep_until(now)),
        })
    }

    /// Sends appends until an answer comes. `None` once openraft has no more, and all are answered.
    pub async fn next_answer(&mut self) -> Result<Option<AppendResult<Types>>, PeerError> {
        loop {
            self.send_what_cannot_wait();
            if self.appends.is_none() && self.unanswered.is_empty() {
                return Ok(None);
            }
            let takes_more = self.appends.is_some() && self.has_room();
            let is_alarm_set = self.set_alarm();
            tokio::select! {
                biased;
                append = next_of(&mut self.appends), if takes_more => self.gather(append),
                answer = self.answers.message() => {
                    let answer = answer?.ok_or_else(|| PeerError::Other("replication has stopped".to_owned()))?;
                    self.unanswered.pop_front();
                    self.progressed = Instant::now();
                    self.gathering.has_clients = answer.has_clients;
                    return Ok(Some(answer.appended.into()));
                }
                () = &mut self.alarm, if is_alarm_set => {
                    if self.hung_at().is_some_and(|at| at <= Instant::now()) {
                        return Err(PeerError::Silent);
                    }
                }
            }
        }
    }

    fn gather(&mut self, append: Option<AppendRequest>) {
        let first_unanswered = self.unanswered.iter().find_map(|sent| sent.first_entry);
        match append {
            Some(append) => self.gathering.add(append, first_unanswered),
            None => self.appends = None,
        }
    }

    fn send_what_cannot_wait(&mut self) {
        if self.appends.is_none() {
            // Nothing more will come to share the trip.
            self.gathering.has_clients = true;
        }
        let Some(append) = self.gathering.take() else { return };
        if self.unanswered.is_empty() {
            self.progressed = Instant::now();
        }
        self.unanswered.push_back(Unanswered {
            bytes: payload_bytes(&append),
            first_entry: append.entries.first().map(|entry| entry.log_id.index),
        });
        // If the stream is gone, its answers say why.
        let _ = self.requests.send(append.into());
    }

    fn has_room(&self) -> bool {
        let bytes: usize = self.unanswered.iter().map(|sent| sent.bytes).sum();
        self.unanswered.len() < PIPELINE_REQUESTS && bytes < PIPELINE_BYTES
    }

    /// When the stream counts as hung, unless an answer comes first.
    fn hung_at(&self) -> Option<Instant> {
        (!self.unanswered.is_empty()).then(|| self.progressed + NO_PROGRESS)
    }

    /// Returns whether there is anything to wake for.
    fn set_alarm(&mut self) -> bool {
        let Some(wake) = self.gathering.due().or(self.hung_at()) else {
            return false;
        };
        // Setting a timer earlier wakes the runtime's driver, so one that will ring soon enough is left alone.
        if self.alarm.is_elapsed() || wake < self.alarm.deadline() {
            self.alarm.as_mut().reset(wake);
        }
        true
    }
}

async fn next_of(appends: &mut Option<BoxStream<'static, AppendRequest>>) -> Option<AppendRequest> {
    appends.as_mut()?.next().await
}
