//! A worker's process: the client's own `Protocol` and `Pool`, with events in place of its tasks and sockets.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use latchq_client::Outcome;
use latchq_client::internals::{Action, InstanceId, Lane, Limits, PendingDelivery, Pool, Protocol, Step, Token};
use latchq_machine::{Command, Refusal, WorkerId};
use latchq_proto::v1;

use crate::model::{GATE, POISON, QUEUES, worker_name};
use crate::world::World;

pub const WORKERS: usize = 3;
const TICK_MS: u64 = 50;
/// How long a handler takes to end when it is told to.
const ABORT_MS: Range<u64> = 0..20;

/// A response, or why the stream ended.
type Heard = Result<v1::WorkResponse, Option<Refusal>>;

struct Unread {
    stream: u64,
    heard: Heard,
}

struct Handling {
    instance: InstanceId,
    began_ms: u64,
}

pub struct Worker {
    /// Tells this process from earlier ones in its slot.
    process: u64,
    pool: Pool,
    protocol: Protocol,
    phase: Phase,
    stream: Option<u64>,
    unread: VecDeque<Unread>,
    /// By token.
    running: BTreeMap<u64, Handling>,
    configured_max: u32,
    max: u32,
    frozen_until: u64,
    cut_off_until: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Serving,
    Stopping,
    /// The lease is over, and the handlers are being ended.
    Aborting,
    Leaving,
}

impl Worker {
    pub fn is_cut_off(&self, now_ms: u64) -> bool {
        now_ms < self.cut_off_until
    }
}

impl World {
    fn new_protocol(&mut self, slot: usize) -> Protocol {
        let latches = Vec::from_iter((slot == 0).then(|| GATE.to_owned()));
        let subscribe = |queue: &str| v1::Subscription {
            queue: queue.into(),
            consumer: String::new(),
            latches: latches.clone(),
        };
        let id = self.pick(1..u64::MAX);
        let lease = Duration::from_millis(self.pick(1000..1500));
        Protocol::new(
            id,
            &worker_name(slot),
            lease,
            QUEUES.map(subscribe).into(),
            self.instant(),
        )
    }

    pub fn start_worker(&mut self, slot: usize) {
        let max = self.pick(1..7) as u32;
        let limits = Limits {
            min: self.pick(0..2) as u32,
            max,
            idle_timeout: Duration::from_millis(500),
        };
        let lanes = QUEUES.map(|queue| {
            Lane::new(
                queue,
                Limits {
                    min: 0,
                    max: 16,
                    ..limits
                },
            )
        });
        let worker = Worker {
            process: self.pick(0..u64::MAX),
            pool: Pool::new(limits, lanes.into(), self.instant()),
            protocol: self.new_protocol(slot),
            phase: Phase::Serving,
            configured_max: max,
            max,
            stream: None,
            unread: VecDeque::new(),
            running: BTreeMap::new(),
            frozen_until: 0,
            cut_off_until: 0,
        };
        self.workers.splice(slot..self.workers.len().min(slot + 1), [worker]);
        self.in_worker(slot, 0..TICK_MS, move |world| world.tick(slot));
    }

    /// Schedules a step of a process. A dead one never takes it, and a frozen one wakes its tasks in any order.
    fn in_worker(&mut self, slot: usize, after_ms: Range<u64>, step: impl FnOnce(&mut World) + 'static) {
        let process = self.workers[slot].process;
        self.after(after_ms, move |world| {
            let now = world.instant();
            let worker = &world.workers[slot];
            match worker.frozen_until.checked_sub(world.now_ms) {
                _ if worker.process != process => {}
                Some(left @ 1..) => world.in_worker(slot, left..left + 3, step),
                _ => {
                    if worker.protocol.lease_is_over(now) {
                        world.abort(slot);
                    }
                    step(world);
                    world.follow_up(slot);
                }
            }
        });
    }

    fn tick(&mut self, slot: usize) {
        let now = self.instant();
        let worker = &mut self.workers[slot];
        worker.protocol.tick(&mut worker.pool, now);
        if matches!(worker.phase, Phase::Serving | Phase::Stopping)
            && (worker.stream.is_none() || worker.protocol.is_stalled(now))
        {
            let attach = worker.protocol.attach(now);
            self.note("attachments", (slot, attach.worker_id, attach.attachment));
            self.drop_stream(slot);
            self.workers[slot].stream = Some(self.open_stream(slot, attach));
        }
        self.in_worker(slot, TICK_MS..TICK_MS + 2, move |world| world.tick(slot));
    }

    /// The node may take a while to notice.
    fn drop_stream(&mut self, slot: usize) {
        if let Some(id) = self.workers[slot].stream.take() {
            self.after(0..500, move |world| world.close_stream(id, None));
        }
    }

    pub fn reach_worker(&mut self, slot: usize, stream: u64, heard: Heard) {
        if self.workers[slot].is_cut_off(self.now_ms) {
            self.close_stream(stream, None);
            self.workers[slot].stream.take_if(|own| *own == stream);
            return;
        }
        self.workers[slot].unread.push_back(Unread { stream, heard });
        self.in_worker(slot, 0..1, move |world| {
            let now = world.instant();
            let worker = &mut world.workers[slot];
            let next = worker
                .unread
                .pop_front()
                .filter(|unread| worker.stream == Some(unread.stream));
            match next.map(|unread| unread.heard) {
                Some(Ok(response)) => {
                    if let Some(set) = &response.overrides {
                        worker.max = set
                            .overrides
                            .iter()
                            .find_map(|set| set.max)
                            .unwrap_or(worker.configured_max);
                    }
                    worker.protocol.receive(response, &mut worker.pool, now);
                }
                Some(Err(Some(Refusal::WorkerGone))) => world.abort(slot),
                Some(Err(_)) => worker.stream = None,
                None => {}
            }
        });
    }

    /// Carries out what the pool and the protocol have decided.
    fn follow_up(&mut self, slot: usize) {
        for action in std::mem::take(&mut self.workers[slot].pool.actions) {
            match action {
                Action::Start(id) => self.in_worker(slot, 0..10, move |world| world.ready(slot, id)),
                Action::Wake(id) => self.in_worker(slot, 0..2, move |world| world.ready(slot, id)),
                Action::Retire(id) => self.take_step(slot, id, Step::Retire),
            }
        }
        let now = self.instant();
        while let worker = &mut self.workers[slot]
            && let Some(stream) = worker.stream
            && let Some(report) = worker.protocol.report(&worker.pool, now)
        {
            self.send_report(stream, report);
        }
        let worker = &mut self.workers[slot];
        let may_leave =
            worker.phase == Phase::Aborting || (worker.phase == Phase::Stopping && worker.protocol.is_settled());
        if may_leave && worker.pool.size() == 0 {
            worker.phase = Phase::Leaving;
            let request = worker.protocol.leave();
            let settlements = latchq_node::internals::settlements(request.settlements).expect("they are valid");
            self.drop_stream(slot);
            self.leave(
                slot,
                Command::Leave {
                    worker: WorkerId(request.worker_id),
                    settlements,
                },
            );
        }
    }

    fn ready(&mut self, slot: usize, id: InstanceId) {
        let now = self.instant();
        let step = self.workers[slot].pool.ready(id, now);
        self.take_step(slot, id, step);
    }

    fn take_step(&mut self, slot: usize, id: InstanceId, step: Step) {
        match step {
            Step::Run(delivery) => self.handle(slot, id, delivery),
            Step::Idle => {}
            Step::Retire => self.in_worker(slot, 0..10, move |world| {
                let now = world.instant();
                world.workers[slot].pool.ended(id, now);
            }),
        }
    }

    fn handle(&mut self, slot: usize, id: InstanceId, delivery: PendingDelivery) {
        self.note(
            "handlers run",
            (slot, QUEUES[id.lane], delivery.id.0, delivery.token.0, delivery.attempt),
        );
        let worker = &mut self.workers[slot];
        let handling = Handling {
            instance: id,
            began_ms: self.now_ms,
        };
        worker.running.insert(delivery.token.0, handling);
        assert!(
            worker.running.len() <= worker.max as usize,
            "promise 5: a pool runs more than its max of {}",
            worker.max
        );
        self.model.handler_started(slot, id.lane, &delivery);
        if delivery.message.windows(POISON.len()).any(|it| it == POISON) {
            return self.in_worker(slot, 0..5, move |world| world.kill_worker(slot));
        }
        let lasts = match self.pick(0..100) {
            0 if self.is_stormy() => 1000..4000,
            1..10 => 20..300,
            _ => 0..4,
        };
        let outcome = match self.pick(0..100) {
            0..15 => Outcome::retry("it failed"),
            15..19 => Outcome::snooze().after(Duration::from_millis(self.pick(0..300))),
            19..21 => Outcome::reject("it is bad"),
            _ => Outcome::DONE,
        };
        self.in_worker(slot, lasts, move |world| world.finish(slot, delivery.token.0, outcome));
    }

    fn finish(&mut self, slot: usize, token: u64, outcome: Outcome) {
        let now = self.instant();
        let worker = &mut self.workers[slot];
        let Some(Handling { instance, began_ms }) = worker.running.remove(&token) else {
            return;
        };
        self.model.handler_ended(token);
        worker
            .protocol
            .settle(instance.lane, Token(token), outcome, &worker.pool, now);
        let step = worker
            .pool
            .finished(instance, Duration::from_millis(self.now_ms - began_ms), true, now);
        self.take_step(slot, instance, step);
    }

    fn abort(&mut self, slot: usize) {
        let now = self.instant();
        let worker = &mut self.workers[slot];
        if matches!(worker.phase, Phase::Serving | Phase::Stopping) {
            worker.phase = Phase::Aborting;
            worker.protocol.close(&mut worker.pool, now);
            for token in Vec::from_iter(worker.running.keys().copied()) {
                self.in_worker(slot, ABORT_MS, move |world| {
                    world.finish(slot, token, Outcome::give_back())
                });
            }
            self.note("leases that ran out", slot);
            self.drop_stream(slot);
        }
    }

    /// Sends it until it is answered, then registers afresh.
    fn leave(&mut self, slot: usize, command: Command) {
        let answer = Rc::new(Cell::new(false));
        if !self.workers[slot].is_cut_off(self.now_ms) {
            let arrival = self.now_ms + self.network_delay();
            let answer = answer.clone();
            self.send_command(arrival, command.clone(), Box::new(move |_, _, _| answer.set(true)));
        }
        self.in_worker(slot, 100..400, move |world| {
            if !answer.get() {
                return world.leave(slot, command);
            }
            let now = world.instant();
            let protocol = world.new_protocol(slot);
            let worker = &mut world.workers[slot];
            worker.protocol = protocol;
            worker.phase = Phase::Serving;
            worker.pool.set_closed(false, now);
        });
    }

    pub fn kill_worker(&mut self, slot: usize) {
        self.note("workers killed", slot);
        self.workers[slot]
            .running
            .keys()
            .for_each(|token| self.model.handler_ended(*token));
        self.drop_stream(slot);
        self.start_worker(slot);
    }

    pub fn stop_worker(&mut self, slot: usize) {
        self.in_worker(slot, 0..1, move |world| {
            let now = world.instant();
            let worker = &mut world.workers[slot];
            if worker.phase == Phase::Serving {
                worker.phase = Phase::Stopping;
                worker.protocol.close(&mut worker.pool, now);
                world.note("workers stopped", slot);
            }
        });
    }

    pub fn freeze_worker(&mut self, slot: usize) {
        self.note("workers frozen", slot);
        let until = self.workers[slot].frozen_until.max(self.now_ms + self.pick(0..3000));
        self.workers[slot].frozen_until = until;
        self.model.excused_until[slot] = until + 3 + ABORT_MS.end;
    }

    pub fn cut_worker_off(&mut self, slot: usize) {
        self.note("workers cut off", slot);
        self.workers[slot].cut_off_until = self.now_ms + self.pick(0..3000);
    }

    pub fn break_stream_of(&mut self, slot: usize) {
        self.note("streams broken", slot);
        if let Some(stream) = self.workers[slot].stream {
            self.close_stream(stream, None);
        }
    }
}
