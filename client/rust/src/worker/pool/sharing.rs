//! How lanes share the pool's slots.
//!
//! A lane that has waiting deliveries and too few instances has a [`Need`]. A free slot goes to the neediest lane. In a
//! full pool, a slot moves when one lane's instance retires, either because it is idle or because it has just finished
//! a message. A running handler is never interrupted. So if lane A fills a pool of 10 and lane B is then flooded too,
//! A's instances retire as they finish until each lane has 5.

use std::time::{Duration, Instant};

use super::Pool;

/// How long a lane waits before it takes a slot from a lane that is no better off. Without it, lanes of costly
/// instances would trade slots on every message.
pub(super) const PATIENCE: Duration = Duration::from_millis(50);

/// A lane's lack of instances. The order of the fields sorts the neediest first: the lane with the fewest instances,
/// and of those the one that has waited longest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Need {
    alive: u32,
    since: Instant,
    lane: usize,
}

impl Pool {
    /// Brings `needs` and `lanes_with_idle` up to date after a change to a lane.
    pub(super) fn reindex(&mut self, index: usize, now: Instant) {
        let lane = &mut self.lanes[index];
        let alive = lane.alive();
        // A lane that has gained or lost an instance begins its wait again.
        let mut since = now;
        if let Some(old) = lane.need.take() {
            self.needs.remove(&old);
            if old.alive == alive {
                since = old.since;
            }
        }
        if lane.shortfall() > 0 {
            let need = Need {
                alive,
                since,
                lane: index,
            };
            lane.need = Some(need);
            self.needs.insert(need);
        }

        if lane.idle.is_empty() {
            self.lanes_with_idle.remove(&index);
        } else {
            self.lanes_with_idle.insert(index);
        }
    }

    /// Gives free slots to the neediest lanes. For the needs that are left, it retires other lanes' idle instances.
    pub(super) fn share_out(&mut self, now: Instant) {
        while self.has_free_slot()
            && let Some(&neediest) = self.needs.first()
        {
            self.start_instance(neediest.lane, now);
        }
        while let Some(need) = self.unmet_need(None)
            && let Some(donor) = self.find_idle_donor(need, now)
        {
            self.retire_longest_idle(donor, now);
        }
    }

    /// Whether an instance that has just finished a message should retire, so that another lane can have its slot.
    pub(super) fn should_give_way(&self, index: usize, now: Instant) -> bool {
        match self.unmet_need(Some(index)) {
            Some(need) => self.outranks(need, index, now),
            None => false,
        }
    }

    /// The first need that will be left once the instances now retiring have freed their slots.
    fn unmet_need(&self, except_lane: Option<usize>) -> Option<Need> {
        let mut slots_to_come = self.retiring;
        for need in &self.needs {
            if Some(need.lane) == except_lane {
                continue;
            }
            let shortfall = self.lanes[need.lane].shortfall();
            if shortfall > slots_to_come {
                return Some(*need);
            }
            slots_to_come -= shortfall;
        }
        None
    }

    /// A lane that should give up an idle instance for this need.
    fn find_idle_donor(&self, need: Need, now: Instant) -> Option<usize> {
        for &index in &self.lanes_with_idle {
            if self.outranks(need, index, now) {
                return Some(index);
            }
            // Even a lane that is no better off gives up an instance that it has not used for a while.
            let lane = &self.lanes[index];
            if lane.is_above_floor() && now >= lane.idle[0].since + PATIENCE {
                return Some(index);
            }
        }
        None
    }

    /// Whether the lane with this unmet need should have one of the holder's slots.
    fn outranks(&self, need: Need, holder: usize, now: Instant) -> bool {
        let needy = &self.lanes[need.lane];
        let holder = &self.lanes[holder];
        // Slots that are already being freed count as the needy lane's. Otherwise every instance that finished before
        // the first had ended would give way too. The need is unmet, so they cover less than the whole shortfall.
        let needy_size = need.alive + self.retiring.min(needy.shortfall() - 1);

        // A lane with no instance gets one in the end, even from a holder that is at its minimum.
        if needy_size == 0 && now >= need.since + PATIENCE {
            return true;
        }
        if !holder.is_above_floor() {
            return false;
        }
        let holder_can_spare_a_first = needy_size == 0 && holder.waiting.is_empty();
        // With a gap of one, moving a slot would only reverse the gap.
        let evens_them_out = holder.alive() > needy_size + 1;
        let needy_is_below_floor = needy_size < needy.floor;
        holder_can_spare_a_first || evens_them_out || needy_is_below_floor
    }

    /// How many of a lane's messages could run at once.
    pub fn slots(&self, index: usize) -> u32 {
        let lane = &self.lanes[index];
        let busy_in_other_lanes = self.busy - lane.used.busy;
        let mut slots = self.limits.max.saturating_sub(busy_in_other_lanes);

        // A lane below its share asks for one more message even if the pool is full, because only a waiting message
        // can win it a slot.
        let even_share = self.limits.max.div_ceil(self.lanes.len() as u32);
        if lane.used.busy < even_share.max(lane.floor) {
            slots = slots.max(lane.used.busy + 1);
        }

        if lane.is_backing_off() {
            slots.min(lane.alive())
        } else {
            slots.min(lane.limits.max)
        }
    }
}
