//! A producer, and operators who pause, resume, redrive, tune and upgrade.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::rc::Rc;
use std::time::Duration;

use latchq_machine::*;
use latchq_proto::v1::{self, part::Destination};

use crate::cluster::NODES;
use crate::model::{GATE, MAX_ATTEMPTS, MAX_IN_FLIGHT, POISON, QUEUES, worker_name};
use crate::worker::WORKERS;
use crate::world::{FAULTS_END_MS, World};

const PRODUCER: ProducerId = ProducerId(1);
const TOPIC: &str = "both";
const UNCONFIRMED_BATCHES: u64 = 4;
const RETRY_MS: u64 = 300;

#[derive(Default)]
pub struct Clients {
    last_number: u64,
    last_sequence: u64,
    unconfirmed: BTreeMap<u64, Vec<Part>>,
    /// Calls and pauses that have yet to end.
    under_way: usize,
    drains: Vec<Watch>,
}

struct Watch {
    node: usize,
    pause: Pause,
    revision: Revision,
}

impl Clients {
    pub fn are_finished(&self) -> bool {
        self.unconfirmed.is_empty() && self.under_way == 0
    }
}

impl World {
    pub fn start_clients(&mut self) {
        let changes = |max_in_flight| {
            vec![
                Setting::MaxAttempts(MAX_ATTEMPTS as u16),
                Setting::Backoff(Duration::from_millis(50)),
                Setting::MaxInFlight(NonZeroU32::new(max_in_flight)),
            ]
        };
        let set_up = QUEUES
            .into_iter()
            .zip([0, MAX_IN_FLIGHT as u32])
            .flat_map(|(queue, limit)| {
                [
                    Action::SetQueue {
                        queue: queue.into(),
                        changes: changes(limit),
                    },
                    Action::Subscribe {
                        topic: TOPIC.into(),
                        queue: queue.into(),
                    },
                ]
            });
        let mut commands: Vec<_> = set_up.map(|action| self.request(action)).collect();
        commands.push(Command::OpenProducer { producer: PRODUCER });
        self.commit(commands.into_iter().map(|command| (command, None)).collect());

        let open = self.request(Action::OpenLatch {
            target: Target::named(GATE),
            by: String::new(),
        });
        self.after(0..2000, |world| world.call(open, |_, _| {}));
        self.while_stormy(0..50, World::publish);
        self.while_stormy(0..500, World::operate);
        self.resend_batches();
        self.plan_upgrades();
    }

    /// A run starts under the first rules. Each later number comes in at a random entry, amid the traffic and faults.
    fn plan_upgrades(&mut self) {
        for rules in Rules::FIRST.0 + 1..=Rules::NEWEST.0 {
            let upgrade = Command::upgrade(Rules(rules));
            self.after(0..FAULTS_END_MS, move |world| {
                world.call(upgrade, move |world, _| world.note("upgrades", rules));
            });
        }
    }

    fn number(&mut self) -> u64 {
        self.clients.last_number += 1;
        self.clients.last_number
    }

    fn request(&mut self, action: Action) -> Command {
        Command::Request {
            id: RequestId {
                made: Time(1),
                nonce: self.number(),
            },
            action,
        }
    }

    /// Sends a command again and again, until it is answered.
    fn call(&mut self, command: Command, then: impl FnOnce(&mut World, Answer) + 'static) {
        self.clients.under_way += 1;
        self.try_call(command, Rc::new(RefCell::new(Some(then))));
    }

    fn try_call<F: FnOnce(&mut World, Answer) + 'static>(&mut self, command: Command, then: Rc<RefCell<Option<F>>>) {
        if then.borrow().is_none() {
            return;
        }
        let arrival = self.now_ms + self.network_delay();
        let once = then.clone();
        let answered = move |world: &mut World, _, answer| {
            if let Some(then) = once.take() {
                world.clients.under_way -= 1;
                then(world, answer);
            }
        };
        self.send_command(arrival, command.clone(), Box::new(answered));
        self.at(self.now_ms + RETRY_MS, |world| world.try_call(command, then));
    }

    fn message(&mut self) -> v1::Message {
        let number = self.number();
        let is_poison = self.chance(0.001);
        let body = [if is_poison { POISON } else { b"" }, number.to_string().as_bytes()].concat();
        let mut message = v1::Message {
            body: body.into(),
            ..Default::default()
        };
        match self.pick(0..12) {
            0..3 => message.key = format!("k{}", self.pick(0..3)),
            3 => message.delay_ms = self.pick(1..500),
            4 => message.ttl_ms = self.pick(1..500),
            5 => message.priority = Some(self.pick(0..10) as u32),
            _ => {}
        }
        message
    }

    fn publish(&mut self) {
        let oldest = self.clients.unconfirmed.keys().next();
        if oldest.is_none_or(|oldest| self.clients.last_sequence + 1 - oldest < UNCONFIRMED_BATCHES) {
            let destination = match QUEUES.get(self.pick(0..5) as usize % 3) {
                Some(queue) => Destination::Queue(queue.to_string()),
                None => Destination::Topic(TOPIC.into()),
            };
            let count = if self.chance(0.1) {
                self.pick(10..30)
            } else {
                self.pick(1..4)
            };
            let part = v1::Part {
                destination: Some(destination),
                messages: (0..count).map(|_| self.message()).collect(),
            };
            self.clients.last_sequence += 1;
            let parts = latchq_node::internals::parts(vec![part]).expect("it is valid");
            self.clients.unconfirmed.insert(self.clients.last_sequence, parts);
            self.send_batch(self.clients.last_sequence);
        }
        self.while_stormy(0..400, World::publish);
    }

    fn send_batch(&mut self, sequence: u64) {
        let unconfirmed = &self.clients.unconfirmed;
        let confirmed = unconfirmed.keys().next().map_or(0, |first| first - 1);
        let parts = unconfirmed[&sequence].clone();
        let answered = move |world: &mut World, _, answer: Answer| {
            if answer.is_ok() && !world.befalls("confirmations lost") {
                world.clients.unconfirmed.remove(&sequence);
            }
        };
        let arrival = self.now_ms + self.network_delay();
        self.send_command(
            arrival,
            Command::Produce {
                producer: PRODUCER,
                sequence,
                confirmed,
                parts,
            },
            Box::new(answered),
        );
    }

    fn resend_batches(&mut self) {
        Vec::from_iter(self.clients.unconfirmed.keys().copied())
            .into_iter()
            .for_each(|it| self.send_batch(it));
        self.at(self.now_ms + RETRY_MS, World::resend_batches);
    }

    fn operate(&mut self) {
        let queue = QUEUES[self.pick(0..2) as usize];
        let worker = worker_name(self.pick(0..WORKERS as u64) as usize);
        let action = match self.pick(0..10) {
            0 => Action::StartJob {
                queue: queue.into(),
                kind: JobKind::Redrive(DeadFilter::default(), None),
            },
            1 => {
                let change = PoolOverride {
                    max: Some(self.pick(1..7) as u32),
                    ..PoolOverride::default()
                };
                Action::SetPool {
                    worker,
                    consumer: None,
                    reset: false,
                    change,
                }
            }
            kind => {
                let targets = [
                    Target::CLUSTER,
                    Target::consumer(queue),
                    Target::worker(&worker),
                    Target::named(GATE),
                ];
                let target = targets.get(kind as usize - 2).cloned().unwrap_or(Target::queue(queue));
                let lasts = self.chance(0.2).then(|| Duration::from_millis(self.pick(1..1000)));
                Action::Pause(Pause {
                    targets: vec![target],
                    hold: format!("h{}", self.number()),
                    owner: String::new(),
                    reason: String::new(),
                    lasts,
                    renew: false,
                })
            }
        };
        let command = self.request(action.clone());
        self.call(command, |world, answer| {
            if let (Action::Pause(pause), Ok(Reply::LatchesChanged { revision, .. })) = (action, answer) {
                let node = world.pick(0..NODES as u64) as usize;
                world.clients.under_way += 1;
                world.clients.drains.push(Watch { node, pause, revision });
            }
        });
        self.while_stormy(0..1200, World::operate);
    }

    /// A hold is released only after its drain has ended, so one that never does fails the run.
    pub fn watch_drains(&mut self, node: usize) {
        for watch in std::mem::take(&mut self.clients.drains) {
            let machine = self.cluster.machine_of(node);
            let Pause { targets, hold, .. } = &watch.pause;
            let is_due = watch.node == node && machine.revision() >= watch.revision;
            match is_due.then(|| machine.drain(targets, hold, watch.revision)) {
                None | Some(Drain::Waiting(_)) => self.clients.drains.push(watch),
                Some(Drain::HoldLost(_)) => self.clients.under_way -= 1,
                Some(Drain::Ended(losses)) => {
                    self.note(
                        if losses.is_empty() {
                            "clean drains"
                        } else {
                            "drains with a loss"
                        },
                        (hold, &losses),
                    );
                    self.model.drained(hold, losses);
                    let resume = Action::Resume {
                        targets: targets.clone(),
                        holds: vec![hold.clone()],
                        by: String::new(),
                    };
                    let resume = self.request(resume);
                    self.after(0..300, |world| {
                        world.clients.under_way -= 1;
                        world.call(resume, |_, _| {});
                    });
                }
            }
        }
    }
}
