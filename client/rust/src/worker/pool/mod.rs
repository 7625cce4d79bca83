//! The bounded, elastic pool: which instance runs which message, and when instances start and end.
//!
//! An instance belongs to one handler, whose part of the pool is a lane. It counts against `max` from the moment it
//! is ordered until it has really ended. The pool only decides: the caller carries out its [`Action`]s, and each
//! instance asks for its [`Step`].

mod lane;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use lane::Need;
pub use lane::{Job, Lane, Limits};
use latchq_faults::Bug;
use latchq_proto::v1;

/// How long a lane waits before it takes a slot from a lane that is no better off. Without it, lanes of costly
/// instances would trade slots on every message.
const PATIENCE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InstanceId {
    pub lane: usize,
    serial: u64,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Start(InstanceId),
    /// An idle instance is to ask for its next step.
    Wake(InstanceId),
    /// An idle instance is to end.
    Retire(InstanceId),
}

pub enum Step {
    Run(Job),
    Idle,
    Retire,
}

pub struct Pool {
    configured: Limits,
    limits: Limits,
    pub lanes: Vec<Lane>,
    pub actions: Vec<Action>,
    /// Measured by the caller, and passed on with the stats.
    pub cpu: Option<v1::Cpu>,
    size: u32,
    retiring: u32,
    busy: u32,
    peak: u32,
    peak_busy: u32,
    serial: u64,
    needy: BTreeSet<Need>,
    with_idle: BTreeSet<usize>,
    /// A closed pool starts nothing, and retires each instance as it becomes free.
    closed: bool,
}

impl Pool {
    pub fn new(limits: Limits, lanes: Vec<Lane>, now: Instant) -> Pool {
        let (actions, size, retiring, busy, peak, serial, needy, with_idle, closed) = Default::default();
        let mut pool = Pool {
            configured: limits,
            limits,
            lanes,
            actions,
            size,
            retiring,
            busy,
            peak,
            peak_busy: 0,
            cpu: None,
            serial,
            needy,
            with_idle,
            closed,
        };
        pool.set_overrides(&[], now);
        pool
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    fn alive(&self) -> u32 {
        self.size - self.retiring
    }

    /// Lowering a limit interrupts nothing: instances over it end as they become free.
    pub fn set_overrides(&mut self, overrides: &[v1::PoolOverride], now: Instant) {
        let of = |consumer: &str| overrides.iter().find(|set| set.consumer == consumer);
        self.limits = self.configured.overridden(of(""));
        self.limits.max += u32::from(Bug::PoolOverBound.is_planted());
        for lane in &mut self.lanes {
            lane.limits = Limits {
                idle_timeout: self.limits.idle_timeout,
                ..lane.configured
            }
            .overridden(of(&lane.consumer));
            lane.floor = 0;
        }
        let wanted: u32 = self.lanes.iter().map(|lane| lane.limits.min).sum();
        if wanted > self.limits.max {
            tracing::warn!(
                "the handlers' minimums add up to {wanted}, above the pool's max of {}; the max holds, and \
                 {wanted} would fit",
                self.limits.max
            );
        }
        let mut spare = wanted.min(self.limits.max);
        while spare > 0 {
            for lane in self
                .lanes
                .iter_mut()
                .filter(|lane| lane.floor < lane.limits.min)
                .take(spare as usize)
            {
                lane.floor += 1;
                spare -= 1;
            }
        }
        self.tick(now);
    }

    pub fn set_closed(&mut self, closed: bool, now: Instant) {
        self.closed = closed;
        self.tick(now);
    }

    pub fn push(&mut self, index: usize, jobs: impl Iterator<Item = Job>, now: Instant) {
        let before = self.lanes[index].waiting.len();
        self.lanes[index].waiting.extend(jobs);
        self.serve(index, now);
        self.share_out(now);
        let lane = &mut self.lanes[index];
        let unserved = before.max(lane.coming as usize).min(lane.waiting.len());
        for job in lane.waiting.range_mut(unserved..) {
            job.waited = true;
            lane.used.waits += 1;
        }
    }

    /// Drops a lane's waiting jobs, and returns the first one's token.
    pub fn clear(&mut self, index: usize, now: Instant) -> Option<u64> {
        let first = std::mem::take(&mut self.lanes[index].waiting)
            .front()
            .map(|job| job.token);
        self.review(index, now);
        first
    }

    /// Whether a job that no instance is coming for has waited this long.
    pub fn is_held_up(&self, index: usize, longest: Duration, now: Instant) -> bool {
        let lane = &self.lanes[index];
        lane.waiting
            .get(lane.coming as usize)
            .is_some_and(|job| now >= job.arrived + longest)
    }

    /// An instance has started, or has been woken.
    pub fn ready(&mut self, id: InstanceId, now: Instant) -> Step {
        self.lanes[id.lane].coming -= 1;
        self.step(id, false, now)
    }

    /// An instance has ended a job that ran for `took`.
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
        self.step(id, true, now)
    }

    /// An instance could not start, or broke while idle.
    pub fn broke(&mut self, id: InstanceId, told_to_retire: bool, now: Instant) {
        let lane = &mut self.lanes[id.lane];
        lane.back_off(now);
        if !told_to_retire {
            match lane.idle.iter().position(|(idle, _)| *idle == id) {
                Some(at) => drop(lane.idle.remove(at)),
                None => lane.coming -= 1,
            }
            self.retire(id.lane, now);
        }
    }

    /// A retiring instance has really ended, and its slot is free.
    pub fn ended(&mut self, id: InstanceId, now: Instant) {
        let lane = &mut self.lanes[id.lane];
        (lane.used.size, lane.retiring) = (lane.used.size - 1, lane.retiring - 1);
        (self.size, self.retiring) = (self.size - 1, self.retiring - 1);
        self.serve(id.lane, now);
        self.share_out(now);
    }

    fn step(&mut self, id: InstanceId, may_give_way: bool, now: Instant) -> Step {
        let gives_way = may_give_way
            && self
                .unmet_need(id.lane)
                .is_some_and(|need| self.outranks(need, id.lane, now));
        if gives_way || self.is_over_limit(id.lane) {
            return self.retire(id.lane, now);
        }
        let lane = &mut self.lanes[id.lane];
        let Some(job) = lane.waiting.pop_front() else {
            lane.idle.push_back((id, now));
            self.review(id.lane, now);
            return Step::Idle;
        };
        self.busy += 1;
        lane.used.busy += 1;
        self.peak_busy = self.peak_busy.max(self.busy);
        lane.used.peak_busy = lane.used.peak_busy.max(lane.used.busy);
        if job.waited {
            lane.wait_time += now.saturating_duration_since(job.arrived);
        }
        if lane.need.is_some() && lane.shortfall() == 0 {
            self.review(id.lane, now);
        }
        Step::Run(job)
    }

    fn is_over_limit(&self, index: usize) -> bool {
        let lane = &self.lanes[index];
        self.closed || self.alive() > self.limits.max || lane.alive() > lane.limits.max
    }

    /// The first need, other than this lane's own, that the instances now retiring will not meet.
    fn unmet_need(&self, other_than: usize) -> Option<Need> {
        let mut freed = self.retiring;
        self.needy
            .iter()
            .copied()
            .filter(|(.., index)| *index != other_than)
            .find(|(.., index)| {
                let left = freed.checked_sub(self.lanes[*index].shortfall());
                freed = left.unwrap_or(0);
                left.is_none()
            })
    }

    /// Whether a needy lane should have one of the holder's slots.
    fn outranks(&self, (alive, since, index): Need, holder: usize, now: Instant) -> bool {
        let holder = &self.lanes[holder];
        let alive = alive + self.retiring.min(self.lanes[index].shortfall() - 1);
        let has_spare = holder.alive() > holder.floor;
        let starved = alive == 0 && (now >= since + PATIENCE || (has_spare && holder.waiting.is_empty()));
        starved || (has_spare && (holder.alive() > alive + 1 || alive < self.lanes[index].floor))
    }

    fn retire(&mut self, index: usize, now: Instant) -> Step {
        self.lanes[index].retiring += 1;
        self.retiring += 1;
        self.serve(index, now);
        Step::Retire
    }

    fn retire_longest_idle(&mut self, index: usize, now: Instant) {
        let (id, _) = self.lanes[index].idle.pop_front().expect("the caller saw one");
        self.actions.push(Action::Retire(id));
        self.retire(index, now);
    }

    fn start(&mut self, index: usize, now: Instant) {
        self.serial += 1;
        self.actions.push(Action::Start(InstanceId {
            lane: index,
            serial: self.serial,
        }));
        self.size += 1;
        self.peak = self.peak.max(self.size);
        let lane = &mut self.lanes[index];
        lane.coming += 1;
        lane.used.size += 1;
        lane.used.created += 1;
        lane.used.peak = lane.used.peak.max(lane.used.size);
        self.review(index, now);
    }

    /// Wakes the most recently idle instances first, so that the others can time out.
    fn serve(&mut self, index: usize, now: Instant) {
        let lane = &mut self.lanes[index];
        while lane.waiting.len() > lane.coming as usize
            && let Some((id, _)) = lane.idle.pop_back()
        {
            lane.coming += 1;
            self.actions.push(Action::Wake(id));
        }
        self.review(index, now);
    }

    /// Brings `needy` and `with_idle` up to date with a lane.
    fn review(&mut self, index: usize, now: Instant) {
        let lane = &mut self.lanes[index];
        let since = lane
            .need
            .filter(|(alive, ..)| *alive == lane.alive())
            .map_or(now, |(_, since, _)| since);
        let need = (lane.shortfall() > 0).then_some((lane.alive(), since, index));
        if let Some(old) = std::mem::replace(&mut lane.need, need) {
            self.needy.remove(&old);
        }
        self.needy.extend(need);
        if lane.idle.is_empty() {
            self.with_idle.remove(&index)
        } else {
            self.with_idle.insert(index)
        };
    }

    /// Gives free slots to the neediest lanes, then frees the slots of other lanes' idle instances.
    fn share_out(&mut self, now: Instant) {
        while !self.closed
            && self.size < self.limits.max
            && let Some(&(.., index)) = self.needy.first()
        {
            self.start(index, now);
        }
        while let Some(need) = self.unmet_need(usize::MAX) {
            let donor = self.with_idle.iter().copied().find(|index| {
                let lane = &self.lanes[*index];
                self.outranks(need, *index, now) || (lane.alive() > lane.floor && now >= lane.idle[0].1 + PATIENCE)
            });
            let Some(donor) = donor else { break };
            self.retire_longest_idle(donor, now);
        }
    }

    /// Ends backoffs, retires what is idle too long or over a limit, and starts what the minimums call for.
    pub fn tick(&mut self, now: Instant) {
        for index in 0..self.lanes.len() {
            self.lanes[index].backoff_until.take_if(|until| now >= *until);
            while let Some(&(_, since)) = self.lanes[index].idle.front() {
                if !self.is_over_limit(index) {
                    let (lane, above_min) = (&self.lanes[index], self.alive() > self.limits.min);
                    let timed_out = !lane.limits.idle_timeout.is_zero() && now >= since + lane.limits.idle_timeout;
                    if !(timed_out && above_min && lane.alive() > lane.floor) {
                        break;
                    }
                    self.lanes[index].used.idle_timeouts += 1;
                }
                self.retire_longest_idle(index, now);
            }
            self.serve(index, now);
        }
        self.share_out(now);
        while !self.closed && self.size < self.limits.max {
            let lanes = self.lanes.iter().enumerate().filter(|(_, lane)| lane.may_grow());
            let short = lanes.filter(|(_, lane)| lane.alive() < lane.floor || self.alive() < self.limits.min);
            let Some((index, _)) = short.min_by_key(|(_, lane)| (lane.alive() >= lane.floor, lane.alive())) else {
                break;
            };
            self.start(index, now);
        }
    }

    /// How many of a lane's messages could run at once.
    pub fn slots(&self, index: usize) -> u32 {
        let lane = &self.lanes[index];
        let mut slots = self.limits.max.saturating_sub(self.busy - lane.used.busy);
        if lane.used.busy < self.limits.max.div_ceil(self.lanes.len() as u32).max(lane.floor) {
            // Below its share it asks for one more, since only a waiting message wins it a slot.
            slots = slots.max(lane.used.busy + 1);
        }
        slots.min(if lane.backoff_until.is_some() {
            lane.alive()
        } else {
            lane.limits.max
        })
    }

    pub fn stats(&self) -> v1::PoolStats {
        let handlers: Vec<_> = self.lanes.iter().map(Lane::stats).collect();
        let sum = |field: fn(&v1::PoolUse) -> u64| handlers.iter().map(field).sum();
        let pool = v1::PoolUse {
            configured: self.configured.to_wire(),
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
