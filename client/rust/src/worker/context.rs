//! What the driver and the instances' tasks have in common: the pool and the protocol, under one lock.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;

use super::builder::SubscribedHandler;
use super::instance::{InstanceTask, Order};
use super::pool::{Action, InstanceId, Pool};
use super::protocol::Protocol;

pub(super) struct WorkerContext {
    state: Mutex<WorkerState>,
    /// In the order of the pool's lanes.
    pub handlers: Vec<SubscribedHandler>,
    /// Tells the driver that there may be something to report.
    pub news: Notify,
    pub instance_ended: Notify,
    /// Begins a graceful stop.
    pub stop: CancellationToken,
}

pub(super) struct WorkerState {
    pub pool: Pool,
    pub protocol: Protocol,
    /// Ends the handlers that are running under this lease.
    pub abort: CancellationToken,
    /// How many more messages may start, if the worker was given `stop_after`.
    pub starts_left: Option<u64>,
    /// How to reach each instance while it is idle.
    pub orders: FxHashMap<InstanceId, mpsc::UnboundedSender<Order>>,
}

impl WorkerContext {
    pub fn new(
        pool: Pool,
        protocol: Protocol,
        starts_left: Option<u64>,
        handlers: Vec<SubscribedHandler>,
        stop: CancellationToken,
    ) -> Arc<WorkerContext> {
        let state = WorkerState {
            pool,
            protocol,
            abort: CancellationToken::new(),
            starts_left,
            orders: FxHashMap::default(),
        };
        Arc::new(WorkerContext {
            state: Mutex::new(state),
            handlers,
            news: Notify::new(),
            instance_ended: Notify::new(),
            stop,
        })
    }

    /// Runs `change` with the state locked and the current time, and then carries out what the pool has decided.
    pub fn with<T>(self: &Arc<Self>, change: impl FnOnce(&mut WorkerState, Instant) -> T) -> T {
        let state = &mut *self.state.lock();
        let now = Instant::now();
        // The lease is checked before every change, because the driver's timer alone could come too late:
        // 1. The process is frozen for longer than its lease, and the cluster grants its messages to others.
        // 2. The process thaws, and its tasks wake in any order.
        // 3. An instance wakes before the driver does, and asks for a message that is no longer this worker's.
        if state.protocol.lease_is_over(now) && !state.abort.is_cancelled() {
            state.protocol.close(&mut state.pool, now);
            state.abort.cancel();
        }
        let result = change(state, now);
        self.carry_out_actions(state);
        result
    }

    fn carry_out_actions(self: &Arc<Self>, state: &mut WorkerState) {
        for action in state.pool.actions.drain(..) {
            // Sending fails only if the instance's task is gone, and then there is nobody to tell.
            match action {
                Action::Start(id) => {
                    let orders = InstanceTask::spawn(self.clone(), id, state.abort.clone());
                    state.orders.insert(id, orders);
                }
                Action::Wake(id) => {
                    let _ = state.orders[&id].send(Order::Wake);
                }
                Action::Retire(id) => {
                    let _ = state.orders[&id].send(Order::Retire);
                }
            }
        }
    }
}
