//! The messages that are in workers' hands.

use std::ops::Range;

use minicbor::{Decode, Encode};

use crate::ids::SubscriptionId;
use crate::queue::{BusyKey, Span};
use crate::{Machine, QueueId, Time, Token, WorkerId};

/// Messages in a worker's hands. Their tokens are consecutive, like their ids.
#[derive(Clone, Copy, Encode, Decode)]
pub(crate) struct Delivery {
    #[n(0)]
    pub queue: QueueId,
    #[n(1)]
    pub subscription: u16,
    #[n(2)]
    pub span: Span,
    #[n(3)]
    pub typical_bytes: u32,
    #[n(4)]
    pub granted: Time,
}

/// A [`Delivery`] with its tokens.
pub(crate) struct Held {
    pub tokens: Range<Token>,
    pub delivery: Delivery,
}

impl Held {
    fn new(last_token: Token, delivery: Delivery) -> Held {
        let end = last_token + 1;
        Held {
            tokens: end - delivery.span.count()..end,
            delivery,
        }
    }

    /// The messages that have these of its tokens.
    pub fn span_of(&self, tokens: &Range<Token>) -> Span {
        let skip = tokens.start - self.tokens.start;
        self.delivery.span.part(skip, tokens.end - tokens.start)
    }
}

/// Messages that have left a worker's hands, and are nowhere until the caller puts them somewhere.
pub(super) struct Ended {
    pub queue: QueueId,
    pub span: Span,
}

impl Machine {
    /// What a worker holds with `token` or a later one, in order.
    pub(crate) fn held_from(&self, worker: WorkerId, token: Token) -> impl Iterator<Item = Held> {
        self.deliveries
            .from((worker, token))
            .take_while(move |((holder, _), _)| *holder == worker)
            .map(|((_, last), delivery)| Held::new(last, *delivery))
    }

    /// The first of [`Self::held_from`], found faster.
    fn first_held_from(&self, worker: WorkerId, token: Token) -> Option<Held> {
        let ((holder, last), delivery) = self.deliveries.ceiling((worker, token))?;
        (holder == worker).then(|| Held::new(last, *delivery))
    }

    pub(super) fn live_delivery(&self, worker: WorkerId, token: Token) -> Option<Delivery> {
        let held = self.first_held_from(worker, token)?;
        held.tokens.contains(&token).then_some(held.delivery)
    }

    pub fn is_live(&self, worker: WorkerId, token: Token) -> bool {
        self.live_delivery(worker, token).is_some()
    }

    /// Takes the given tokens out of a worker's hands, from one subscription or from all.
    pub(super) fn end_deliveries(&mut self, worker: WorkerId, tokens: Range<Token>, only: Option<u16>) -> Vec<Ended> {
        let mut ended = Vec::new();
        // Neighbours are mostly of one subscription, which is then refreshed once.
        let mut to_refresh = None;
        let mut next = tokens.start;
        while next < tokens.end
            && let Some(held) = self.first_held_from(worker, next)
            && held.tokens.start < tokens.end
        {
            let ending = next.max(held.tokens.start)..tokens.end.min(held.tokens.end);
            next = held.tokens.end;
            let subscription = SubscriptionId::new(worker, held.delivery.subscription);
            if only.is_some_and(|only| only != subscription.index) {
                continue;
            }
            ended.push(self.end_part(subscription, &held, ending));
            if let Some(previous) = to_refresh.replace(subscription)
                && previous != subscription
            {
                self.refresh(previous);
            }
        }
        if let Some(subscription) = to_refresh {
            self.refresh(subscription);
        }
        let held_suspect = ended.iter().any(|ended| ended.span.run.losses > 0);
        if held_suspect {
            self.workers[&worker].holds_suspect = false;
            self.refresh_worker(worker);
        }
        ended
    }

    /// Cuts some tokens out of one delivery. Those before and after them stay live.
    fn end_part(&mut self, id: SubscriptionId, held: &Held, ending: Range<Token>) -> Ended {
        let delivery = held.delivery;
        self.deliveries.remove(&(id.worker, held.tokens.end - 1));
        for staying in [held.tokens.start..ending.start, ending.end..held.tokens.end] {
            if !staying.is_empty() {
                let span = held.span_of(&staying);
                self.deliveries
                    .insert((id.worker, staying.end - 1), Delivery { span, ..delivery });
            }
        }

        let span = held.span_of(&ending);
        let subscription = self.subscription_mut(id);
        subscription.live -= u32::from(span.run.count);
        subscription.live_bytes -= span.count() * u64::from(delivery.typical_bytes);
        self.queues[&delivery.queue].in_flight -= span.count();
        self.touched_queues.insert(delivery.queue);
        Ended {
            queue: delivery.queue,
            span,
        }
    }

    pub(crate) fn index_deliveries(&mut self) {
        for (_, delivery) in self.deliveries.iter() {
            if let Some(key) = delivery.span.run.key {
                self.index.busy_keys.insert(BusyKey::new(delivery.queue, key), ());
            }
        }
    }
}
