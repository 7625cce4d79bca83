//! The limits of workers' pools: their own, and those that operators set. How a pool is used is not replicated.

use std::time::Duration;

use minicbor::{Decode, Encode};

use crate::ids::SubscriptionId;
use crate::{Counted, Machine, Refusal, Target};

#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct PoolLimits {
    #[n(0)]
    pub min: u32,
    #[n(1)]
    pub max: u32,
    #[n(2)]
    pub idle_timeout: Duration,
}

/// The limits that a worker was started with. A change that an operator makes is checked against them.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct PoolConfig {
    #[n(0)]
    pub pool: PoolLimits,
    /// One for each subscription.
    #[n(1)]
    pub handlers: Vec<PoolLimits>,
}

/// Limits set with `pool set`. They take the place of the worker's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct PoolOverride {
    #[n(0)]
    pub min: Option<u32>,
    #[n(1)]
    pub max: Option<u32>,
    #[n(2)]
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

    fn or(self, earlier: PoolOverride) -> PoolOverride {
        PoolOverride {
            min: self.min.or(earlier.min),
            max: self.max.or(earlier.max),
            idle_timeout: self.idle_timeout.or(earlier.idle_timeout),
        }
    }
}

impl Machine {
    /// Changes the override of one consumer of a worker, or with none, of its pool.
    pub(crate) fn set_pool(
        &mut self,
        worker: String,
        consumer: Option<String>,
        reset: bool,
        change: PoolOverride,
    ) -> Result<(), Refusal> {
        let target = Target::worker(&worker);
        let running = self.find_running(&target, consumer.as_deref());
        let own = running.and_then(|id| self.own_limits(id, consumer.is_some()));
        let key = (worker.clone(), consumer.clone());
        let stored = self.pool_overrides.get(&key).copied();
        // What is stored can be changed while its worker is away.
        if stored.is_none() {
            self.check_known(&target)?;
            if let Some(consumer) = consumer
                && running.is_none()
            {
                return Err(Refusal::NoSuchConsumer { worker, consumer });
            }
        }

        let new = match stored {
            Some(earlier) if !reset => change.or(earlier),
            _ => change,
        };
        if new == PoolOverride::default() {
            self.pool_overrides.remove(&key);
        } else {
            self.check_bounds(new, own)?;
            let overrides = self.pool_overrides.len() + usize::from(stored.is_none());
            Refusal::check_room(Counted::PoolOverrides, overrides, self.limits().pool_overrides)?;
            self.pool_overrides.insert(key, new);
        }
        self.refresh_gated(&target);
        Ok(())
    }

    /// A subscription of the worker, to this consumer if one is named.
    fn find_running(&self, worker: &Target, consumer: Option<&str>) -> Option<SubscriptionId> {
        let is_wanted =
            |id: &SubscriptionId| consumer.is_none_or(|name| self.subscription(*id).declared.consumer == name);
        self.gated_by(worker).find(is_wanted)
    }

    /// Those of the subscription's handler, or of its worker's pool. `None` until the worker has reported them.
    fn own_limits(&self, id: SubscriptionId, of_handler: bool) -> Option<PoolLimits> {
        let config = self.workers[&id.worker].pool.as_ref()?;
        if of_handler {
            config.handlers.get(usize::from(id.index)).copied()
        } else {
            Some(config.pool)
        }
    }

    fn check_bounds(&self, set: PoolOverride, own: Option<PoolLimits>) -> Result<(), Refusal> {
        let limit = self.limits().pool_size;
        let widest = PoolLimits {
            max: limit,
            ..PoolLimits::default()
        };
        let PoolLimits { min, max, .. } = set.over(own.unwrap_or(widest));
        if !(1..=limit).contains(&max) {
            return Err(Refusal::BadPoolMax { max, limit });
        }
        if min > max {
            return Err(Refusal::BadPoolMin { min, max });
        }
        Ok(())
    }

    /// The overrides of a worker's pool (with no consumer) and of its consumers.
    pub(crate) fn overrides_of(&self, name: &str) -> Vec<(Option<String>, PoolOverride)> {
        self.pool_overrides
            .range((name.to_owned(), None)..)
            .take_while(|((worker, _), _)| worker == name)
            .map(|((_, consumer), set)| (consumer.clone(), *set))
            .collect()
    }
}
