//! Which node to call, and what to do when it fails.

use std::error::Error as _;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tonic::{Code, Response, Status, Streaming};

use crate::access::{Access, Channel};
use crate::error::reason_of;
use crate::{Error, Outage, OutageKind};

/// How long to keep trying addresses that have never answered. They are more likely wrong than failing over.
const FIRST_CONTACT: Duration = Duration::from_secs(3);
/// The pause after every address has failed once. It grows by this much with each such round.
const RETRY_PAUSE: Duration = Duration::from_millis(10);
const MAX_RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Connection {
    nodes: Arc<Nodes>,
    pub timeout: Duration,
}

struct Nodes {
    all: Vec<Node>,
    /// Counts up; the node in use is this modulo their number.
    turn: AtomicUsize,
    ever_answered: AtomicBool,
}

pub(crate) struct Node {
    /// What errors call it.
    pub address: String,
    pub channel: Channel,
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
        let mut nodes = Vec::new();
        for address in addresses.split(',').map(str::trim) {
            nodes.push(Node {
                address: address.to_owned(),
                channel: access.channel(address)?,
            });
        }
        Ok(Connection::over(nodes, timeout))
    }

    pub fn over(all: Vec<Node>, timeout: Duration) -> Connection {
        let nodes = Nodes {
            all,
            turn: AtomicUsize::new(0),
            ever_answered: AtomicBool::new(false),
        };
        Connection {
            nodes: Arc::new(nodes),
            timeout,
        }
    }

    pub fn tries(&self) -> Tries {
        Tries {
            connection: self.clone(),
            turn: 0,
            node: 0,
            started: Instant::now(),
            failures: 0,
            outage: None,
            ruled_out: Vec::new(),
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

/// Whether the same call might succeed later, or on another node.
fn is_worth_retrying(status: &Status, from_node: bool) -> bool {
    if status.code() == Code::Unavailable {
        return true;
    }
    // tonic reports a connection that breaks in the middle of a call in any of these ways.
    let is_broken_connection =
        status.source().is_some() || matches!(status.code(), Code::Unknown | Code::Internal | Code::Cancelled);
    is_broken_connection && !from_node
}

/// Describes one failed try.
fn outage_of(status: &Status, address: &str, from_node: bool) -> Outage {
    let cause = latchq_proto::root_cause(status);
    if from_node {
        let text = format!("the cluster is unavailable ({address}: {cause})");
        return Outage::new(OutageKind::ClusterUnavailable, text);
    }
    let kind = if is_connection_refused(status) {
        OutageKind::ConnectionRefused
    } else {
        OutageKind::Unreachable
    };
    Outage::new(kind, format!("cannot reach a latchq node ({address}: {cause})"))
}

fn is_connection_refused(status: &Status) -> bool {
    let mut source = status.source();
    while let Some(error) = source {
        if let Some(io_error) = error.downcast_ref::<io::Error>()
            && io_error.kind() == io::ErrorKind::ConnectionRefused
        {
            return true;
        }
        source = error.source();
    }
    false
}

/// Successive tries at one thing. Each try takes a [`Tries::channel`], and ends in `answered` or `failed`.
pub(crate) struct Tries {
    connection: Connection,
    /// The connection's turn when the current try began.
    turn: usize,
    /// The index of the node that the current try uses.
    node: usize,
    started: Instant,
    failures: u32,
    /// The most telling failure so far.
    outage: Option<Outage>,
    /// Empty until a node says that it does not have the call. From then on, the indexes of the nodes that have had
    /// their one try. It never holds them all.
    ruled_out: Vec<usize>,
}

impl Tries {
    /// The node for the next try.
    pub fn channel(&mut self) -> Channel {
        let nodes = &self.connection.nodes;
        self.turn = nodes.turn.load(Relaxed);
        self.node = self.turn % nodes.all.len();
        while self.ruled_out.contains(&self.node) {
            self.node = (self.node + 1) % nodes.all.len();
        }
        nodes.all[self.node].channel.clone()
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
        self.started = Instant::now();
        self.failures = 0;
        self.outage = None;
        self.ruled_out.clear();
    }

    /// Returns when it is time for the next try, or with the error to give up on.
    pub async fn failed(&mut self, status: Status) -> Result<(), Error> {
        // The cluster may be halfway through an upgrade, so another node may have the call.
        if status.code() == Code::Unimplemented {
            return self.rule_out_node();
        }
        let from_node = !reason_of(&status).is_empty();
        if !is_worth_retrying(&status, from_node) {
            return Err(status.into());
        }
        if from_node {
            self.connection.nodes.ever_answered.store(true, Relaxed);
        } else if !self.ruled_out.is_empty() {
            // In the search for a node that has the call, an address that cannot be reached gets one try. A node that
            // answers that it is unavailable may well have the call, so it is tried until the timeout.
            self.rule_out_node()?;
        }
        self.note_outage(&status, from_node);
        self.move_to_next_node();

        self.failures += 1;
        let node_count = self.connection.nodes.all.len() as u32;
        let rounds = self.failures / node_count;
        if self.failures.is_multiple_of(node_count) {
            sleep((RETRY_PAUSE * rounds).min(MAX_RETRY_PAUSE)).await;
        }
        let ever_answered = self.connection.nodes.ever_answered.load(Relaxed);
        let addresses_seem_wrong = rounds > 0 && !ever_answered && self.started.elapsed() >= FIRST_CONTACT;
        if addresses_seem_wrong || Instant::now() >= self.deadline() {
            return Err(self.give_up());
        }
        Ok(())
    }

    /// Keeps later tries away from the current node, and fails if that leaves none.
    fn rule_out_node(&mut self) -> Result<(), Error> {
        self.ruled_out.push(self.node);
        if self.ruled_out.len() < self.connection.nodes.all.len() {
            return Ok(());
        }
        self.ruled_out.clear();
        Err(Error::missing_call())
    }

    /// Keeps the latest failure, except that a node's own words say more than a later connection error.
    fn note_outage(&mut self, status: &Status, from_node: bool) {
        let known_kind = self.outage.as_ref().map(Outage::kind);
        if from_node || known_kind != Some(OutageKind::ClusterUnavailable) {
            let address = &self.connection.nodes.all[self.node].address;
            self.outage = Some(outage_of(status, address, from_node));
        }
    }

    /// Moves every call of this client on by one node. Simply adding 1 to the turn could skip the nodes that work:
    /// 1. Three calls are using the first of three nodes, and it dies.
    /// 2. Each call adds 1.
    /// 3. The turn is back at the dead node.
    ///
    /// So only the first of the calls that began on the same turn moves it.
    fn move_to_next_node(&self) {
        let turn = &self.connection.nodes.turn;
        let _ = turn.compare_exchange(self.turn, self.turn + 1, Relaxed, Relaxed);
    }

    /// The error so far. The next try, if there is one, starts a new timeout.
    pub fn give_up(&mut self) -> Error {
        self.started = Instant::now();
        self.ruled_out.clear();
        let outage = self.outage.take().unwrap_or_else(|| {
            let text = format!("the cluster did not answer within {:?}", self.connection.timeout);
            Outage::new(OutageKind::NoAnswer, text)
        });
        Error::Unavailable(outage)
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
                    // A stream may be quiet for any time, so that wait is no part of the timeout.
                    self.tries.restart();
                    next
                }
                None => {
                    let deadline = self.tries.deadline();
                    let channel = self.tries.channel();
                    let first = async {
                        let stream = open(channel).await?.into_inner();
                        self.stream.insert(stream).message().await
                    };
                    match timeout_at(deadline, first).await {
                        Ok(first) => first,
                        Err(_) => Err(Status::unavailable("no answer")),
                    }
                }
            };
            let status = match next {
                Ok(Some(response)) => return Ok(response),
                Ok(None) => stream_ended(),
                Err(status) => status,
            };
            self.stream = None;
            self.tries.failed(status).await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No connection is made, because the tests supply each try's status themselves.
    fn tries_on_three_nodes() -> Tries {
        let addresses = "127.0.0.1:1,127.0.0.1:2,127.0.0.1:3";
        let connection = Connection::new(addresses, &Access::default(), Duration::from_secs(10));
        connection.unwrap().tries()
    }

    fn kind_after(status: Status) -> OutageKind {
        outage_of(&status, "db1:7400", false).kind()
    }

    #[test]
    fn a_refused_connection_is_told_by_its_kind_and_not_its_text() {
        let refused = io::Error::new(io::ErrorKind::ConnectionRefused, "no");
        assert_eq!(
            kind_after(Status::from_error(Box::new(refused))),
            OutageKind::ConnectionRefused
        );
        let other = io::Error::other("refused");
        assert_eq!(kind_after(Status::from_error(Box::new(other))), OutageKind::Unreachable);
    }

    #[tokio::test]
    async fn a_missing_call_is_tried_once_on_each_address() {
        let mut tries = tries_on_three_nodes();
        tries.channel();
        tries.failed(Status::unimplemented("")).await.unwrap();
        tries.channel();
        assert_eq!(tries.node, 1);
        tries.failed(Status::unavailable("it is down")).await.unwrap();
        tries.channel();
        assert_eq!(tries.node, 2);
        let last = tries.failed(Status::unimplemented("")).await;
        assert!(matches!(last, Err(Error::Refused(text)) if text.contains(latchq_proto::release::RELEASE)));
    }
}
