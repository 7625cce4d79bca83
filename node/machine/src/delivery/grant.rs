//! Handing ready messages to subscriptions, in turn.

use std::ops::Bound::{Excluded, Included};

use latchq_faults::Bug;

use super::Delivery;
use crate::ids::SubscriptionId;
use crate::queue::{Place, Span};
use crate::{Machine, MessageState, QueueId, Rules};

impl Machine {
    /// The queue's subscriptions that have credit, starting after the one that was granted last.
    fn in_turn(&self, queue: QueueId) -> impl Iterator<Item = SubscriptionId> {
        let turn = (queue, self.queues[&queue].turn);
        let with_credit = &self.index.with_credit;
        let after_turn = with_credit.range((Excluded(turn), Included((queue, SubscriptionId::MAX))));
        let up_to_turn = with_credit.range((queue, SubscriptionId::MIN)..=turn);
        after_turn.chain(up_to_turn).map(|(_, id)| *id)
    }

    /// How many messages the queue's limits let out now.
    pub(crate) fn allowance(&self, id: QueueId) -> u64 {
        let queue = &self.queues[&id];
        let mut allowance = u64::MAX;
        if let Some(max) = queue.settings.max_in_flight {
            allowance = u64::from(max.get()).saturating_sub(queue.in_flight);
        }
        if let Some(rate) = queue.settings.rate {
            allowance = allowance.min(queue.pace.allowance(rate, &self.paced_time()));
        }
        allowance
    }

    pub(crate) fn grant(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get(&id) else { return };
        if queue.ready() == 0 || queue.purges > 0 {
            return;
        }
        let rate = queue.settings.rate;
        let allowance = self.allowance(id);
        let mut granted = self.grant_suspects(id, allowance);
        while let more @ 1.. = self.grant_round(id, allowance - granted) {
            granted += more;
        }
        if let Some(rate) = rate {
            let time = self.paced_time();
            self.queues[&id].pace.spend(rate, &time, granted);
        }
    }

    /// A worker holds one suspect at a time, so that a message that kills workers takes no other suspect with it.
    fn grant_suspects(&mut self, queue: QueueId, allowance: u64) -> u64 {
        let most = self.queues[&queue].count(MessageState::Suspect).min(allowance);
        let mut granted = 0;
        while granted < most {
            let has_none = |taker: &SubscriptionId| !self.workers[&taker.worker].holds_suspect;
            let Some(taker) = self.in_turn(queue).find(has_none) else {
                break;
            };
            if self.grant_from(MessageState::Suspect, queue, taker, 1) == 0 {
                break;
            }
            self.workers[&taker.worker].holds_suspect = true;
            granted += 1;
        }
        granted
    }

    /// Offers each subscription its share of the ready messages, and returns how many they took.
    fn grant_round(&mut self, queue: QueueId, allowance: u64) -> u64 {
        let offer = self.queues[&queue].count(MessageState::Ready).min(allowance);
        if offer == 0 {
            return 0;
        }
        // A serial handler has no work beside a suspect, and keeps queue order by taking the suspects first.
        let has_suspects = self.queues[&queue].count(MessageState::Suspect) > 0;
        let takers: Vec<_> = self
            .in_turn(queue)
            .filter(|taker| !has_suspects || self.subscription(*taker).slots > 1)
            .take(offer as usize)
            .collect();
        let share = offer.div_ceil(takers.len().max(1) as u64);
        let mut granted = 0;
        for taker in takers {
            // Shared evenly among many quick workers, each message would cost a response and a report of its own.
            let subscription = self.subscription(taker);
            let prefetch = subscription.window.saturating_sub(subscription.slots);
            let lump = u64::from(prefetch / self.limits().lumps_in_prefetch);
            let most = share.max(lump).min(allowance - granted);
            granted += self.grant_from(MessageState::Ready, queue, taker, most);
            if self.queues[&queue].count(MessageState::Ready) == 0 {
                break;
            }
        }
        granted
    }

    /// Grants up to `most` of the first messages in a state, and returns how many.
    fn grant_from(&mut self, state: MessageState, queue: QueueId, taker: SubscriptionId, most: u64) -> u64 {
        let mut granted = 0;
        while granted < most
            && let Some((place, first)) = self.first_from(Place::start(queue, state))
        {
            // An expired run waits for the queue's timer, which is due.
            if first.run.expires().is_some_and(|at| at <= self.now()) {
                break;
            }
            let typical_bytes = self.typical_bytes(queue, first.last);
            let room = self.room(taker, typical_bytes).min(most - granted);
            if room == 0 {
                break;
            }
            let span = self.take(place, room);
            granted += span.count();
            self.hand_over(queue, taker, span, typical_bytes);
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

    /// Gives the messages their tokens, and puts them in the worker's hands.
    fn hand_over(&mut self, queue: QueueId, taker: SubscriptionId, span: Span, typical_bytes: u32) {
        let subscription = self.subscription_mut(taker);
        assert!(
            subscription.closed_gates == 0 || Bug::GrantPastLatch.is_planted(),
            "nothing is granted behind a closed latch"
        );
        assert_eq!(
            subscription.queue, queue,
            "a subscription gets only its own queue's messages"
        );
        subscription.live += u32::from(span.run.count);
        subscription.live_bytes += span.count() * u64::from(typical_bytes);

        if cfg!(feature = "made-up-rules") && self.rules() >= Rules::MADE_UP {
            self.totals.last_token += 1;
        }
        self.totals.last_token += span.count();
        let delivery = Delivery {
            queue,
            subscription: taker.index,
            span,
            typical_bytes,
            granted: self.now(),
        };
        self.deliveries.insert((taker.worker, self.totals.last_token), delivery);

        let grant = [
            taker.worker.0,
            queue.0.into(),
            span.last.0,
            span.count(),
            span.run.attempts.into(),
        ];
        self.totals.digest.fold(grant.map(u64::to_le_bytes).as_flattened());
    }
}
