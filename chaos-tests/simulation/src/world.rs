//! Time, chance and the order of events.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::clients::Clients;
use crate::cluster::{Cluster, NODES};
use crate::model::Model;
use crate::worker::{WORKERS, Worker};

pub const FAULTS_END_MS: u64 = 6000;
/// Once faults have ended, everything must finish within this.
const HEALING_MS: u64 = 120_000;

/// How often each thing happened.
pub type Tally = BTreeMap<&'static str, u64>;

type Event = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub now_ms: u64,
    epoch: Instant,
    rng: SmallRng,
    events: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
    /// The share of messages that are lost, and as many are repeated. It differs by seed.
    unreliability: f64,
    longest_delay_ms: u64,
    trace: bool,
    tally: Tally,
    pub cluster: Cluster,
    pub workers: Vec<Worker>,
    pub clients: Clients,
    pub model: Model,
}

impl World {
    pub fn new(seed: u64, trace: bool) -> World {
        let mut rng = SmallRng::seed_from_u64(seed);
        World {
            now_ms: 0,
            epoch: Instant::now(),
            events: BTreeMap::new(),
            scheduled: 0,
            unreliability: [0.0, 0.003, 0.02, 0.06][rng.random_range(0..4)],
            longest_delay_ms: [1, 5, 40, 120][rng.random_range(0..4)],
            rng,
            trace,
            tally: Tally::new(),
            cluster: Cluster::default(),
            workers: Vec::new(),
            clients: Clients::default(),
            model: Model::default(),
        }
    }

    pub fn run(mut self) -> Tally {
        self.start_cluster();
        self.start_clients();
        (0..WORKERS).for_each(|slot| self.start_worker(slot));
        self.inject_fault();
        while !self.is_finished() {
            let ((at, _), event) = self.events.pop_first().expect("workers tick for ever");
            self.now_ms = at;
            event(&mut self);
            assert!(
                at < FAULTS_END_MS + HEALING_MS,
                "promise 7: the backlog never drained: {:#?}",
                self.cluster.queues()
            );
        }
        self.compare_replicas();
        self.tally
    }

    fn is_finished(&self) -> bool {
        !self.is_stormy() && self.clients.are_finished() && self.model.is_drained()
    }

    pub fn is_stormy(&self) -> bool {
        self.now_ms < FAULTS_END_MS
    }

    fn inject_fault(&mut self) {
        let slot = self.pick(0..WORKERS as u64) as usize;
        let node = self.pick(0..NODES as u64) as usize;
        match self.pick(0..12) {
            0 => self.kill_worker(slot),
            1 => self.freeze_worker(slot),
            2 => self.cut_worker_off(slot),
            3 => self.stop_worker(slot),
            4 | 5 => self.break_stream_of(slot),
            6 => self.change_leader(),
            7 | 8 => self.checkpoint(node),
            9 => self.restart_node(node),
            10 => self.install_snapshot(node),
            _ => self.stall_node(node),
        }
        self.while_stormy(1..600, World::inject_fault);
    }

    pub fn instant(&self) -> Instant {
        self.epoch + Duration::from_millis(self.now_ms)
    }

    pub fn pick(&mut self, range: Range<u64>) -> u64 {
        self.rng.random_range(range)
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    /// Whether a message meets with the mishap.
    pub fn befalls(&mut self, mishap: &'static str) -> bool {
        let befalls = self.is_stormy() && self.chance(self.unreliability);
        if befalls {
            self.note(mishap, ());
        }
        befalls
    }

    pub fn network_delay(&mut self) -> u64 {
        self.pick(0..if self.is_stormy() { self.longest_delay_ms + 1 } else { 3 })
    }

    /// Events at one time run in the order in which they were scheduled.
    pub fn at(&mut self, ms: u64, event: impl FnOnce(&mut World) + 'static) {
        self.scheduled += 1;
        self.events
            .insert((ms.max(self.now_ms), self.scheduled), Box::new(event));
    }

    pub fn after(&mut self, ms: Range<u64>, event: impl FnOnce(&mut World) + 'static) {
        let at = self.now_ms + self.pick(ms);
        self.at(at, event);
    }

    pub fn while_stormy(&mut self, ms: Range<u64>, event: fn(&mut World)) {
        self.after(ms, move |world| {
            if world.is_stormy() {
                event(world)
            }
        });
    }

    pub fn note(&mut self, what: &'static str, detail: impl std::fmt::Debug) {
        *self.tally.entry(what).or_default() += 1;
        if self.trace {
            println!("{:>6} ms  {what}: {detail:?}", self.now_ms);
        }
    }
}
