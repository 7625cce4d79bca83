use std::time::Duration;

use latchq_faults::Bug;

use crate::{Machine, PoolLimits, PoolOverride, PoolStats, QueueId, Refusal, Subscribe, WorkerId};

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
    /// The number of the last recall that is applied.
    pub epoch: u64,
}

/// Live deliveries with consecutive tokens and ids.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub subscription: u16,
    pub queue: QueueId,
    pub first_token: u64,
    pub ids: std::ops::Range<u64>,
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
    pub stats: Option<PoolStats>,
}

impl WorkerView {
    /// What an operator has set for a consumer, or with none for the pool.
    pub fn override_of(&self, consumer: Option<&str>) -> Option<&(Option<String>, PoolOverride)> {
        self.overrides.iter().find(|(of, _)| of.as_deref() == consumer)
    }

    /// The limits in force for a subscription, or with none for the pool. `None` until the worker has reported.
    pub fn limits(&self, subscription: Option<usize>) -> Option<PoolLimits> {
        let in_force = |consumer, own| self.override_of(consumer).map_or(own, |(_, set)| set.over(own));
        let stats = self.stats.as_ref()?;
        let pool = in_force(None, stats.pool.configured);
        let Some(index) = subscription else { return Some(pool) };
        let own = stats.handlers.get(index)?.configured;
        let max = own.own_max().unwrap_or(pool.max);
        Some(in_force(
            Some(&self.subscriptions.get(index)?.consumer),
            PoolLimits {
                min: own.min,
                max,
                ..pool
            },
        ))
    }
}

impl Machine {
    /// Reads grants above the token `after`, about `most_bytes` of them and at least one.
    pub fn outbox(&self, id: WorkerId, attachment: u64, after: u64, most_bytes: u64) -> Result<Outbox, Refusal> {
        let worker = self.workers.get(&id).ok_or(Refusal::WorkerGone)?;
        if worker.attachment != attachment || !worker.attached {
            return Err(Refusal::StaleAttachment);
        }
        let mut bytes_left = most_bytes;
        let held = self
            .deliveries
            .from((id, after.saturating_add(1)))
            .take_while(|((holder, _), _)| *holder == id);
        let grants = held.map_while(|((_, last_token), delivery)| {
            let (unsent, bytes_each) = (
                delivery.span.count().min(last_token - after),
                u64::from(delivery.typical_bytes.max(1)),
            );
            let count = unsent.min(bytes_left.div_ceil(bytes_each));
            bytes_left = bytes_left.saturating_sub(count * bytes_each);
            let first_id = delivery.span.last + 1 - unsent;
            (count > 0).then(|| Grant {
                subscription: delivery.subscription,
                queue: delivery.queue,
                first_token: last_token + 1 - unsent,
                ids: first_id..first_id + count,
                attempt: u32::from(delivery.span.run.attempts) + 1,
            })
        });
        let gates = (worker.subscriptions.iter()).map(|it| Gate {
            closed: it.closed_gates > 0 && !Bug::GrantPastLatch.is_planted(),
            epoch: it.epoch,
        });
        Ok(Outbox {
            grants: grants.collect(),
            gates: gates.collect(),
            overrides: self.overrides_of(&worker.name),
        })
    }

    pub fn is_live(&self, worker: WorkerId, token: u64) -> bool {
        (self.deliveries.ceiling((worker, token)))
            .is_some_and(|((holder, last), delivery)| holder == worker && last - token < delivery.span.count())
    }

    /// Each worker with its last renewal and the length of its lease.
    pub fn leases(&self) -> impl Iterator<Item = (WorkerId, u64, Duration)> {
        self.workers
            .iter()
            .map(|(id, worker)| (*id, worker.renewal, worker.lease))
    }

    /// The workers that have a pool.
    pub fn workers(&self) -> impl Iterator<Item = WorkerView> {
        self.workers.iter().filter_map(|(id, _)| self.worker(*id))
    }

    /// `None` unless it is registered and has a pool.
    pub fn worker(&self, id: WorkerId) -> Option<WorkerView> {
        self.workers
            .get(&id)
            .filter(|worker| !worker.receives_once)
            .map(|worker| WorkerView {
                id,
                name: worker.name.clone(),
                attached: worker.attached,
                subscriptions: worker
                    .subscriptions
                    .iter()
                    .map(|subscription| subscription.declared.clone())
                    .collect(),
                open: worker
                    .subscriptions
                    .iter()
                    .map(|subscription| subscription.closed_gates == 0)
                    .collect(),
                overrides: self.overrides_of(&worker.name),
                stats: worker.stats.clone(),
            })
    }

    /// Each worker's last report on its pool.
    pub fn pool_stats(&self) -> impl Iterator<Item = (WorkerId, &PoolStats)> {
        self.workers
            .iter()
            .filter_map(|(id, worker)| Some((*id, worker.stats.as_ref()?)))
    }
}
