//! Which node to call, and what to do when it fails.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crate::access::{Access, Channel};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::{Code, Response, Status, Streaming};

use crate::Error;

/// How long to keep trying addresses that have never answered. They are more likely wrong than failing over.
const FIRST_CONTACT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: std::ops::Range<Duration> = Duration::from_millis(10)..Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Connection {
    nodes: Arc<Nodes>,
    pub timeout: Duration,
}

struct Nodes {
    channels: Vec<(String, Channel)>,
    /// Counts up; the node in use is this modulo their number.
    turn: AtomicUsize,
    ever_answered: AtomicBool,
}

/// A generated client on a channel, with room for the largest responses.
macro_rules! service {
    ($client:ident, $channel:expr) => {
        $client::new($channel).max_decoding_message_size(usize::MAX)
    };
}
pub(crate) use service;

impl Connection {
    pub fn new(addresses: &str, access: &Access, timeout: Duration) -> Result<Connection, Error> {
        let channels = addresses
            .split(',')
            .map(str::trim)
            .map(|address| Ok((address.to_owned(), access.channel(address)?)));
        Ok(Connection::over(channels.collect::<Result<_, Error>>()?, timeout))
    }

    pub fn over(channels: Vec<(String, Channel)>, timeout: Duration) -> Connection {
        Connection {
            nodes: Arc::new(Nodes {
                channels,
                turn: 0.into(),
                ever_answered: false.into(),
            }),
            timeout,
        }
    }

    pub fn tries(&self) -> Tries {
        Tries {
            connection: self.clone(),
            turn: 0,
            started: Instant::now(),
            failures: 0,
            cause: None,
        }
    }

    /// Makes a call that is safe to repeat, on one node after another, until one answers.
    pub async fn call<Q: Clone, R, F>(&self, request: Q, call: impl Fn(Channel, Q) -> F) -> Result<R, Error>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let mut tries = self.tries();
        loop {
            match timeout_at(tries.deadline(), call(tries.channel(), request.clone())).await {
                Ok(Ok(response)) => {
                    tries.answered();
                    return Ok(response.into_inner());
                }
                Ok(Err(status)) => tries.failed(status).await?,
                Err(_) => return Err(tries.give_up()),
            }
        }
    }
}

/// The status to report when a stream ends that should not.
pub(crate) fn stream_ended() -> Status {
    Status::unavailable("the node ended the stream")
}

/// Successive tries at one thing.
pub(crate) struct Tries {
    connection: Connection,
    turn: usize,
    started: Instant,
    failures: u32,
    /// The most telling failure so far: a node's own words outrank a connection error.
    cause: Option<(bool, String)>,
}

impl Tries {
    pub fn channel(&mut self) -> Channel {
        let nodes = &self.connection.nodes;
        self.turn = nodes.turn.load(Relaxed);
        nodes.channels[self.turn % nodes.channels.len()].1.clone()
    }

    pub fn deadline(&self) -> Instant {
        self.started + self.connection.timeout
    }

    /// Notes progress, which starts the timeout anew.
    pub fn answered(&mut self) {
        self.connection.nodes.ever_answered.store(true, Relaxed);
        self.restart();
    }

    pub fn restart(&mut self) {
        (self.started, self.failures, self.cause) = (Instant::now(), 0, None);
    }

    /// Returns when it is time for the next try, or with the error to give up on.
    pub async fn failed(&mut self, status: Status) -> Result<(), Error> {
        let nodes = self.connection.nodes.clone();
        let from_node = !crate::error::reason_of(&status).is_empty();
        let broken =
            status.source().is_some() || matches!(status.code(), Code::Unknown | Code::Internal | Code::Cancelled);
        if status.code() != Code::Unavailable && (from_node || !broken) {
            return Err(status.into());
        }
        nodes.ever_answered.fetch_or(from_node, Relaxed);
        if from_node || !matches!(self.cause, Some((true, _))) {
            let address = &nodes.channels[self.turn % nodes.channels.len()].0;
            self.cause = Some((from_node, format!("{address}: {}", latchq_proto::root_cause(&status))));
        }
        // Calls that fail together move on together, by one node.
        let _ = nodes.turn.compare_exchange(self.turn, self.turn + 1, Relaxed, Relaxed);

        self.failures += 1;
        let (rounds, within_round) = (
            self.failures / nodes.channels.len() as u32,
            self.failures % nodes.channels.len() as u32,
        );
        if within_round == 0 {
            sleep((RETRY_PAUSE.start * rounds).min(RETRY_PAUSE.end)).await;
        }
        let unheard_of = rounds > 0 && !nodes.ever_answered.load(Relaxed) && self.started.elapsed() >= FIRST_CONTACT;
        if unheard_of || Instant::now() >= self.deadline() {
            Err(self.give_up())
        } else {
            Ok(())
        }
    }

    /// The error so far. The next try, if there is one, starts a new timeout.
    pub fn give_up(&mut self) -> Error {
        self.started = Instant::now();
        Error::Unavailable(match self.cause.take() {
            Some((true, cause)) => format!("the cluster is unavailable ({cause})"),
            Some((false, cause)) => format!("cannot reach a latchq node ({cause})"),
            None => format!("the cluster did not answer within {:?}", self.connection.timeout),
        })
    }
}

/// A server stream that is opened again, on any node, when it breaks.
pub(crate) struct Resumable<R> {
    stream: Option<Streaming<R>>,
    tries: Tries,
}

impl<R> Resumable<R> {
    pub fn new(connection: &Connection) -> Self {
        Self {
            stream: None,
            tries: connection.tries(),
        }
    }

    /// `open` must ask for what follows the last response. A node answers each new stream at once.
    pub async fn next<F>(&mut self, open: impl Fn(Channel) -> F) -> Result<R, Error>
    where
        F: Future<Output = Result<Response<Streaming<R>>, Status>>,
    {
        loop {
            let next = match &mut self.stream {
                Some(stream) => {
                    let next = stream.message().await;
                    self.tries.restart();
                    next
                }
                None => {
                    let (deadline, channel) = (self.tries.deadline(), self.tries.channel());
                    let first = async { self.stream.insert(open(channel).await?.into_inner()).message().await };
                    timeout_at(deadline, first)
                        .await
                        .unwrap_or_else(|_| Err(Status::unavailable("no answer")))
                }
            };
            match next.and_then(|response| response.ok_or_else(stream_ended)) {
                Ok(response) => return Ok(response),
                Err(status) => {
                    self.stream = None;
                    self.tries.failed(status).await?;
                }
            }
        }
    }
}
