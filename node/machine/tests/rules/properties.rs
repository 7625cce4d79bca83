//! Every feature mixed at random, checked against the promises after each entry.

mod checks;
mod steps;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::time::Duration;

use latchq_machine::*;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

use self::steps::{QUEUES, Step, WORKERS, step};
use crate::recordings::Recorded;
use crate::replica::{Delivered, EPOCH, Replica};

const TOPIC: &str = "both";

#[derive(Default)]
struct ModelWorker {
    id: WorkerId,
    attachment: u64,
    sequence: u64,
    epoch: u64,
    live: Vec<Delivered>,
}

/// A message is its queue's index and its body, which is a number that rises in publish order.
type MessageRef = (usize, u64);

fn message_ref(delivered: &Delivered) -> MessageRef {
    (delivered.subscription.into(), delivered.body.parse().unwrap())
}

#[derive(Default)]
struct World {
    straight: Replica,
    /// Gets every entry too, and is checkpointed and restored along the way.
    restored: Replica,
    elapsed: Duration,
    serial: u64,
    last_token: Token,
    workers: [ModelWorker; WORKERS],
    /// The key of each message that is neither done nor purged.
    unfinished: BTreeMap<MessageRef, Option<NonZeroU64>>,
    failures: BTreeMap<MessageRef, u32>,
    /// Those that have been dead letters, whose attempts and place in their key's order start afresh.
    died: BTreeSet<MessageRef>,
    purge_started: bool,
}

fn gates(worker: usize, queue: usize) -> Vec<Target> {
    let own = [
        Target::CLUSTER,
        Target::queue(QUEUES[queue]),
        Target::consumer(QUEUES[queue]),
        Target::worker(&format!("w{worker}")),
    ];
    own.into_iter()
        .chain((worker == 2).then(|| Target::named("gate")))
        .collect()
}

impl World {
    fn new() -> World {
        let mut world = World::default();
        for queue in QUEUES {
            world.act(Action::Subscribe {
                topic: TOPIC.into(),
                queue: queue.into(),
            });
        }
        (0..WORKERS).for_each(|worker| world.run(Step::Attach(worker)));
        world
    }

    /// Gives both replicas one entry with the command in it twice, as a retry would.
    fn apply(&mut self, command: Option<Command>) -> Vec<Answer> {
        let commands: Vec<_> = command.iter().chain(&command).cloned().collect();
        let now = EPOCH + self.elapsed;
        let effects = self.straight.apply(now, &commands);
        assert_eq!(
            effects,
            self.restored.apply(now, &commands),
            "a restored machine must do as straight replay does"
        );
        effects.answers
    }

    fn commit(&mut self, command: Option<Command>) {
        self.apply(command);
        self.check();
    }

    fn act(&mut self, action: Action) {
        self.serial += 1;
        self.commit(Some(Command::Request {
            id: RequestId {
                made: EPOCH,
                nonce: self.serial,
            },
            action,
        }));
    }

    fn report(&mut self, worker: usize, report: Report) {
        let worker = &mut self.workers[worker];
        worker.sequence += 1;
        let report = Report {
            worker: worker.id,
            attachment: worker.attachment,
            sequence: worker.sequence,
            ..report
        };
        self.commit(Some(Command::Report(report)));
    }

    fn run(&mut self, step: Step) {
        match step {
            Step::Publish { to, options } => self.publish(to, options),
            Step::Attach(index) => self.attach(index),
            Step::Credit {
                worker,
                subscription,
                slots,
                prefetch,
            } => {
                self.report(
                    worker,
                    Report {
                        credits: vec![Credit {
                            subscription,
                            slots,
                            window: slots + prefetch,
                        }],
                        ..Report::default()
                    },
                );
            }
            Step::Settle {
                worker,
                nth,
                count,
                outcome,
            } => self.settle(worker, nth, count, outcome),
            Step::Recall { worker, nth } => {
                let Some(Delivered {
                    subscription,
                    token: from_token,
                    ..
                }) = self.workers[worker].live.get(nth).cloned()
                else {
                    return;
                };
                self.workers[worker].epoch += 1;
                let recall = Recall {
                    subscription,
                    from_token,
                    epoch: Epoch(self.workers[worker].epoch),
                };
                self.report(
                    worker,
                    Report {
                        recalls: vec![recall],
                        ..Report::default()
                    },
                );
            }
            Step::Leave(worker) => {
                self.commit(Some(Command::Leave {
                    worker: self.workers[worker].id,
                    settlements: Vec::new(),
                }));
            }
            Step::Expire(worker) => {
                let lease = self.straight.lease(self.workers[worker].id);
                self.commit(lease.map(|Lease { worker, renewal, .. }| Command::Expire { worker, renewal }));
            }
            Step::Act(action) => {
                // What the timers do in the same entry is seen first, so that a purge cannot hide it.
                self.commit(None);
                self.purge_started = matches!(
                    action,
                    Action::StartJob {
                        kind: JobKind::Purge | JobKind::PurgeDead(_),
                        ..
                    }
                );
                self.act(action);
            }
            Step::Wait(ms) => {
                self.elapsed += Duration::from_millis(ms);
                self.commit(None);
            }
            Step::Checkpoint => self.restored.checkpoint(),
            Step::Restart => self.restored.restart(),
        }
    }

    fn attach(&mut self, index: usize) {
        if self.straight.lease(self.workers[index].id).is_none() {
            self.serial += 1;
            self.workers[index] = ModelWorker {
                id: WorkerId(self.serial),
                ..ModelWorker::default()
            };
        }
        let worker = &mut self.workers[index];
        worker.attachment += 1;
        worker.sequence = 0;
        let latches = BTreeSet::from_iter((index == 2).then(|| "gate".to_owned()));
        let subscriptions = QUEUES
            .map(|queue| Subscribe {
                queue: queue.into(),
                consumer: queue.into(),
                latches: latches.clone(),
            })
            .into();
        let name = format!("w{index}");
        let lease = Duration::from_secs(10);
        let attach = Attach {
            worker: worker.id,
            attachment: worker.attachment,
            register: true,
            name,
            lease,
            subscriptions,
        };
        self.commit(Some(Command::Attach(attach)));
        (0..2).for_each(|subscription| {
            self.run(Step::Credit {
                worker: index,
                subscription,
                slots: 2,
                prefetch: 3,
            })
        });
    }

    fn settle(&mut self, worker: usize, nth: usize, count: u32, outcome: Outcome) {
        let live = &self.workers[worker].live;
        // With no such delivery it names tokens that are stale, or another worker's.
        let first_token = live
            .get(nth)
            .map_or(Token(self.last_token.0.saturating_sub(nth as u64)), |delivered| {
                delivered.token
            });
        for message in live
            .iter()
            .filter(|it| (first_token..first_token + u64::from(count)).contains(&it.token))
            .map(message_ref)
        {
            match outcome {
                Outcome::Done => assert!(self.unfinished.remove(&message).is_some()),
                Outcome::Retry { .. } | Outcome::Reject { .. } => *self.failures.entry(message).or_default() += 1,
                _ => {}
            }
        }
        self.report(
            worker,
            Report {
                settlements: vec![Settlement {
                    first_token,
                    count,
                    outcome,
                    abandoned: nth == 1,
                }],
                ..Report::default()
            },
        );
    }

    fn publish(&mut self, to: usize, options: Vec<Options>) {
        let first = self.serial + 1;
        self.serial += options.len() as u64;
        let destination = QUEUES.get(to).map_or(Destination::Topic(TOPIC.into()), |queue| {
            Destination::Queue(queue.to_string())
        });
        let chunk = (first..=self.serial).map(|body| body.to_string()).collect();
        let plain = options.iter().all(|options| *options == Options::PLAIN);
        let part = Part {
            destination,
            chunk,
            options: if plain { Vec::new() } else { options.clone() },
        };
        let request = Command::Request {
            id: RequestId {
                made: EPOCH,
                nonce: self.serial,
            },
            action: Action::Publish(part),
        };

        let answers = self.apply(Some(request));
        assert_eq!(answers[0], answers[1]);
        if let Ok(Reply::Published(replies)) = &answers[0] {
            for placement in &replies[0].placements {
                let queue = QUEUES.iter().position(|queue| *queue == placement.queue).unwrap();
                let fresh = options
                    .iter()
                    .zip(0..)
                    .filter(|(_, index)| !placement.duplicates.iter().any(|(duplicate, _)| duplicate == index));
                self.unfinished
                    .extend(fresh.map(|(options, index)| ((queue, first + u64::from(index)), options.key)));
            }
        }
        self.check();
    }

    /// Whatever has happened, every message can still be finished, and nothing is left behind.
    fn drain(&mut self) {
        for target in (0..WORKERS)
            .flat_map(|worker| [gates(worker, 0), gates(worker, 1)])
            .flatten()
        {
            self.act(Action::Resume {
                targets: vec![target],
                holds: vec!["ann".into(), "start".into()],
                by: "ann".into(),
            });
        }
        (0..WORKERS).for_each(|worker| self.run(Step::Attach(worker)));
        for queue in QUEUES {
            self.act(Action::SetQueue {
                queue: queue.into(),
                changes: vec![Setting::Rate(None), Setting::MaxInFlight(None)],
            });
        }
        for _ in 0..1000 {
            self.run(Step::Wait(10_000));
            for worker in 0..WORKERS {
                self.run(Step::Settle {
                    worker,
                    nth: 0,
                    count: 1_000_000,
                    outcome: Outcome::Done,
                });
            }
            if self.unfinished.keys().all(|message| self.died.contains(message))
                && self.straight.machine.next_due().is_none()
            {
                break;
            }
        }
        for queue in QUEUES {
            self.run(Step::Act(Action::StartJob {
                queue: queue.into(),
                kind: JobKind::PurgeDead(DeadFilter::default()),
            }));
        }
        while let Some(worker) = self.workers.iter().position(|worker| !worker.live.is_empty()) {
            self.run(Step::Settle {
                worker,
                nth: 0,
                count: 1_000_000,
                outcome: Outcome::Done,
            });
        }
        assert_eq!(self.unfinished, BTreeMap::new());
        assert_eq!(
            (
                self.straight.bodies.len(),
                self.straight.machine.body_bytes(),
                self.straight.machine.records()
            ),
            (0, 0, 0)
        );
    }
}

pub fn recordings() -> Vec<Vec<Recorded>> {
    let mut random = TestRunner::deterministic();
    let record = |_| {
        let mut world = World::new();
        for step in prop::collection::vec(step(), 300)
            .new_tree(&mut random)
            .unwrap()
            .current()
        {
            world.run(step);
        }
        world.restored.checkpoint();
        world.restored.recording
    };
    (0..8).map(record).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn the_promises_hold_and_a_restore_equals_straight_replay(steps in prop::collection::vec(step(), 0..250)) {
        let mut world = World::new();
        steps.into_iter().for_each(|step| world.run(step));
        world.drain();
    }
}
