//! Handing ready messages to subscriptions, in turn.

use std::ops::Bound::{Excluded, Included};

use latchq_faults::Bug;
use latchq_limits as limits;
use serde::{Deserialize, Serialize};

use crate::backlog::{Place, Span};
use crate::worker::{Subscription, SubscriptionId};
use crate::{Line, Machine, QueueId, Time, WorkerId};

/// A worker is offered at least this part of its prefetch at a time, which is about 10 ms of its work.
const LUMPS_IN_PREFETCH: u32 = 8;

/// Messages in a worker's hands. Their tokens are consecutive, like their ids.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Delivery {
    pub queue: QueueId,
    pub subscription: u16,
    pub span: Span,
    pub typical_bytes: u32,
    pub granted: Time,
}

impl Machine {
    /// How many more deliveries a subscription takes now, if each is of the given size.
    fn room(&self, id: SubscriptionId, bytes_each: u32) -> u64 {
        let worker = &self.workers[&id.worker];
        let subscription = &worker.subscriptions[usize::from(id.index)];
        if !worker.attached || (subscription.closed_gates > 0 && !Bug::GrantPastLatch.is_planted()) {
            return 0;
        }
        let free_slots = u64::from(subscription.slots.saturating_sub(subscription.live));
        if worker.receives_once {
            let fitting =
                limits::MAX_RECEIVE_BYTES.saturating_sub(subscription.live_bytes) / u64::from(bytes_each.max(1));
            return free_slots.min(fitting.max((subscription.live == 0).into()));
        }
        if self.queues[&subscription.queue].settings.is_limited() {
            return free_slots;
        }
        let by_bytes = limits::MAX_PREFETCH_BYTES
            .saturating_sub(subscription.live_bytes)
            .div_ceil(bytes_each.max(1).into());
        free_slots.max(by_bytes.min(subscription.window.saturating_sub(subscription.live).into()))
    }

    pub(crate) fn has_room(&self, id: SubscriptionId) -> bool {
        self.room(id, 0) > 0
    }

    /// Call after any change to what [`Self::room`] reads.
    pub(crate) fn refresh(&mut self, id: SubscriptionId) {
        let (subscription, hungry) = (self.subscription(id), self.has_room(id));
        let key = (subscription.queue, id);
        if hungry != subscription.hungry {
            self.subscription_mut(id).hungry = hungry;
            if hungry {
                self.index.hungry.insert(key)
            } else {
                self.index.hungry.remove(&key)
            };
        }
        if hungry {
            self.touched_queues.insert(key.0);
        }
    }

    /// The queue's hungry subscriptions, starting after the one that was granted last.
    fn in_turn(&self, queue: QueueId) -> impl Iterator<Item = SubscriptionId> {
        let first = (queue, SubscriptionId::default());
        let turn = (queue, self.queues[&queue].turn);
        let last = (
            queue,
            SubscriptionId {
                worker: WorkerId(u64::MAX),
                index: u16::MAX,
            },
        );
        let hungry = &self.index.hungry;
        hungry
            .range((Excluded(turn), Included(last)))
            .chain(hungry.range(first..=turn))
            .map(|(_, id)| *id)
    }

    /// How many messages the queue's limits let out now.
    pub(crate) fn allowance(&self, id: QueueId) -> u64 {
        let queue = &self.queues[&id];
        let by_count = queue
            .settings
            .max_in_flight
            .map(|max| u64::from(max.get()).saturating_sub(queue.in_flight));
        let by_rate = queue.settings.rate.map(|rate| queue.pace.allowance(rate, self.now()));
        by_count.into_iter().chain(by_rate).min().unwrap_or(u64::MAX)
    }

    pub(crate) fn grant(&mut self, id: QueueId) {
        let Some(queue) = self
            .queues
            .get(&id)
            .filter(|queue| queue.ready() > 0 && queue.purges == 0)
        else {
            return;
        };
        let suspects = queue.count(Line::Suspect);
        let allowance = self.allowance(id);
        let mut left = allowance;

        // A worker holds one suspect at a time, so that a message that kills workers takes no other suspect with it.
        for _ in 0..suspects.min(left) {
            let Some(taker) = self
                .in_turn(id)
                .find(|taker| !self.workers[&taker.worker].holds_suspect)
            else {
                break;
            };
            if self.grant_from(Line::Suspect, id, taker, 1) == 0 {
                break;
            }
            self.workers[&taker.worker].holds_suspect = true;
            left -= 1;
        }

        loop {
            let offer = self.queues[&id].count(Line::Ready).min(left);
            if offer == 0 {
                break;
            }
            // A serial handler has no work beside a suspect, and keeps queue order by taking the suspects first.
            let has_suspects = self.queues[&id].count(Line::Suspect) > 0;
            let takers = self
                .in_turn(id)
                .filter(|taker| !has_suspects || self.subscription(*taker).slots > 1);
            let takers: Vec<_> = takers.take(offer as usize).collect();
            let share = offer.div_ceil(takers.len().max(1) as u64);
            let before = left;
            for taker in takers {
                // Shared evenly among many quick workers, each message would cost a response and a report of its own.
                let Subscription { slots, window, .. } = self.subscription(taker);
                let lump = u64::from(window.saturating_sub(*slots) / LUMPS_IN_PREFETCH);
                left -= self.grant_from(Line::Ready, id, taker, share.max(lump).min(left));
                if self.queues[&id].count(Line::Ready) == 0 {
                    break;
                }
            }
            if left == before {
                break;
            }
        }

        let now = self.now();
        if let Some(rate) = self.queues[&id].settings.rate {
            self.queues[&id].pace.spend(rate, now, allowance - left);
        }
    }

    /// Grants up to `most` messages from the front of a line, and returns how many.
    fn grant_from(&mut self, line: Line, queue: QueueId, taker: SubscriptionId, most: u64) -> u64 {
        let mut granted = 0;
        while granted < most {
            // An expired run waits for the queue's timer, which is due.
            let first = self.first_from(Place::start(queue, line));
            let Some((place, span)) = first.filter(|(_, span)| span.run.expires().is_none_or(|at| at > self.now()))
            else {
                break;
            };
            let typical_bytes = self.typical_bytes(queue, span.last);
            let room = self.room(taker, typical_bytes).min(most - granted);
            if room == 0 {
                break;
            }
            let span = self.take(place, room);
            granted += span.count();
            self.totals.last_token += span.count();
            let delivery = Delivery {
                queue,
                subscription: taker.index,
                span,
                typical_bytes,
                granted: self.now(),
            };
            self.deliveries.insert((taker.worker, self.totals.last_token), delivery);
            let subscription = self.subscription_mut(taker);
            subscription.live += u32::from(span.run.count);
            subscription.live_bytes += span.count() * u64::from(typical_bytes);
            self.digest([
                taker.worker.0,
                queue.0.into(),
                span.last,
                span.count(),
                span.run.attempts.into(),
            ]);
        }
        if granted > 0 {
            let queue = &mut self.queues[&queue];
            queue.in_flight += granted;
            queue.turn = taker;
            self.end_receiving(taker);
            self.refresh(taker);
            self.effects.woken.insert(taker.worker);
        }
        granted
    }

    fn digest(&mut self, grant: [u64; 5]) {
        let digest = &mut self.totals.witness.digest;
        *digest = xxhash_rust::xxh3::xxh3_64_with_seed(grant.map(u64::to_le_bytes).as_flattened(), *digest);
    }
}
