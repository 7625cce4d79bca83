//! Keeping the pool and each lane between its `min` and its `max`, and retiring instances that stay idle.

use std::time::Instant;

use latchq_faults::Bug;
use latchq_proto::v1;

use super::{Limits, Pool};

impl Pool {
    /// Replaces the operator's overrides. Lowering a limit interrupts nothing: instances over it end as they become
    /// free.
    pub fn set_overrides(&mut self, overrides: &[v1::PoolOverride], now: Instant) {
        let override_for = |consumer: &str| overrides.iter().find(|set| set.consumer == consumer);
        // The override that names no consumer is for the whole pool.
        self.limits = self.configured.overridden(override_for(""));
        if Bug::PoolOverBound.is_planted() {
            self.limits.max += 1;
        }
        for lane in &mut self.lanes {
            let inherited = Limits {
                idle_timeout: self.limits.idle_timeout,
                ..lane.configured
            };
            lane.limits = inherited.overridden(override_for(&lane.consumer));
        }
        self.assign_floors();
        self.tick(now);
    }

    /// Gives each lane its `min` as its floor. If those do not all fit, the slots are dealt out one at a time: minimums
    /// of 4, 4 and 1 in a pool of 5 become floors of 2, 2 and 1.
    fn assign_floors(&mut self) {
        let wanted: u32 = self.lanes.iter().map(|lane| lane.limits.min).sum();
        if wanted > self.limits.max {
            tracing::warn!(
                "the handlers' minimums add up to {wanted}, above the pool's max of {}; the max holds, and \
                 {wanted} would fit",
                self.limits.max
            );
        }
        for lane in &mut self.lanes {
            lane.floor = 0;
        }
        let mut left_to_deal = wanted.min(self.limits.max);
        while left_to_deal > 0 {
            for lane in &mut self.lanes {
                if left_to_deal > 0 && lane.floor < lane.limits.min {
                    lane.floor += 1;
                    left_to_deal -= 1;
                }
            }
        }
    }

    pub fn set_closed(&mut self, closed: bool, now: Instant) {
        self.closed = closed;
        self.tick(now);
    }

    /// Does what the passing of time, or a change of limits, calls for.
    pub fn tick(&mut self, now: Instant) {
        for index in 0..self.lanes.len() {
            self.lanes[index].end_backoff_if_due(now);
            self.retire_surplus_idle(index, now);
            self.wake_idle(index, now);
        }
        // Waiting deliveries get the free slots before the minimums do.
        self.share_out(now);
        while self.has_free_slot()
            && let Some(index) = self.lane_to_top_up()
        {
            self.start_instance(index, now);
        }
    }

    /// Retires a lane's idle instances for as long as they are over a limit or have timed out.
    fn retire_surplus_idle(&mut self, index: usize, now: Instant) {
        while let Some(&longest_idle) = self.lanes[index].idle.front() {
            if self.is_over_limit(index) {
                self.retire_longest_idle(index, now);
            } else if self.may_time_out(index, longest_idle.since, now) {
                self.lanes[index].used.idle_timeouts += 1;
                self.retire_longest_idle(index, now);
            } else {
                break;
            }
        }
    }

    /// Whether an instance has been idle too long, and neither the pool's minimum nor its lane's needs it.
    fn may_time_out(&self, index: usize, idle_since: Instant, now: Instant) -> bool {
        let lane = &self.lanes[index];
        let timeout = lane.limits.idle_timeout;
        let has_timed_out = !timeout.is_zero() && now >= idle_since + timeout;
        has_timed_out && self.alive() > self.limits.min && lane.is_above_floor()
    }

    /// The lane that should start an instance for the sake of a minimum: the smallest of those below their own floor,
    /// or else, if the pool is below its `min`, the smallest of all.
    fn lane_to_top_up(&self) -> Option<usize> {
        let growable = || (0..self.lanes.len()).filter(|&index| self.lanes[index].may_grow());
        let instances_in = |index: &usize| self.lanes[*index].alive();
        let below_floor = growable().filter(|&index| self.lanes[index].is_below_floor());
        if let Some(index) = below_floor.min_by_key(instances_in) {
            return Some(index);
        }
        if self.alive() < self.limits.min {
            return growable().min_by_key(instances_in);
        }
        None
    }

    pub(super) fn has_free_slot(&self) -> bool {
        !self.closed && self.size < self.limits.max
    }

    /// Whether a free instance of this lane must retire.
    pub(super) fn is_over_limit(&self, index: usize) -> bool {
        let lane = &self.lanes[index];
        self.closed || self.alive() > self.limits.max || lane.alive() > lane.limits.max
    }
}
