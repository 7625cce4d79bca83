//! How many more deliveries a subscription takes.

use latchq_faults::Bug;

use crate::ids::SubscriptionId;
use crate::{Machine, WorkerId};

impl Machine {
    /// How many it takes now, if each is of the given size.
    pub(super) fn room(&self, id: SubscriptionId, bytes_each: u32) -> u64 {
        let worker = &self.workers[&id.worker];
        let subscription = &worker.subscriptions[usize::from(id.index)];
        let is_gated = subscription.closed_gates > 0 && !Bug::GrantPastLatch.is_planted();
        if !worker.attached || is_gated {
            return 0;
        }
        let bytes_each = u64::from(bytes_each.max(1));
        let free_slots = u64::from(subscription.slots.saturating_sub(subscription.live));

        if worker.receives_once {
            let free_bytes = self.limits().receive_bytes.saturating_sub(subscription.live_bytes);
            // The first message always fits, however large it is.
            let fitting = (free_bytes / bytes_each).max(u64::from(subscription.live == 0));
            return free_slots.min(fitting);
        }
        if self.queues[&subscription.queue].settings.is_limited() {
            return free_slots;
        }
        let free_window = u64::from(subscription.window.saturating_sub(subscription.live));
        let free_bytes = self.limits().prefetch_bytes.saturating_sub(subscription.live_bytes);
        let with_prefetch = free_window.min(free_bytes.div_ceil(bytes_each));
        free_slots.max(with_prefetch)
    }

    pub(crate) fn has_room(&self, id: SubscriptionId) -> bool {
        self.room(id, 0) > 0
    }

    /// Call after any change to what [`Self::room`] reads.
    pub(super) fn refresh(&mut self, id: SubscriptionId) {
        let has_credit = self.has_room(id);
        let subscription = self.subscription(id);
        let queue = subscription.queue;
        if has_credit != subscription.has_credit {
            self.subscription_mut(id).has_credit = has_credit;
            if has_credit {
                self.index.with_credit.insert((queue, id));
            } else {
                self.index.with_credit.remove(&(queue, id));
            }
        }
        if has_credit {
            self.touched_queues.insert(queue);
        }
    }

    pub(crate) fn refresh_all_workers(&mut self) {
        let workers: Vec<_> = self.workers.iter().map(|(id, _)| *id).collect();
        for worker in workers {
            self.refresh_worker(worker);
        }
    }

    pub(super) fn refresh_worker(&mut self, worker: WorkerId) {
        for id in self.subscription_ids(worker) {
            self.refresh(id);
        }
    }
}
