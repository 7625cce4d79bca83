//! Turning a copy of one cluster's state into the start of another.

use crate::{Machine, Pause, Target, Time};

/// A restored cluster's tokens start at this many for each millisecond since the epoch. The old cluster may have run
/// on after the copy, and other restores may have run before this one, but none of them granted that fast.
const TOKENS_PER_MS: u64 = 2048;

impl Machine {
    /// Drops workers and producers, moves the fencing tokens up, and holds the cluster with `restored`.
    pub fn begin_anew(&mut self, now: Time) {
        self.totals.now = self.totals.now.max(now);
        for (worker, ..) in self.leases().collect::<Vec<_>>() {
            self.leave(worker, Vec::new());
        }
        while self.producers.len() > 0 {
            self.forget_idlest_producer();
        }
        self.totals.last_token = self.totals.last_token.max(self.now().0 * TOKENS_PER_MS) + (1 << 32);
        (self.totals.founded, self.totals.disk_low) = (true, None);
        let (hold, owner) = ("restored".to_owned(), "latchq".to_owned());
        let reason = "messages that were done after the copy will run again".to_owned();
        // It is refused only if the cluster's latch is full of holds, and then that is closed anyway.
        let _ = self.pause(Pause {
            targets: vec![Target::CLUSTER],
            hold,
            owner,
            reason,
            lasts: None,
            renew: false,
        });
        for queue in self.touched_queues.take() {
            self.schedule_queue(queue);
        }
        self.effects = Default::default();
    }
}
