//! Turning a copy of one cluster's state into the start of another.

use crate::{Effects, Machine, Pause, Target, Time, Token};

/// A restored cluster's tokens start at this many for each millisecond since the epoch. The old cluster may have run
/// on after the copy, and other restores may have run before this one, but none of them granted that fast.
const TOKENS_PER_MS: u64 = 2048;
/// They skip this many more, in case the clock has not moved on.
const TOKENS_SKIPPED: u64 = 1 << 32;

impl Machine {
    /// Drops workers and producers, moves the fencing tokens up, and holds the cluster with `restored`.
    pub fn begin_anew(&mut self, now: Time) {
        self.totals.now = self.totals.now.max(now);
        let workers: Vec<_> = self.workers.iter().map(|(id, _)| *id).collect();
        for worker in workers {
            self.leave(worker, Vec::new());
        }
        while self.producers.len() > 0 {
            self.forget_idlest_producer();
        }
        let by_clock = Token(self.now().0 * TOKENS_PER_MS);
        self.totals.last_token = self.totals.last_token.max(by_clock) + TOKENS_SKIPPED;
        self.totals.founded = true;
        self.totals.disk_low = None;
        // It is refused only if the cluster's latch is full of holds, and then that is closed anyway.
        let _ = self.pause(Pause {
            targets: vec![Target::CLUSTER],
            hold: "restored".to_owned(),
            owner: "latchq".to_owned(),
            reason: "messages that were done after the copy will run again".to_owned(),
            lasts: None,
            renew: false,
        });
        for queue in self.touched_queues.take() {
            self.schedule_queue(queue);
        }
        self.effects = Effects::default();
    }
}
