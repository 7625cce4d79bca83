//! Notices a handler's instances timing out, only to be created again.

use std::collections::VecDeque;

use latchq_machine::PoolLimits;
use latchq_proto::v1::PoolUse;

use super::Second;

const KEPT: Second = 3600;
const MOST_RETURNS: usize = 16;

pub(crate) struct Churn {
    created: u64,
    idle_timeouts: u64,
    /// When an instance last timed out, if none has been created since.
    retired: Option<Second>,
    /// Of the last hour, oldest first.
    pub returns: VecDeque<Return>,
}

/// An instance was needed again after one had timed out.
pub(crate) struct Return {
    pub at: Second,
    pub away: Second,
    pub limits: PoolLimits,
}

impl Churn {
    pub fn new(used: &PoolUse) -> Churn {
        Churn {
            created: used.created,
            idle_timeouts: used.idle_timeouts,
            retired: None,
            returns: VecDeque::new(),
        }
    }

    pub fn observe(&mut self, now: Second, used: &PoolUse, limits: impl FnOnce() -> Option<PoolLimits>) {
        if std::mem::replace(&mut self.created, used.created) < used.created {
            let noted = self.retired.take().and_then(|at| {
                Some(Return {
                    at: now,
                    away: now - at,
                    limits: limits()?,
                })
            });
            self.returns.extend(noted);
        }
        if std::mem::replace(&mut self.idle_timeouts, used.idle_timeouts) < used.idle_timeouts {
            self.retired = Some(now);
        }
        while self.returns.len() > MOST_RETURNS || self.returns.front().is_some_and(|first| first.at + KEPT < now) {
            self.returns.pop_front();
        }
    }
}
