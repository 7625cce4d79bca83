//! The bounded, elastic pool: which instance runs which message, and when instances start and end.
//!
//! Each handler has a [`Lane`]: its instances, and the deliveries that wait for one. The pool only decides. The caller
//! carries out its [`Action`]s, and each instance asks for its next [`Step`]. An instance is in one of four states:
//!
//! | State | It gets there by | It leaves by |
//! |---|---|---|
//! | coming | [`Action::Start`] or [`Action::Wake`] | calling [`Pool::ready`], or [`Pool::broke`] |
//! | busy | [`Step::Run`] | calling [`Pool::finished`] |
//! | idle | [`Step::Idle`] | an [`Action`], or calling [`Pool::broke`] |
//! | retiring | [`Step::Retire`], [`Action::Retire`] or [`Pool::broke`] | calling [`Pool::ended`] |
//!
//! It counts against `max` in all four, so the bound holds even for instances that are slow to start or to end. An
//! instance that is not retiring is called alive.
//!
//! This file follows deliveries and instances through those states. `sizing` applies the limits and the idle timeout,
//! and `sharing` moves slots between lanes when the pool is full.

mod lane;
mod sharing;
mod sizing;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use lane::IdleInstance;
pub(crate) use lane::WorkDone;
pub use lane::{Lane, Limits, PendingDelivery};
use latchq_proto::v1;
use sharing::Need;

use super::ids::Token;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InstanceId {
    pub lane: usize,
    serial: u64,
}

/// What the pool's caller is to do.
#[derive(Debug, PartialEq)]
pub enum Action {
    Start(InstanceId),
    /// An idle instance is to ask for its next step.
    Wake(InstanceId),
    /// An idle instance is to end.
    Retire(InstanceId),
}

/// What an instance is to do next.
pub enum Step {
    Run(PendingDelivery),
    Idle,
    Retire,
}

pub struct Pool {
    /// The limits that the program gave.
    configured: Limits,
    /// The limits in force: those, with an operator's overrides.
    limits: Limits,
    pub lanes: Vec<Lane>,
    /// Decisions that the caller has yet to take out and carry out.
    pub actions: Vec<Action>,
    /// Measured by the caller, and passed on with the stats.
    pub cpu: Option<v1::Cpu>,
    /// The instances in any state.
    size: u32,
    retiring: u32,
    busy: u32,
    peak: u32,
    peak_busy: u32,
    last_serial: u64,
    /// The lanes that lack instances, neediest first. A worker may have a thousand lanes, so this and
    /// `lanes_with_idle` save a search through all of them for each message.
    needs: BTreeSet<Need>,
    lanes_with_idle: BTreeSet<usize>,
    /// A closed pool starts nothing, and retires each instance as it becomes free.
    closed: bool,
}

impl Pool {
    pub fn new(limits: Limits, lanes: Vec<Lane>, now: Instant) -> Pool {
        let mut pool = Pool {
            configured: limits,
            limits,
            lanes,
            actions: Vec::new(),
            cpu: None,
            size: 0,
            retiring: 0,
            busy: 0,
            peak: 0,
            peak_busy: 0,
            last_serial: 0,
            needs: BTreeSet::new(),
            lanes_with_idle: BTreeSet::new(),
            closed: false,
        };
        // This works out each lane's limits, and starts the instances that the minimums call for.
        pool.set_overrides(&[], now);
        pool
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// The instances that are not retiring.
    fn alive(&self) -> u32 {
        self.size - self.retiring
    }

    /// Adds deliveries to a lane, and wakes or starts instances for them.
    pub fn push(&mut self, index: usize, deliveries: impl Iterator<Item = PendingDelivery>, now: Instant) {
        let first_new = self.lanes[index].waiting.len();
        self.lanes[index].waiting.extend(deliveries);
        self.wake_idle(index, now);
        self.share_out(now);
        self.lanes[index].count_waits(first_new);
    }

    /// Drops a lane's waiting deliveries, and returns the first one's token.
    pub fn clear(&mut self, index: usize, now: Instant) -> Option<Token> {
        let dropped = std::mem::take(&mut self.lanes[index].waiting);
        self.reindex(index, now);
        dropped.front().map(|delivery| delivery.token)
    }

    /// Whether a delivery that no instance is coming for has waited this long.
    pub fn is_held_up(&self, index: usize, longest: Duration, now: Instant) -> bool {
        let lane = &self.lanes[index];
        let oldest_unserved = lane.waiting.get(lane.coming as usize);
        oldest_unserved.is_some_and(|delivery| now >= delivery.arrived + longest)
    }

    /// An instance has started, or has been woken.
    pub fn ready(&mut self, id: InstanceId, now: Instant) -> Step {
        self.lanes[id.lane].coming -= 1;
        self.next_step(id, now)
    }

    /// An instance has finished a message, which ran for `took`.
    pub fn finished(&mut self, id: InstanceId, took: Duration, healthy: bool, now: Instant) -> Step {
        let lane = &mut self.lanes[id.lane];
        self.busy -= 1;
        lane.used.busy -= 1;
        lane.used.handled += 1;
        lane.handler_time += took;
        if !healthy {
            lane.back_off(now);
            return self.retire(id.lane, now);
        }
        lane.proved_healthy();
        // This is not asked in `ready`, or an instance could lose its slot before it had run anything.
        if self.should_give_way(id.lane, now) {
            return self.retire(id.lane, now);
        }
        self.next_step(id, now)
    }

    /// An instance could not start, or broke while idle.
    ///
    /// `told_to_retire` keeps it from being counted as retiring twice:
    /// 1. The pool retires an idle instance, and the caller sends it that order.
    /// 2. The instance breaks before it reads the order.
    /// 3. It finds the unread order, and says so here.
    pub fn broke(&mut self, id: InstanceId, told_to_retire: bool, now: Instant) {
        let lane = &mut self.lanes[id.lane];
        lane.back_off(now);
        if told_to_retire {
            return;
        }
        if let Some(position) = lane.idle.iter().position(|idle| idle.id == id) {
            lane.idle.remove(position);
        } else {
            // It was starting, or had just been woken.
            lane.coming -= 1;
        }
        self.retire(id.lane, now);
    }

    /// A retiring instance has really ended, and its slot is free.
    pub fn ended(&mut self, id: InstanceId, now: Instant) {
        let lane = &mut self.lanes[id.lane];
        lane.used.size -= 1;
        lane.retiring -= 1;
        self.size -= 1;
        self.retiring -= 1;
        self.wake_idle(id.lane, now);
        self.share_out(now);
    }

    /// Decides what a free instance does next.
    fn next_step(&mut self, id: InstanceId, now: Instant) -> Step {
        if self.is_over_limit(id.lane) {
            return self.retire(id.lane, now);
        }
        let lane = &mut self.lanes[id.lane];
        let Some(delivery) = lane.waiting.pop_front() else {
            lane.idle.push_back(IdleInstance { id, since: now });
            self.reindex(id.lane, now);
            return Step::Idle;
        };
        self.busy += 1;
        self.peak_busy = self.peak_busy.max(self.busy);
        lane.used.busy += 1;
        lane.used.peak_busy = lane.used.peak_busy.max(lane.used.busy);
        if delivery.waited {
            lane.wait_time += now.saturating_duration_since(delivery.arrived);
        }
        // This runs for every message, so it touches the indexes only when the lane's need has just ended.
        if lane.need.is_some() && lane.shortfall() == 0 {
            self.reindex(id.lane, now);
        }
        Step::Run(delivery)
    }

    /// Counts one of a lane's instances as retiring. An idle one is woken for any delivery that it leaves behind.
    fn retire(&mut self, index: usize, now: Instant) -> Step {
        self.lanes[index].retiring += 1;
        self.retiring += 1;
        self.wake_idle(index, now);
        Step::Retire
    }

    fn retire_longest_idle(&mut self, index: usize, now: Instant) {
        let longest_idle = self.lanes[index].idle.pop_front().expect("the caller saw one");
        self.actions.push(Action::Retire(longest_idle.id));
        self.retire(index, now);
    }

    fn start_instance(&mut self, index: usize, now: Instant) {
        self.last_serial += 1;
        let id = InstanceId {
            lane: index,
            serial: self.last_serial,
        };
        self.actions.push(Action::Start(id));
        self.size += 1;
        self.peak = self.peak.max(self.size);
        let lane = &mut self.lanes[index];
        lane.coming += 1;
        lane.used.size += 1;
        lane.used.created += 1;
        lane.used.peak = lane.used.peak.max(lane.used.size);
        self.reindex(index, now);
    }

    /// Wakes an idle instance for each waiting delivery that has none coming. The most recently idle go first, so that
    /// under a light load the others stay idle and can time out.
    fn wake_idle(&mut self, index: usize, now: Instant) {
        let lane = &mut self.lanes[index];
        while lane.waiting.len() > lane.coming as usize
            && let Some(idle) = lane.idle.pop_back()
        {
            lane.coming += 1;
            self.actions.push(Action::Wake(idle.id));
        }
        self.reindex(index, now);
    }

    pub fn stats(&self) -> v1::PoolStats {
        let handlers: Vec<_> = self.lanes.iter().map(Lane::stats).collect();
        let sum = |field: fn(&v1::PoolUse) -> u64| handlers.iter().map(field).sum();
        let pool = v1::PoolUse {
            configured: Some(self.configured.to_wire()),
            size: self.size,
            busy: self.busy,
            peak: self.peak,
            peak_busy: self.peak_busy,
            waits: sum(|used| used.waits),
            wait_time_us: sum(|used| used.wait_time_us),
            created: sum(|used| used.created),
            idle_timeouts: sum(|used| used.idle_timeouts),
            handled: sum(|used| used.handled),
            handler_time_us: sum(|used| used.handler_time_us),
        };
        v1::PoolStats {
            pool: Some(pool),
            handlers,
            cpu: self.cpu,
        }
    }
}
