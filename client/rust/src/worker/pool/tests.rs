use std::collections::VecDeque;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::sharing::PATIENCE;
use super::*;
use crate::worker::ids::MessageId;

const IDLE: Duration = Duration::from_secs(2);

/// A pool whose instances do as they are told at once, and whose deliveries end when the test says so.
struct Rig {
    pool: Pool,
    now: Instant,
    running: VecDeque<InstanceId>,
    pushed: u64,
    started: Vec<Token>,
}

impl Rig {
    fn new((min, max): (u32, u32), lanes: &[(u32, u32)]) -> Rig {
        let limits = |&(min, max)| Limits {
            min,
            max,
            idle_timeout: IDLE,
        };
        let lanes = lanes
            .iter()
            .enumerate()
            .map(|(index, bounds)| Lane::new(&format!("c{index}"), limits(bounds)));
        let now = Instant::now();
        let mut rig = Rig {
            pool: Pool::new(limits(&(min, max)), lanes.collect(), now),
            now,
            running: VecDeque::new(),
            pushed: 0,
            started: Vec::new(),
        };
        rig.obey();
        rig
    }

    fn take(&mut self, id: InstanceId, step: Step) {
        match step {
            Step::Run(delivery) => {
                assert!(
                    self.pool.busy <= self.pool.limits.max
                        && self.pool.lanes[id.lane].used.busy <= self.pool.lanes[id.lane].limits.max
                );
                self.running.push_back(id);
                self.started.push(delivery.token);
            }
            Step::Idle => {}
            Step::Retire => self.pool.ended(id, self.now),
        }
    }

    fn obey(&mut self) {
        while !self.pool.actions.is_empty() {
            match self.pool.actions.remove(0) {
                Action::Start(id) | Action::Wake(id) => {
                    let step = self.pool.ready(id, self.now);
                    self.take(id, step);
                }
                Action::Retire(id) => self.pool.ended(id, self.now),
            }
        }
    }

    fn push(&mut self, lane: usize, count: u64) {
        let delivery = |number| PendingDelivery {
            token: Token(number),
            id: MessageId(number),
            attempt: 1,
            message: Default::default(),
            arrived: self.now,
            waited: false,
        };
        self.pool
            .push(lane, (self.pushed..self.pushed + count).map(delivery), self.now);
        self.pushed += count;
        self.obey();
    }

    /// Ends the delivery that has run longest.
    fn finish(&mut self, healthy: bool) {
        let id = self.running.pop_front().unwrap();
        let step = self.pool.finished(id, Duration::ZERO, healthy, self.now);
        self.take(id, step);
        self.obey();
    }

    fn finish_several(&mut self, count: usize) {
        for _ in 0..count {
            self.finish(true);
        }
    }

    fn finish_all(&mut self) {
        while !self.running.is_empty() {
            self.finish(true);
        }
    }

    fn wait(&mut self, duration: Duration) {
        self.now += duration;
        self.pool.tick(self.now);
        self.obey();
    }

    fn set_max(&mut self, consumer: &str, max: u32) {
        self.pool.set_overrides(
            &[v1::PoolOverride {
                consumer: consumer.into(),
                max: Some(max),
                ..Default::default()
            }],
            self.now,
        );
        self.obey();
    }

    fn sizes(&self) -> Vec<u32> {
        self.pool.lanes.iter().map(|lane| lane.used.size).collect()
    }
}

#[test]
fn it_grows_to_max_and_a_trickle_lets_it_fall_to_min() {
    let mut rig = Rig::new((2, 20), &[(0, 99)]);
    assert_eq!(rig.sizes(), [2]);
    rig.push(0, 50);
    assert_eq!((rig.running.len(), rig.pool.lanes[0].used.waits), (20, 30));
    rig.finish_all();
    for _ in 0..100 {
        rig.push(0, 1);
        rig.finish(true);
        rig.wait(IDLE / 20);
        assert!(rig.pool.size >= 2);
    }
    let used = rig.pool.stats().pool.unwrap();
    assert_eq!(
        (used.size, used.peak, used.created, used.idle_timeouts),
        (2, 20, 20, 18)
    );
}

#[test]
fn lowering_max_interrupts_nothing() {
    let mut rig = Rig::new((0, 8), &[(0, 99)]);
    rig.push(0, 20);
    rig.set_max("", 3);
    assert_eq!(rig.running.len(), 8);
    rig.finish_several(6);
    assert_eq!((rig.running.len(), rig.sizes()), (3, vec![3]));
}

#[test]
fn a_flooded_lane_gives_up_half_to_another() {
    let mut rig = Rig::new((0, 10), &[(0, 99), (0, 99)]);
    rig.push(0, 1000);
    rig.push(1, 1000);
    rig.finish_several(10);
    assert_eq!(rig.sizes(), [5, 5]);
    let created = rig.pool.stats().pool.unwrap().created;
    rig.finish_several(500);
    assert_eq!(
        rig.pool.stats().pool.unwrap().created,
        created,
        "equal lanes must not trade instances"
    );
}

#[test]
fn an_idle_instance_gives_way_but_not_below_its_min() {
    let mut rig = Rig::new((0, 6), &[(2, 99), (0, 99)]);
    rig.push(0, 6);
    rig.finish_all();
    rig.push(1, 10);
    rig.wait(PATIENCE);
    assert_eq!((rig.sizes(), rig.running.len()), (vec![2, 4], 4));
}

#[test]
fn two_lanes_take_turns_in_a_pool_of_one() {
    let mut rig = Rig::new((0, 1), &[(0, 1), (0, 1)]);
    rig.push(0, 3);
    rig.push(1, 3);
    while !rig.running.is_empty() {
        rig.wait(PATIENCE);
        rig.finish(true);
    }
    assert_eq!(rig.started, [0, 3, 1, 4, 2, 5].map(Token));
}

#[test]
fn minimums_that_do_not_fit_share_the_max() {
    assert_eq!(Rig::new((0, 5), &[(4, 9), (4, 9), (1, 9)]).sizes(), [2, 2, 1]);
}

#[test]
fn a_broken_instance_is_replaced_with_backoff() {
    let mut rig = Rig::new((0, 1), &[(0, 1)]);
    rig.push(0, 9);
    for backoff_ms in [100, 200, 400] {
        rig.finish(false);
        assert_eq!(rig.pool.slots(0), 0);
        rig.wait(Duration::from_millis(backoff_ms - 1));
        assert!(rig.running.is_empty());
        rig.wait(Duration::from_millis(1));
    }
    assert_eq!(rig.started, [0, 1, 2, 3].map(Token));
}

#[test]
fn whatever_happens_it_keeps_its_bounds_and_runs_every_delivery() {
    for seed in 0..200 {
        let random = &mut StdRng::seed_from_u64(seed);
        let lanes: Vec<_> = (0..random.random_range(1..5))
            .map(|_| (random.random_range(0..3), random.random_range(3..9)))
            .collect();
        let mut rig = Rig::new((random.random_range(0..2), random.random_range(1..10)), &lanes);
        for _ in 0..300 {
            match random.random_range(0..20) {
                0 => rig.set_max(["", "c0"][random.random_range(0..2)], random.random_range(1..10)),
                1..5 => rig.push(random.random_range(0..lanes.len()), random.random_range(1..6)),
                5..8 => rig.wait(IDLE / random.random_range(1..100)),
                _ if !rig.running.is_empty() => rig.finish(random.random_ratio(9, 10)),
                _ => {}
            }
        }
        for _ in 0..10 {
            rig.finish_all();
            rig.wait(Duration::from_secs(10));
        }
        assert_eq!(rig.started.len() as u64, rig.pushed, "seed {seed}");
        rig.pool.set_closed(true, rig.now);
        rig.obey();
        assert_eq!(rig.pool.size, 0, "seed {seed}");
    }
}
