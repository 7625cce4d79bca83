//! Workers: their registration, their subscriptions and their end.

use std::collections::BTreeSet;
use std::time::Duration;

use latchq_limits as limits;
use serde::{Deserialize, Serialize};

use crate::loss::LossId;
use crate::*;

/// Chosen at random by the worker, for one lease.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkerId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SubscriptionId {
    pub worker: WorkerId,
    pub index: u16,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Worker {
    pub name: String,
    pub lease: Duration,
    /// The entry that last renewed the lease. A count would repeat itself if the id were registered again, and an
    /// expiry of the old lease would then end the new one.
    pub renewal: u64,
    pub attachment: u64,
    pub attached: bool,
    /// The last report of this attachment.
    sequence: u64,
    pub subscriptions: Vec<Subscription>,
    pub holds_suspect: bool,
    pub receives_once: bool,
    pub stats: Option<PoolStats>,
}

/// What a worker asks to consume.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subscribe {
    pub queue: String,
    pub consumer: String,
    pub latches: BTreeSet<String>,
}

impl Subscribe {
    /// The one gating rule: a message is granted only while all of these are open.
    pub(crate) fn gates(&self, worker: &str) -> Vec<Target> {
        let own = [
            Target::CLUSTER,
            Target::queue(&self.queue),
            Target::consumer(&self.consumer),
            Target::worker(worker),
        ];
        own.into_iter()
            .chain(self.latches.iter().map(|latch| Target::named(latch)))
            .collect()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub declared: Subscribe,
    pub queue: QueueId,
    pub closed_gates: u32,
    pub slots: u32,
    pub window: u32,
    /// The number of its last recall.
    pub epoch: u64,
    pub live: u32,
    pub live_bytes: u64,
    /// Whether it is in `Indexes::hungry`.
    #[serde(skip)]
    pub hungry: bool,
}

impl Machine {
    pub(crate) fn subscription(&self, id: SubscriptionId) -> &Subscription {
        &self.workers[&id.worker].subscriptions[usize::from(id.index)]
    }

    pub(crate) fn subscription_mut(&mut self, id: SubscriptionId) -> &mut Subscription {
        &mut self.workers[&id.worker].subscriptions[usize::from(id.index)]
    }

    fn subscription_ids(&self, worker: WorkerId) -> impl Iterator<Item = SubscriptionId> + use<> {
        (0..self.workers[&worker].subscriptions.len() as u16).map(move |index| SubscriptionId { worker, index })
    }

    pub(crate) fn gated_by(&self, target: &Target) -> impl Iterator<Item = SubscriptionId> {
        self.index.gated.get(target).into_iter().flatten().copied()
    }

    pub(crate) fn attach(&mut self, attach: Attach) -> Result<(), Refusal> {
        if self.workers.get(&attach.worker).is_none() {
            self.register(&attach)?;
        }
        let worker = &mut self.workers[&attach.worker];
        if attach.attachment < worker.attachment {
            return Err(Refusal::StaleAttachment);
        }
        worker.renewal = self.totals.witness.entries;
        if attach.attachment > worker.attachment {
            (worker.attachment, worker.attached, worker.sequence) = (attach.attachment, true, 0);
            for subscription in &mut worker.subscriptions {
                (subscription.slots, subscription.window) = (0, 0);
            }
            self.refresh_worker(attach.worker);
            self.effects.woken.insert(attach.worker);
        }
        Ok(())
    }

    fn register(&mut self, attach: &Attach) -> Result<(), Refusal> {
        if !attach.register {
            return Err(Refusal::WorkerGone);
        }
        Refusal::check_room("workers", self.workers.len() + 1, limits::MAX_WORKERS)?;
        self.check_queue_room(attach.subscriptions.iter().map(|declared| declared.queue.as_str()))?;
        self.check_latch_room(
            attach
                .subscriptions
                .iter()
                .flat_map(|declared| &declared.latches)
                .map(String::as_str),
        )?;

        let mut worker = Worker {
            name: attach.name.clone(),
            lease: attach.lease,
            ..Worker::default()
        };
        for (declared, index) in attach.subscriptions.iter().zip(0..) {
            let id = SubscriptionId {
                worker: attach.worker,
                index,
            };
            worker
                .subscriptions
                .push(self.open_subscription(id, declared, &attach.name));
        }
        self.workers.insert(attach.worker, worker);
        Ok(())
    }

    /// Makes the queue and the named latches if need be, and puts the subscription behind its gates.
    fn open_subscription(&mut self, id: SubscriptionId, declared: &Subscribe, worker: &str) -> Subscription {
        let (queue, _) = self.ensure_queue(&declared.queue);
        for latch in &declared.latches {
            self.declare_latch(&Target::named(latch), &format!("worker {worker}"));
        }
        let mut closed_gates = 0;
        for gate in declared.gates(worker) {
            closed_gates += u32::from(self.is_closed(&gate));
            self.index.gated.entry(gate.clone()).or_default().insert(id);
            self.review_latch(&gate);
        }
        Subscription {
            declared: declared.clone(),
            queue,
            closed_gates,
            ..Subscription::default()
        }
    }

    pub(crate) fn detach(&mut self, id: WorkerId, attachment: u64) {
        if self
            .workers
            .get(&id)
            .is_some_and(|worker| worker.attachment == attachment)
        {
            self.workers[&id].attached = false;
            self.refresh_worker(id);
            self.effects.woken.insert(id);
        }
    }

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
        worker.renewal = self.totals.witness.entries;
        worker.stats = report.stats.or(worker.stats.take());

        let count = worker.subscriptions.len();
        let known = |index: u16| (usize::from(index) < count).then_some(SubscriptionId { worker: id, index });
        self.settle_all(id, report.settlements);
        for recall in report.recalls {
            known(recall.subscription)
                .into_iter()
                .for_each(|subscription| self.recall(subscription, recall));
        }
        for credit in report.credits {
            let Some(id) = known(credit.subscription) else { continue };
            let subscription = self.subscription_mut(id);
            (subscription.slots, subscription.window) = (credit.slots.min(credit.window), credit.window);
            self.refresh(id);
        }
        Ok(())
    }

    pub(crate) fn leave(&mut self, id: WorkerId, settlements: Vec<Settlement>) -> Reply {
        if self.workers.get(&id).is_none() {
            self.clear_loss(LossId::Worker(id));
            return Reply::AlreadyGone;
        }
        self.settle_all(id, settlements);
        for (queue, span) in self.remove_worker(id) {
            self.requeue(queue, span);
        }
        Reply::Done
    }

    /// A later renewal voids the expiry.
    pub(crate) fn expire(&mut self, id: WorkerId, renewal: u64) {
        if self.workers.get(&id).is_none_or(|worker| worker.renewal != renewal) {
            return;
        }
        for subscription in self.subscription_ids(id) {
            self.record_loss(LossId::Worker(id), subscription, self.subscription(subscription).live);
        }
        for (queue, span) in self.remove_worker(id) {
            self.lose(queue, span);
        }
    }

    /// Returns the messages that the worker held, which the caller must put somewhere.
    fn remove_worker(&mut self, id: WorkerId) -> Vec<(QueueId, crate::backlog::Span)> {
        let held = self.end_deliveries(id, 0..u64::MAX, None);
        let ids = self.subscription_ids(id);
        let worker = self.workers.remove(&id).expect("the caller found it");
        for (id, subscription) in ids.zip(worker.subscriptions) {
            self.index.hungry.remove(&(subscription.queue, id));
            for gate in subscription.declared.gates(&worker.name) {
                let gated = self.index.gated.get_mut(&gate).expect("registered with the worker");
                gated.remove(&id);
                if gated.is_empty() {
                    self.index.gated.remove(&gate);
                    self.review_latch(&gate);
                }
            }
        }
        self.effects.woken.insert(id);
        held
    }

    /// Tells the subscriptions behind a latch that it has closed or opened.
    pub(crate) fn swing_gates(&mut self, target: &Target, closed: bool) {
        for id in self.gated_by(target).collect::<Vec<_>>() {
            let subscription = self.subscription_mut(id);
            subscription.closed_gates = if closed {
                subscription.closed_gates + 1
            } else {
                subscription.closed_gates - 1
            };
        }
        self.refresh_gated(target);
    }

    pub(crate) fn refresh_gated(&mut self, target: &Target) {
        for id in self.gated_by(target).collect::<Vec<_>>() {
            self.refresh(id);
            self.effects.woken.insert(id.worker);
        }
    }

    pub(crate) fn refresh_worker(&mut self, worker: WorkerId) {
        self.subscription_ids(worker).for_each(|id| self.refresh(id));
    }

    pub(crate) fn index_workers(&mut self) {
        for id in self.workers.iter().map(|(id, _)| *id).collect::<Vec<_>>() {
            for subscription in self.subscription_ids(id) {
                for gate in self.subscription(subscription).declared.gates(&self.workers[&id].name) {
                    self.index.gated.entry(gate).or_default().insert(subscription);
                }
            }
            self.refresh_worker(id);
        }
        self.touched_queues.clear();
    }
}
