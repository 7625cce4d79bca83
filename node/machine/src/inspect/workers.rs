use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use latchq_faults::Bug;

use crate::{
    Epoch, Machine, MessageId, PoolConfig, PoolLimits, PoolOverride, QueueId, Refusal, Subscribe, Token, WorkerId,
};

/// What a worker's sender reads: the state of its gates, and its live deliveries above a cursor.
#[derive(Clone, Debug, PartialEq)]
pub struct Outbox {
    /// One for each subscription.
    pub gates: Vec<Gate>,
    pub overrides: Vec<(Option<String>, PoolOverride)>,
    pub grants: Vec<Grant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gate {
    pub closed: bool,
    /// That of the last recall that is applied.
    pub epoch: Epoch,
}

/// Live deliveries with consecutive tokens and ids.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub subscription: u16,
    pub queue: QueueId,
    pub first_token: Token,
    pub ids: std::ops::Range<MessageId>,
    /// From 1.
    pub attempt: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WorkerView {
    pub id: WorkerId,
    pub name: String,
    pub attached: bool,
    pub subscriptions: Vec<Subscribe>,
    /// Whether each subscription's latches are all open.
    pub open: Vec<bool>,
    pub overrides: Vec<(Option<String>, PoolOverride)>,
    /// `None` until it has reported it.
    pub pool: Option<PoolConfig>,
}

/// A worker's hold on its deliveries, which the leader ends if it is not renewed.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub worker: WorkerId,
    /// The entry that last renewed it.
    pub renewal: u64,
    pub length: Duration,
}

impl WorkerView {
    /// What an operator has set for a consumer, or with none for the pool.
    pub fn override_of(&self, consumer: Option<&str>) -> Option<&(Option<String>, PoolOverride)> {
        self.overrides.iter().find(|(of, _)| of.as_deref() == consumer)
    }

    /// The max that a subscription's handler was started with. One that was given none takes its pool's.
    pub fn own_max(&self, subscription: usize) -> Option<u32> {
        let max = self.pool.as_ref()?.handlers.get(subscription)?.max;
        // That is how a worker says that it has none.
        (max != latchq_limits::MAX_POOL_SIZE).then_some(max)
    }

    /// The limits in force for a subscription, or with none for the pool. `None` until the worker has reported.
    pub fn limits(&self, subscription: Option<usize>) -> Option<PoolLimits> {
        let in_force = |consumer, own| self.override_of(consumer).map_or(own, |(_, set)| set.over(own));
        let config = self.pool.as_ref()?;
        let pool = in_force(None, config.pool);
        let Some(index) = subscription else { return Some(pool) };
        let own = PoolLimits {
            min: config.handlers.get(index)?.min,
            max: self.own_max(index).unwrap_or(pool.max),
            idle_timeout: pool.idle_timeout,
        };
        Some(in_force(Some(&self.subscriptions.get(index)?.consumer), own))
    }
}

impl Machine {
    /// Reads grants above the token `after`, about `most_bytes` of them and at least one.
    pub fn outbox(&self, id: WorkerId, attachment: u64, after: Token, most_bytes: u64) -> Result<Outbox, Refusal> {
        let worker = self.workers.get(&id).ok_or(Refusal::WorkerGone)?;
        if worker.attachment != attachment || !worker.attached {
            return Err(Refusal::StaleAttachment);
        }
        let gates = worker.subscriptions.iter().map(|subscription| Gate {
            closed: subscription.closed_gates > 0 && !Bug::GrantPastLatch.is_planted(),
            epoch: subscription.epoch,
        });
        Ok(Outbox {
            gates: gates.collect(),
            overrides: self.overrides_of(&worker.name),
            grants: self.grants_from(id, after.saturating_add(1), most_bytes),
        })
    }

    fn grants_from(&self, worker: WorkerId, first_unsent: Token, most_bytes: u64) -> Vec<Grant> {
        let mut grants = Vec::new();
        let mut bytes_left = most_bytes;
        for held in self.held_from(worker, first_unsent) {
            if bytes_left == 0 {
                break;
            }
            let bytes_each = u64::from(held.delivery.typical_bytes.max(1));
            let first_token = held.tokens.start.max(first_unsent);
            let count = (held.tokens.end - first_token).min(bytes_left.div_ceil(bytes_each));
            bytes_left = bytes_left.saturating_sub(count * bytes_each);
            let span = held.span_of(&(first_token..first_token + count));
            grants.push(Grant {
                subscription: held.delivery.subscription,
                queue: held.delivery.queue,
                first_token,
                ids: span.ids(),
                attempt: u32::from(span.run.attempts) + 1,
            });
        }
        grants
    }

    /// One for each worker.
    pub fn leases(&self) -> impl Iterator<Item = Lease> {
        self.workers.iter().map(|(id, worker)| Lease {
            worker: *id,
            renewal: worker.renewal,
            length: worker.lease,
        })
    }

    pub fn is_registered(&self, worker: WorkerId) -> bool {
        self.workers.get(&worker).is_some()
    }

    pub fn worker_ids_after(&self, after: Option<WorkerId>) -> impl Iterator<Item = WorkerId> {
        let start = after.map_or(Unbounded, Excluded);
        self.workers.range((start, Unbounded)).map(|(id, _)| *id)
    }

    /// The workers that have a pool.
    pub fn workers(&self) -> impl Iterator<Item = WorkerView> {
        self.worker_ids_after(None).filter_map(|id| self.worker(id))
    }

    /// `None` unless it is registered and has a pool.
    pub fn worker(&self, id: WorkerId) -> Option<WorkerView> {
        let worker = self.workers.get(&id).filter(|worker| !worker.receives_once)?;
        let subscriptions = || worker.subscriptions.iter();
        Some(WorkerView {
            id,
            name: worker.name.clone(),
            attached: worker.attached,
            subscriptions: subscriptions().map(|each| each.declared.clone()).collect(),
            open: subscriptions().map(|each| each.closed_gates == 0).collect(),
            overrides: self.overrides_of(&worker.name),
            pool: worker.pool.clone(),
        })
    }
}
