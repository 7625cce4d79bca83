//! What a worker says on its stream.

use minicbor::{Decode, Encode};

use super::held::Ended;
use crate::ids::SubscriptionId;
use crate::{Epoch, Machine, PoolConfig, Refusal, Settlement, Token, WorkerId};

/// What a worker has to say. Every report renews its lease.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[cbor(map)]
pub struct Report {
    #[n(0)]
    pub worker: WorkerId,
    #[n(1)]
    pub attachment: u64,
    /// From 1 in each attachment. Only the next is accepted.
    #[n(2)]
    pub sequence: u64,
    #[n(3)]
    pub settlements: Vec<Settlement>,
    #[n(4)]
    pub recalls: Vec<Recall>,
    #[n(5)]
    pub credits: Vec<Credit>,
    /// `None` keeps what it last said.
    #[n(6)]
    pub pool: Option<PoolConfig>,
}

/// How many live deliveries a subscription takes, in all.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct Credit {
    #[n(0)]
    pub subscription: u16,
    /// How many could run at once.
    #[n(1)]
    pub slots: u32,
    /// The slots and the prefetch.
    #[n(2)]
    pub window: u32,
}

/// Gives back a subscription's deliveries from a token on, with those still on their way to the worker.
/// The worker drops whatever was sent under an earlier epoch.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct Recall {
    #[n(0)]
    pub subscription: u16,
    #[n(1)]
    pub from_token: Token,
    #[n(2)]
    pub epoch: Epoch,
}

impl Machine {
    pub(crate) fn report(&mut self, report: Report) -> Result<(), Refusal> {
        let id = report.worker;
        let worker = self.workers.get_mut(&id).ok_or(Refusal::WorkerGone)?;
        if report.attachment != worker.attachment {
            return Err(Refusal::StaleAttachment);
        }
        if report.sequence <= worker.sequence {
            return Ok(());
        }
        if report.sequence != worker.sequence + 1 {
            return Err(Refusal::OutOfSequence {
                expected: worker.sequence + 1,
                got: report.sequence,
            });
        }
        worker.sequence = report.sequence;
        if report.pool.is_some() {
            worker.pool = report.pool;
        }
        // A worker may attach again with more subscriptions than it registered. Those do not exist here.
        let registered = worker.subscriptions.len();
        let is_registered = |index: u16| usize::from(index) < registered;

        self.renew_lease(id);
        self.settle_all(id, report.settlements);
        for recall in report.recalls {
            if is_registered(recall.subscription) {
                self.recall(SubscriptionId::new(id, recall.subscription), recall);
            }
        }
        for credit in report.credits {
            if is_registered(credit.subscription) {
                self.set_credit(SubscriptionId::new(id, credit.subscription), credit);
            }
        }
        Ok(())
    }

    fn recall(&mut self, id: SubscriptionId, recall: Recall) {
        if recall.epoch <= self.subscription(id).epoch {
            return;
        }
        self.subscription_mut(id).epoch = recall.epoch;
        self.effects.woken.insert(id.worker);
        for Ended { queue, span } in self.end_deliveries(id.worker, recall.from_token..Token::MAX, Some(id.index)) {
            self.requeue(queue, span);
        }
    }

    fn set_credit(&mut self, id: SubscriptionId, credit: Credit) {
        let subscription = self.subscription_mut(id);
        subscription.slots = credit.slots.min(credit.window);
        subscription.window = credit.window;
        self.refresh(id);
    }
}
