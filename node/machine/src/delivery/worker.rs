//! Workers: their registration, their subscriptions and their end.

use std::collections::BTreeSet;
use std::time::Duration;

use minicbor::{Decode, Encode};

use super::held::Ended;
use crate::ids::{LossId, SubscriptionId};
use crate::{Counted, Epoch, Machine, PoolConfig, QueueId, Refusal, Settlement, Target, Token, WorkerId};

/// A worker has opened a stream.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[cbor(map)]
pub struct Attach {
    #[n(0)]
    pub worker: WorkerId,
    /// Rises with each stream that the worker opens.
    #[n(1)]
    pub attachment: u64,
    /// Whether to register the worker if it is unknown. A worker that has ever been attached says no.
    #[n(2)]
    pub register: bool,
    #[n(3)]
    pub name: String,
    #[n(4)]
    pub lease: Duration,
    #[n(5)]
    pub subscriptions: Vec<Subscribe>,
}

/// What a worker asks to consume.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Subscribe {
    #[n(0)]
    pub queue: String,
    #[n(1)]
    pub consumer: String,
    #[n(2)]
    pub latches: BTreeSet<String>,
}

#[derive(Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Worker {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub lease: Duration,
    /// The entry that last renewed the lease. A count would repeat itself if the id were registered again, and an
    /// expiry of the old lease would then end the new one.
    #[n(2)]
    pub renewal: u64,
    #[n(3)]
    pub attachment: u64,
    #[n(4)]
    pub attached: bool,
    /// The last report of this attachment.
    #[n(5)]
    pub sequence: u64,
    #[n(6)]
    pub subscriptions: Vec<Subscription>,
    #[n(7)]
    pub holds_suspect: bool,
    #[n(8)]
    pub receives_once: bool,
    /// `None` until it has reported it.
    #[n(9)]
    pub pool: Option<PoolConfig>,
}

#[derive(Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Subscription {
    #[n(0)]
    pub declared: Subscribe,
    #[n(1)]
    pub queue: QueueId,
    #[n(2)]
    pub closed_gates: u32,
    #[n(3)]
    pub slots: u32,
    #[n(4)]
    pub window: u32,
    /// That of its last recall.
    #[n(5)]
    pub epoch: Epoch,
    /// The deliveries in its hands.
    #[n(6)]
    pub live: u32,
    #[n(7)]
    pub live_bytes: u64,
    /// Whether it is in `Indexes::with_credit`.
    #[cbor(skip)]
    pub has_credit: bool,
}

impl Machine {
    pub(crate) fn subscription(&self, id: SubscriptionId) -> &Subscription {
        &self.workers[&id.worker].subscriptions[usize::from(id.index)]
    }

    pub(super) fn subscription_mut(&mut self, id: SubscriptionId) -> &mut Subscription {
        &mut self.workers[&id.worker].subscriptions[usize::from(id.index)]
    }

    pub(super) fn subscription_ids(&self, worker: WorkerId) -> impl Iterator<Item = SubscriptionId> + use<> {
        let count = self.workers[&worker].subscriptions.len() as u16;
        (0..count).map(move |index| SubscriptionId::new(worker, index))
    }

    pub(super) fn renew_lease(&mut self, worker: WorkerId) {
        self.workers[&worker].renewal = self.totals.digest.entries;
    }

    pub(crate) fn attach(&mut self, attach: Attach) -> Result<(), Refusal> {
        let id = attach.worker;
        if self.workers.get(&id).is_none() {
            self.register(&attach)?;
        }
        let last_attachment = self.workers[&id].attachment;
        if attach.attachment < last_attachment {
            return Err(Refusal::StaleAttachment);
        }
        self.renew_lease(id);
        if attach.attachment == last_attachment {
            return Ok(());
        }
        // A new stream starts with no credit, so that nothing is granted before the worker has said what it takes.
        let worker = &mut self.workers[&id];
        worker.attachment = attach.attachment;
        worker.attached = true;
        worker.sequence = 0;
        for subscription in &mut worker.subscriptions {
            subscription.slots = 0;
            subscription.window = 0;
        }
        self.refresh_worker(id);
        self.effects.woken.insert(id);
        Ok(())
    }

    fn register(&mut self, attach: &Attach) -> Result<(), Refusal> {
        if !attach.register {
            return Err(Refusal::WorkerGone);
        }
        let queues = attach.subscriptions.iter().map(|declared| declared.queue.as_str());
        let latches = attach.subscriptions.iter().flat_map(|declared| &declared.latches);
        Refusal::check_room(Counted::Workers, self.workers.len() + 1, self.limits().workers)?;
        self.check_queue_room(queues)?;
        self.check_latch_room(latches.map(String::as_str))?;

        let mut worker = Worker {
            name: attach.name.clone(),
            lease: attach.lease,
            ..Worker::default()
        };
        for (declared, index) in attach.subscriptions.iter().zip(0..) {
            let id = SubscriptionId::new(attach.worker, index);
            let subscription = self.open_subscription(id, declared, &attach.name);
            worker.subscriptions.push(subscription);
        }
        self.workers.insert(attach.worker, worker);
        Ok(())
    }

    /// Makes the queue and the named latches if need be, and puts the subscription behind its gates.
    fn open_subscription(&mut self, id: SubscriptionId, declared: &Subscribe, worker: &str) -> Subscription {
        let queue = self.ensure_queue(&declared.queue);
        for latch in &declared.latches {
            self.declare_latch(&Target::named(latch), &format!("worker {worker}"));
        }
        Subscription {
            declared: declared.clone(),
            queue,
            closed_gates: self.enter_gates(id, declared.gates(worker)),
            ..Subscription::default()
        }
    }

    pub(crate) fn detach(&mut self, id: WorkerId, attachment: u64) {
        if let Some(worker) = self.workers.get(&id)
            && worker.attachment == attachment
        {
            self.workers[&id].attached = false;
            self.refresh_worker(id);
            self.effects.woken.insert(id);
        }
    }

    /// Returns whether the worker was still registered, and so whether its settlements counted.
    pub(crate) fn leave(&mut self, id: WorkerId, settlements: Vec<Settlement>) -> bool {
        if self.workers.get(&id).is_none() {
            self.clear_loss(LossId::Worker(id));
            return false;
        }
        self.settle_all(id, settlements);
        for Ended { queue, span } in self.remove_worker(id) {
            self.requeue(queue, span);
        }
        true
    }

    /// Ends a lease, unless the worker has renewed it since the leader last looked.
    pub(crate) fn expire(&mut self, id: WorkerId, renewal: u64) {
        if self.workers.get(&id).is_none_or(|worker| worker.renewal != renewal) {
            return;
        }
        for subscription in self.subscription_ids(id) {
            let live = self.subscription(subscription).live;
            self.record_loss(LossId::Worker(id), subscription, live);
        }
        for Ended { queue, span } in self.remove_worker(id) {
            self.lose(queue, span);
        }
    }

    /// Returns the messages that the worker held, which the caller must put somewhere.
    fn remove_worker(&mut self, id: WorkerId) -> Vec<Ended> {
        let held = self.end_deliveries(id, Token::MIN..Token::MAX, None);
        let subscription_ids = self.subscription_ids(id);
        let worker = self.workers.remove(&id).expect("the caller found it");
        for (id, subscription) in subscription_ids.zip(worker.subscriptions) {
            assert_eq!(subscription.live, 0, "a worker's count must match its deliveries");
            assert_eq!(subscription.live_bytes, 0, "a worker's bytes must match its deliveries");
            self.index.with_credit.remove(&(subscription.queue, id));
            self.leave_gates(id, subscription.declared.gates(&worker.name));
        }
        self.effects.woken.insert(id);
        held
    }

    pub(crate) fn index_workers(&mut self) {
        for (worker_id, worker) in self.workers.iter() {
            for (subscription, index) in worker.subscriptions.iter().zip(0..) {
                let id = SubscriptionId::new(*worker_id, index);
                for gate in subscription.declared.gates(&worker.name) {
                    self.index.gated.entry(gate).or_default().insert(id);
                }
            }
        }
        self.refresh_all_workers();
        self.touched_queues.clear();
    }
}
