//! Things that happen when cluster time reaches them.

use serde::{Deserialize, Serialize};

use crate::loss::LossId;
use crate::{JobId, Machine, QueueId, Target, Time};

/// How many records one timer handles in one entry. Then it goes behind the others that are due.
pub(crate) const STEP_RECORDS: usize = 1024;
/// How many records all timers handle in one entry, give or take a step.
const ENTRY_RECORDS: usize = 2 * STEP_RECORDS;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Timer {
    Latch(Target),
    Loss(LossId),
    Queue(QueueId),
    Job(JobId),
    Producers,
}

impl Machine {
    /// When the leader should next log an entry, even an empty one.
    pub fn next_due(&self) -> Option<Time> {
        self.index.due.first().map(|(at, _)| *at)
    }

    pub(crate) fn set_timer(&mut self, timer: Timer, at: Option<Time>) {
        let before = self.timers.get(&timer).copied();
        if before == at {
            return;
        }
        if let Some(before) = before {
            self.timers.remove(&timer);
            self.index.due.remove(&(before, timer.clone()));
        }
        if let Some(at) = at {
            self.timers.insert(timer.clone(), at);
            self.index.due.insert((at, timer));
        }
    }

    pub(crate) fn run_timers(&mut self) {
        let now = self.now();
        let due = self
            .index
            .due
            .iter()
            .take_while(|(at, _)| *at <= now)
            .take(STEP_RECORDS);
        let mut handled = 0;
        for timer in due.map(|(_, timer)| timer.clone()).collect::<Vec<_>>() {
            if handled >= ENTRY_RECORDS {
                break;
            }
            self.set_timer(timer.clone(), None);
            handled += match timer {
                Timer::Latch(target) => self.expire_holds(&target),
                Timer::Loss(loss) => self.clear_loss(loss),
                Timer::Queue(queue) => self.step_queue(queue),
                Timer::Job(job) => self.step_job(job),
                Timer::Producers => self.forget_idle_producers(),
            };
        }
    }

    pub(crate) fn index_timers(&mut self) {
        self.index.due = self.timers.iter().map(|(timer, at)| (*at, timer.clone())).collect();
    }
}
