//! What must be true, worked out from the commands alone, and compared with the machine after every entry.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use bytes::Bytes;
use latchq_client::internals::PendingDelivery;
use latchq_machine::*;

use crate::worker::WORKERS;

pub const QUEUES: [&str; 2] = ["plain", "limited"];
/// Of the second queue.
pub const MAX_IN_FLIGHT: usize = 2;
pub const MAX_ATTEMPTS: u32 = 3;
/// The named latch that the first worker declares.
pub const GATE: &str = "gate";
/// A body that has this in it kills its worker.
pub const POISON: &[u8] = b"poison ";
const FATAL_LOSSES: u32 = 4;

pub fn worker_name(slot: usize) -> String {
    format!("w{slot}")
}

/// The model cannot tell what these did from what their neighbours in an entry did.
pub fn needs_own_entry(command: &Command) -> bool {
    matches!(
        command,
        Command::Expire { .. }
            | Command::Request {
                action: Action::StartJob { .. },
                ..
            }
    )
}

/// Sorts by queue, then by id, so a queue's messages are one range of a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct MessageRef {
    /// An index into `QUEUES`.
    queue: usize,
    id: u64,
}

impl MessageRef {
    /// Sorts before every message of the queue.
    fn start_of(queue: usize) -> Self {
        Self { queue, id: 0 }
    }
}

#[derive(Clone, Copy)]
struct AttachedWorker {
    slot: usize,
    attachment: u64,
}

#[derive(Debug)]
struct LiveDelivery {
    worker: WorkerId,
    message: MessageRef,
}

struct RunningHandler {
    slot: usize,
    queue: usize,
}

#[derive(Default)]
struct Message {
    encoded: Bytes,
    key: Option<NonZeroU64>,
    may_expire: bool,
    failures: u32,
    losses: u32,
    dead: bool,
    /// It has given up its place in its key's order.
    has_died: bool,
}

struct Held {
    target: Target,
    expires: Option<Time>,
    /// Once its drain has ended: the workers that it reported as lost.
    drained_but_for: Option<Vec<String>>,
}

#[derive(Default)]
pub struct Model {
    /// Those that are not done.
    messages: BTreeMap<MessageRef, Message>,
    last_ids: [u64; 2],
    done: [u64; 2],
    /// The answer to each of the producer's batches.
    batches: Vec<Reply>,
    requests: BTreeSet<RequestId>,
    holds: BTreeMap<String, Held>,
    gate_is_open: bool,
    workers: BTreeMap<WorkerId, AttachedWorker>,
    /// By token.
    live: BTreeMap<u64, LiveDelivery>,
    last_token: u64,
    /// By token.
    running: BTreeMap<u64, RunningHandler>,
    /// A frozen process cannot end its handlers before this.
    pub excused_until: [u64; WORKERS],
}

fn gates(target: &Target, slot: usize, queue: usize) -> bool {
    match target.kind {
        TargetKind::Cluster => true,
        TargetKind::Queue | TargetKind::Consumer => target.name == QUEUES[queue],
        TargetKind::Worker => target.name == worker_name(slot),
        TargetKind::Named => slot == 0,
    }
}

impl Model {
    pub fn is_drained(&self) -> bool {
        self.messages.values().all(|message| message.dead)
    }

    /// Checks one entry, and returns how many deliveries it took from a lost worker.
    pub fn observe(&mut self, machine: &Machine, commands: &[Command], effects: &Effects, now_ms: u64) -> usize {
        self.holds
            .retain(|_, hold| hold.expires.is_none_or(|at| at > machine.now()));
        for (command, answer) in commands.iter().zip(&effects.answers) {
            if let Ok(reply) = answer {
                self.follow(command, reply, machine.now());
            }
        }
        let taken_back: Vec<_> = self
            .live
            .extract_if(.., |token, delivery| !machine.is_live(delivery.worker, Token(*token)))
            .collect();
        let is_expiry = matches!(commands, [Command::Expire { .. }]);
        for (token, delivery) in &taken_back {
            let excused = |handler: &RunningHandler| is_expiry && now_ms <= self.excused_until[handler.slot];
            assert!(
                self.running.get(token).is_none_or(excused),
                "promise 2: token {token} was taken from a running handler"
            );
            let message = self.messages.get_mut(&delivery.message).expect("it was live");
            message.losses += u32::from(is_expiry);
            message.dead = message.losses == FATAL_LOSSES;
            message.has_died |= message.dead;
        }
        let queues: Vec<_> = QUEUES.iter().flat_map(|name| machine.queue(name)).collect();
        queues
            .iter()
            .enumerate()
            .for_each(|(queue, view)| self.check_counts(machine, queue, view));
        self.check_grants(machine, &effects.woken);
        if is_expiry { taken_back.len() } else { 0 }
    }

    fn follow(&mut self, command: &Command, reply: &Reply, now: Time) {
        match command {
            Command::Produce { sequence, parts, .. } => self.produced(*sequence, &parts[0], reply),
            Command::Attach(attach) => {
                let slot = (0..WORKERS)
                    .find(|slot| worker_name(*slot) == attach.name)
                    .expect("it is one of ours");
                let attached = AttachedWorker {
                    slot,
                    attachment: attach.attachment,
                };
                self.workers.insert(attach.worker, attached);
            }
            Command::Report(Report {
                worker, settlements, ..
            })
            | Command::Leave { worker, settlements } => {
                settlements
                    .iter()
                    .for_each(|settlement| self.settled(*worker, settlement));
            }
            Command::Request { id, action } if self.requests.insert(*id) => self.acted(action, now),
            _ => {}
        }
    }

    fn produced(&mut self, sequence: u64, part: &Part, reply: &Reply) {
        if let Some(first) = self.batches.get(sequence as usize - 1) {
            return assert_eq!(reply, first, "promise 2: batch {sequence} was enqueued twice");
        }
        self.batches.push(reply.clone());
        assert_eq!(
            sequence,
            self.batches.len() as u64,
            "promise 2: a batch was enqueued out of order"
        );
        let Reply::Published(replies) = reply else {
            panic!("a batch was answered with {reply:?}")
        };
        let expected = if matches!(part.destination, Destination::Topic(_)) {
            QUEUES.len()
        } else {
            1
        };
        assert_eq!(
            replies[0].placements.len(),
            expected,
            "promise 7: a publish missed a queue"
        );
        for placement in &replies[0].placements {
            let queue = QUEUES
                .iter()
                .position(|name| *name == placement.queue)
                .expect("it is one of ours");
            assert_eq!(
                placement.first_id.0,
                self.last_ids[queue] + 1,
                "promise 2: ids are out of order"
            );
            for at in 0..part.chunk.len() {
                let Options { key, ttl_ms, .. } = part.options.get(at).copied().unwrap_or(Options::PLAIN);
                self.last_ids[queue] += 1;
                let message = Message {
                    encoded: part.chunk.shared(at),
                    key,
                    may_expire: ttl_ms > 0,
                    ..Default::default()
                };
                let id = self.last_ids[queue];
                self.messages.insert(MessageRef { queue, id }, message);
            }
        }
    }

    fn settled(&mut self, worker: WorkerId, settlement: &Settlement) {
        let tokens = settlement.first_token.0..settlement.first_token.0 + u64::from(settlement.count);
        for (_, delivery) in self.live.extract_if(tokens, |_, delivery| delivery.worker == worker) {
            let id = delivery.message;
            let message = self.messages.get_mut(&id).expect("it was live");
            match settlement.outcome {
                Outcome::Done => self.done[id.queue] += self.messages.remove(&id).map_or(0, |_| 1),
                Outcome::Retry { .. } | Outcome::Reject { .. } => {
                    message.failures += 1;
                    message.dead =
                        message.failures == MAX_ATTEMPTS || matches!(settlement.outcome, Outcome::Reject { .. });
                    message.has_died |= message.dead;
                }
                _ => {}
            }
        }
    }

    fn acted(&mut self, action: &Action, now: Time) {
        match action {
            Action::Pause(Pause {
                targets, hold, lasts, ..
            }) => {
                let held = Held {
                    target: targets[0].clone(),
                    expires: lasts.map(|lasts| now + lasts),
                    drained_but_for: None,
                };
                self.holds.insert(hold.clone(), held);
            }
            Action::Resume { holds, .. } => drop(self.holds.remove(&holds[0])),
            Action::OpenLatch { .. } => self.gate_is_open = true,
            Action::StartJob { queue, .. } => {
                for (_, message) in self
                    .messages
                    .iter_mut()
                    .filter(|(id, it)| QUEUES[id.queue] == queue && it.dead)
                {
                    message.dead = false;
                    message.failures = 0;
                    message.losses = 0;
                }
            }
            _ => {}
        }
    }

    fn check_counts(&mut self, machine: &Machine, queue: usize, view: &QueueView) {
        let ids = MessageRef::start_of(queue)..MessageRef::start_of(queue + 1);
        if self
            .messages
            .range(ids.clone())
            .filter(|(_, message)| message.dead)
            .count() as u64
            != view.dead
        {
            let letters = machine
                .scan_dead(&view.name, &DeadFilter::default(), MessageId::MIN, machine.now())
                .expect("it exists");
            for (id, reason) in letters
                .found
                .iter()
                .flat_map(|it| MessageId::each(it.ids.clone()).map(|id| (id.0, it.reason)))
            {
                let message = self
                    .messages
                    .get_mut(&MessageRef { queue, id })
                    .expect("promise 2: a message that was done is dead");
                let expired = message.may_expire && reason == Some(DeadReason::Expired);
                assert!(
                    message.dead || expired,
                    "promise 6: message {id} died early, as {reason:?}"
                );
                message.dead = true;
                message.has_died = true;
            }
        }
        let (all, dead) = self
            .messages
            .range(ids)
            .fold((0, 0), |(all, dead), (_, it)| (all + 1, dead + u64::from(it.dead)));
        let kept = view.ready + view.delayed + view.behind_key + view.in_flight + view.dead;
        assert_eq!(
            (kept, view.done),
            (all, self.done[queue]),
            "promise 7: messages went astray in {}",
            view.name
        );
        assert_eq!(
            view.dead, dead,
            "promise 6: a message has outlived its attempts in {}",
            view.name
        );
    }

    fn check_grants(&mut self, machine: &Machine, woken: &BTreeSet<WorkerId>) {
        let seen = self.last_token;
        for worker in woken {
            let AttachedWorker { slot, attachment } = self.workers[worker];
            for grant in machine
                .outbox(*worker, attachment, Token(seen), u64::MAX)
                .into_iter()
                .flat_map(|it| it.grants)
            {
                let queue = usize::from(grant.subscription);
                let is_held = self.holds.values().any(|hold| gates(&hold.target, slot, queue));
                assert!(
                    !is_held && (self.gate_is_open || slot != 0),
                    "promise 3: {grant:?} passed a closed latch"
                );
                for (id, token) in (grant.ids.start.0..grant.ids.end.0).zip(grant.first_token.0..) {
                    let message = MessageRef { queue, id };
                    self.check_grant(message, grant.attempt);
                    self.live.insert(
                        token,
                        LiveDelivery {
                            worker: *worker,
                            message,
                        },
                    );
                    self.last_token = self.last_token.max(token);
                }
            }
        }
        let limited = self
            .live
            .values()
            .filter(|delivery| delivery.message.queue == 1)
            .count();
        assert!(
            limited <= MAX_IN_FLIGHT,
            "promise 5: {limited} deliveries are past max_in_flight"
        );
    }

    fn check_grant(&self, id: MessageRef, attempt: u32) {
        let message = self.messages.get(&id).filter(|message| !message.dead);
        let message = message.unwrap_or_else(|| panic!("promise 2: {id:?} was granted after it was finished"));
        assert_eq!(
            attempt,
            message.failures + 1,
            "promise 6: the attempts of {id:?} are miscounted"
        );
        let shares_key = |other: &MessageRef| {
            other.queue == id.queue && message.key.is_some() && self.messages[other].key == message.key
        };
        let rival = self
            .live
            .values()
            .find(|other| other.message == id || shares_key(&other.message));
        assert!(rival.is_none(), "promise 2: {id:?} was granted beside {rival:?}");
        if message.key.is_some() && !message.has_died {
            let earlier = self
                .messages
                .range(MessageRef::start_of(id.queue)..id)
                .find(|(other, it)| !it.has_died && shares_key(other));
            assert!(
                earlier.is_none(),
                "promise 2: {id:?} was granted out of its key's order"
            );
        }
    }

    pub fn handler_started(&mut self, slot: usize, queue: usize, pending: &PendingDelivery) {
        let message = MessageRef {
            queue,
            id: pending.id.0,
        };
        let granted = self.live.get(&pending.token.0).map(|delivery| delivery.message);
        assert_eq!(
            granted,
            Some(message),
            "promise 2: a handler started with the stale token {}",
            pending.token.0
        );
        assert!(
            self.messages[&message].encoded.ends_with(&pending.message),
            "promise 7: a body changed"
        );
        assert!(
            self.running
                .insert(pending.token.0, RunningHandler { slot, queue })
                .is_none(),
            "promise 2: token {} ran twice",
            pending.token.0
        );
        self.check_drains();
    }

    pub fn handler_ended(&mut self, token: u64) {
        self.running.remove(&token);
    }

    pub fn drained(&mut self, hold: &str, losses: Vec<Loss>) {
        if let Some(hold) = self.holds.get_mut(hold) {
            hold.drained_but_for = Some(losses.into_iter().map(|loss| loss.worker).collect());
        }
        self.check_drains();
    }

    fn check_drains(&self) {
        for (name, hold) in &self.holds {
            let Some(lost) = &hold.drained_but_for else { continue };
            for (token, handler) in &self.running {
                let is_reported = lost.contains(&worker_name(handler.slot)) && !self.live.contains_key(token);
                assert!(
                    is_reported || !gates(&hold.target, handler.slot, handler.queue),
                    "promise 4: token {token} runs after {name} drained"
                );
            }
        }
    }
}
