//! Raft as the machine sees it: one log, a leader that may change, and nodes that apply it late.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use latchq_machine::{Answer, Attach, Command, Entry, Machine, QueueView, Refusal, Rules, Time, Token, WorkerId};
use latchq_node::internals::{self as node, LeaseWatch, SenderState};
use latchq_proto::v1;

use crate::replica::Replica;
use crate::world::World;

pub const NODES: usize = 2;
const EPOCH_MS: u64 = 1_800_000_000_000;
const LEASE_SCAN_MS: u64 = 100;

/// Gets the length of the log at the commit, and the answer.
type Answered = Box<dyn FnOnce(&mut World, usize, Answer)>;

#[derive(Default)]
pub struct Cluster {
    log: Vec<Bytes>,
    /// Applies each entry at its commit, and is never restarted.
    leader: Replica,
    leaderless_until: u64,
    gathered: Vec<(Command, Option<Answered>)>,
    leases: LeaseWatch,
    nodes: [Node; NODES],
    streams: BTreeMap<u64, Stream>,
    last_stream: u64,
}

#[derive(Default)]
struct Node {
    replica: Replica,
    stalled_until: u64,
}

/// A node's end of a work stream.
struct Stream {
    node: usize,
    slot: usize,
    attach: Attach,
    sender: SenderState,
    committed: VecDeque<CommittedReport>,
    confirmed: Option<u64>,
    /// When the last thing that was sent each way arrives, so that none overtakes it.
    up_ms: u64,
    down_ms: u64,
    /// What is lost on the way down takes all that follows it.
    is_deaf: bool,
}

struct CommittedReport {
    /// How much of the log the stream's node must apply to confirm it.
    log_length: usize,
    sequence: u64,
}

impl Cluster {
    pub fn queues(&self) -> Vec<QueueView> {
        self.leader.machine.queues_after("").collect()
    }

    pub fn machine_of(&self, node: usize) -> &Machine {
        &self.nodes[node].replica.machine
    }
}

impl World {
    pub fn start_cluster(&mut self) {
        self.commit(vec![(Command::Found { start_paused: false }, None)]);
        self.lead();
    }

    /// The leader's duties: expiries, and ticks.
    fn lead(&mut self) {
        if self.now_ms >= self.cluster.leaderless_until {
            let leases = self.cluster.leader.machine.leases().collect();
            let now = self.instant();
            for expiry in self.cluster.leases.scan(leases, now) {
                let arrival = self.now_ms + self.network_delay();
                self.send_command(arrival, expiry, Box::new(|_, _, _| {}));
            }
            if self
                .cluster
                .leader
                .machine
                .next_due()
                .is_some_and(|due| due.0 <= EPOCH_MS + self.now_ms)
            {
                self.commit(Vec::new());
            }
        }
        self.at(self.now_ms + LEASE_SCAN_MS, World::lead);
    }

    /// The command may be lost, and a copy of it may turn up much later.
    pub fn send_command(&mut self, arrival_ms: u64, command: Command, answered: Answered) {
        if self.befalls("commands repeated") {
            let copy = command.clone();
            self.after(0..2000, |world| world.gather(copy, None));
        }
        if !self.befalls("commands lost") {
            self.at(arrival_ms, |world| world.gather(command, Some(answered)));
        }
    }

    fn gather(&mut self, command: Command, answered: Option<Answered>) {
        self.cluster.gathered.push((command, answered));
        if self.cluster.gathered.len() == 1 {
            let at = self
                .cluster
                .leaderless_until
                .max(self.now_ms + self.network_delay() / 2);
            self.at(at, World::commit_gathered);
        }
    }

    fn commit_gathered(&mut self) {
        let mut entry = Vec::new();
        for submission in std::mem::take(&mut self.cluster.gathered) {
            if crate::model::needs_own_entry(&submission.0) {
                self.commit(std::mem::take(&mut entry));
                // What the timers make of that must be seen first.
                self.commit(Vec::new());
                self.commit(vec![submission]);
            } else {
                entry.push(submission);
            }
        }
        if !entry.is_empty() {
            self.commit(entry);
        }
    }

    pub fn commit(&mut self, submissions: Vec<(Command, Option<Answered>)>) {
        let (commands, waiting): (Vec<_>, Vec<_>) = submissions.into_iter().unzip();
        let encoded: Vec<_> = commands.iter().map(Command::encode).collect();
        let leader = &mut self.cluster.leader;
        let entry = Entry::encode(
            Time(EPOCH_MS + self.now_ms),
            leader.machine.digest(),
            encoded.iter().map(|it| &it[..]),
        );
        let effects = leader.apply(&entry);
        self.cluster.log.push(entry);
        self.note("entries", (&commands, &effects.answers));
        let lost = self
            .model
            .observe(&self.cluster.leader.machine, &commands, &effects, self.now_ms);
        (0..lost).for_each(|_| self.note("deliveries lost with a lease", ()));

        let length = self.cluster.log.len();
        for (answered, answer) in waiting.into_iter().zip(effects.answers) {
            if let Some(answered) = answered {
                answered(self, length, answer);
            }
        }
        for node in 0..NODES {
            let at = self.cluster.nodes[node]
                .stalled_until
                .max(self.now_ms + self.network_delay());
            self.at(at, move |world| world.catch_up(node, length));
        }
    }

    fn catch_up(&mut self, node: usize, length: usize) {
        let replica = &mut self.cluster.nodes[node].replica;
        let mut woken = BTreeSet::new();
        for entry in self.cluster.log.get(replica.applied()..length).unwrap_or_default() {
            woken.extend(replica.apply(entry).woken);
        }
        self.run_senders(node, |worker| woken.contains(&worker));
        self.watch_drains(node);
    }

    fn streams_on(&self, node: usize) -> Vec<u64> {
        self.cluster
            .streams
            .iter()
            .filter(|(_, stream)| stream.node == node)
            .map(|(id, _)| *id)
            .collect()
    }

    /// A sender reads only when it is woken or has a report to confirm, so a missed wake-up shows as a stall.
    fn run_senders(&mut self, node: usize, is_woken: impl Fn(WorkerId) -> bool) {
        for id in self.streams_on(node) {
            let applied = self.cluster.nodes[node].replica.applied();
            let stream = self.cluster.streams.get_mut(&id).expect("just listed");
            let confirmed =
                std::iter::from_fn(|| stream.committed.pop_front_if(|report| report.log_length <= applied)).last();
            stream.confirmed = stream.confirmed.max(confirmed.as_ref().map(|report| report.sequence));
            if confirmed.is_some() || is_woken(stream.attach.worker) {
                while self.send_response(id) {}
            }
        }
    }

    /// Returns whether there may be more.
    fn send_response(&mut self, id: u64) -> bool {
        let most_bytes = self.pick(1..80);
        let delay = self.network_delay();
        let lost = self.befalls("responses lost");
        let stream = self.cluster.streams.get_mut(&id).expect("the caller found it");
        let replica = &self.cluster.nodes[stream.node].replica;
        let Some(confirmed) = stream.confirmed else {
            return false;
        };
        let outbox = match replica.machine.outbox(
            stream.attach.worker,
            stream.attach.attachment,
            stream.sender.cursor,
            most_bytes,
        ) {
            Ok(outbox) => outbox,
            Err(refusal) => {
                self.close_stream(id, Some(refusal));
                return false;
            }
        };
        let has_grants = !outbox.grants.is_empty();
        let bodies = replica.bodies_of(&outbox.grants);
        if let Some(response) = stream
            .sender
            .tell(outbox, bodies, confirmed)
            .expect("promise 7: a body is damaged")
        {
            stream.down_ms = stream.down_ms.max(self.now_ms + delay);
            stream.is_deaf |= lost;
            let slot = stream.slot;
            let at = stream.down_ms;
            if !stream.is_deaf {
                self.at(at, move |world| world.reach_worker(slot, id, Ok(response)));
            }
        }
        has_grants
    }

    pub fn open_stream(&mut self, slot: usize, attach: v1::Attach) -> u64 {
        let node = self.pick(0..NODES as u64) as usize;
        let mut sender = SenderState::default();
        sender.cursor = Token(attach.received_token);
        let attach = node::attach(attach).expect("a worker's Attach is valid");
        let stream = Stream {
            node,
            slot,
            attach: attach.clone(),
            sender,
            committed: VecDeque::new(),
            confirmed: None,
            up_ms: 0,
            down_ms: 0,
            is_deaf: false,
        };
        self.cluster.last_stream += 1;
        self.cluster.streams.insert(self.cluster.last_stream, stream);
        self.send_on(self.cluster.last_stream, 0, Command::Attach(attach));
        self.cluster.last_stream
    }

    pub fn send_report(&mut self, id: u64, report: v1::Report) {
        if let Some(stream) = self.cluster.streams.get(&id) {
            let report = node::report(report, &stream.attach).expect("a worker's Report is valid");
            self.send_on(id, report.sequence, Command::Report(report));
        }
    }

    fn send_on(&mut self, id: u64, sequence: u64, command: Command) {
        let arrival = self.now_ms + self.network_delay();
        let stream = self.cluster.streams.get_mut(&id).expect("the caller found it");
        stream.up_ms = stream.up_ms.max(arrival);
        let arrival = stream.up_ms;
        let is_cut_off = self.workers[stream.slot].is_cut_off(self.now_ms);
        let answered =
            move |world: &mut World, log_length, answer: Answer| match (answer, world.cluster.streams.get_mut(&id)) {
                (Ok(_), Some(stream)) => stream.committed.push_back(CommittedReport { log_length, sequence }),
                (answer, _) => world.close_stream(id, answer.err()),
            };
        if !is_cut_off {
            self.send_command(arrival, command, Box::new(answered));
        }
    }

    /// The node detaches the worker, and the worker hears why.
    pub fn close_stream(&mut self, id: u64, refusal: Option<Refusal>) {
        let Some(Stream {
            slot, attach, down_ms, ..
        }) = self.cluster.streams.remove(&id)
        else {
            return;
        };
        let arrival = self.now_ms + self.network_delay();
        let detach = Command::Detach {
            worker: attach.worker,
            attachment: attach.attachment,
        };
        self.send_command(arrival, detach, Box::new(|_, _, _| {}));
        self.at(down_ms.max(arrival), move |world| {
            world.reach_worker(slot, id, Err(refusal))
        });
    }

    /// What the old leader had gathered may commit or not, and either way is not answered.
    pub fn change_leader(&mut self) {
        self.note("leader changes", ());
        let kept = self.pick(0..self.cluster.gathered.len() as u64 + 1);
        self.cluster.gathered.truncate(kept as usize);
        for (_, answered) in &mut self.cluster.gathered {
            *answered = None;
        }
        self.cluster.leases = LeaseWatch::default();
        self.cluster.leaderless_until = self.now_ms + self.pick(0..900);
    }

    pub fn checkpoint(&mut self, node: usize) {
        self.note("checkpoints", node);
        self.cluster.nodes[node].replica.checkpoint();
    }

    pub fn restart_node(&mut self, node: usize) {
        self.note("nodes restored from a checkpoint", node);
        self.streams_on(node)
            .into_iter()
            .for_each(|id| self.close_stream(id, None));
        let replica = &mut self.cluster.nodes[node].replica;
        *replica = Replica::restore(replica.disk.clone());
    }

    pub fn install_snapshot(&mut self, node: usize) {
        self.note("snapshots installed", node);
        self.cluster.leader.checkpoint();
        self.cluster.nodes[node].replica = Replica::restore(self.cluster.leader.disk.clone());
        self.run_senders(node, |_| true);
    }

    pub fn stall_node(&mut self, node: usize) {
        self.note("nodes stalled", node);
        self.cluster.nodes[node].stalled_until = self.now_ms + self.pick(0..1500);
    }

    pub fn compare_replicas(&mut self) {
        assert_eq!(
            self.cluster.leader.machine.rules(),
            Rules::NEWEST,
            "the upgrade was lost"
        );
        let expected = self.cluster.leader.machine.fingerprint();
        for node in 0..NODES {
            self.catch_up(node, self.cluster.log.len());
            let replica = &mut self.cluster.nodes[node].replica;
            assert_eq!(replica.machine.fingerprint(), expected, "replicas disagree");
            assert_eq!(replica.bodies, self.cluster.leader.bodies, "replicas disagree");
        }
    }
}
