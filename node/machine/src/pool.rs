//! What the cluster knows of workers' pools: the limits that operators set, and the use that workers report.

use std::time::Duration;

use latchq_limits as limits;
use serde::{Deserialize, Serialize};

use crate::{Machine, Refusal, Target};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolLimits {
    pub min: u32,
    pub max: u32,
    pub idle_timeout: Duration,
}

impl PoolLimits {
    /// Of a handler. One that was given no max reports the highest there is, and takes its pool's.
    pub fn own_max(self) -> Option<u32> {
        (self.max != limits::MAX_POOL_SIZE).then_some(self.max)
    }
}

/// Limits set with `pool set`. They take the place of the worker's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolOverride {
    pub min: Option<u32>,
    pub max: Option<u32>,
    pub idle_timeout: Option<Duration>,
}

impl PoolOverride {
    pub fn over(self, own: PoolLimits) -> PoolLimits {
        PoolLimits {
            min: self.min.unwrap_or(own.min),
            max: self.max.unwrap_or(own.max),
            idle_timeout: self.idle_timeout.unwrap_or(own.idle_timeout),
        }
    }
}

/// A worker's last report on its pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolStats {
    pub pool: PoolUse,
    /// One for each subscription.
    pub handlers: Vec<PoolUse>,
    pub cpu: Option<Cpu>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cpu {
    pub used_millicores: u32,
    pub available_millicores: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolUse {
    /// As the worker was started, before any override.
    pub configured: PoolLimits,
    pub size: u32,
    pub busy: u32,
    pub peak: u32,
    pub peak_busy: u32,
    pub waits: u64,
    pub wait_time: Duration,
    pub created: u64,
    pub idle_timeouts: u64,
    pub handled: u64,
    pub handler_time: Duration,
}

impl Machine {
    pub(crate) fn set_pool(
        &mut self,
        name: String,
        consumer: Option<String>,
        reset: bool,
        change: PoolOverride,
    ) -> Result<(), Refusal> {
        let key = (name, consumer);
        let stored = self.pool_overrides.get(&key).copied();
        let configured = self.configured_limits(&key.0, key.1.as_deref());
        if stored.is_none() {
            self.check_known(&Target::worker(&key.0))?;
            if let Some(consumer) = key.1.as_ref().filter(|_| configured.is_none()) {
                return Err(Refusal::BadPool(format!(
                    "worker {} runs no consumer {consumer}; see `latchq pool list`",
                    key.0
                )));
            }
        }
        let old = stored.filter(|_| !reset).unwrap_or_default();
        let new = PoolOverride {
            min: change.min.or(old.min),
            max: change.max.or(old.max),
            idle_timeout: change.idle_timeout.or(old.idle_timeout),
        };
        if new == PoolOverride::default() {
            self.pool_overrides.remove(&key);
        } else {
            let bounds = new.over(configured.flatten().unwrap_or(PoolLimits {
                max: limits::MAX_POOL_SIZE,
                ..PoolLimits::default()
            }));
            limits::check_pool(bounds.min, bounds.max).map_err(Refusal::BadPool)?;
            Refusal::check_room(
                "pool settings",
                self.pool_overrides.len() + usize::from(stored.is_none()),
                limits::MAX_POOL_OVERRIDES,
            )?;
            self.pool_overrides.insert(key.clone(), new);
        }
        self.refresh_gated(&Target::worker(&key.0));
        Ok(())
    }

    /// `None` if no such pool or consumer is running, and `Some(None)` if it has not reported yet.
    fn configured_limits(&self, name: &str, consumer: Option<&str>) -> Option<Option<PoolLimits>> {
        let id = (self.gated_by(&Target::worker(name)))
            .find(|id| consumer.is_none_or(|consumer| self.subscription(*id).declared.consumer == consumer))?;
        let stats = self.workers[&id.worker].stats.as_ref();
        let used = stats.and_then(|stats| {
            if consumer.is_some() {
                stats.handlers.get(usize::from(id.index))
            } else {
                Some(&stats.pool)
            }
        });
        Some(used.map(|used| used.configured))
    }

    /// The overrides of a worker's pool (with no consumer) and of its consumers.
    pub(crate) fn overrides_of(&self, name: &str) -> Vec<(Option<String>, PoolOverride)> {
        let overrides = self
            .pool_overrides
            .range((name.to_owned(), None)..)
            .take_while(|((worker, _), _)| worker == name);
        overrides.map(|((_, consumer), set)| (consumer.clone(), *set)).collect()
    }
}
