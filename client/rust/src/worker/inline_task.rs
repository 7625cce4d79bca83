//! A Tokio task that another thread may poll itself, in place of waking it.
//!
//! A handler on a thread of its own would otherwise pay two thread switches for every message: one to hand in its
//! outcome, and one to be given the next message. Instead, the handler's thread polls the instance's task, which
//! records the outcome and fetches the next message there and then.

use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;

tokio::task_local!(static CURRENT: InlineTask);

/// The task's future, or `None` once it has ended. The lock keeps two threads from polling it at once.
type FutureSlot = Mutex<Option<BoxFuture<'static, ()>>>;

#[derive(Clone)]
pub(super) struct InlineTask {
    /// Weak, because the future itself holds this `InlineTask`. The Tokio task owns the future.
    future: Weak<FutureSlot>,
    /// The Tokio task's waker. Every poll uses it, on any thread, so that timers and channels wake the Tokio task.
    waker: Waker,
    runtime: Handle,
}

impl InlineTask {
    /// Runs `future` as a Tokio task, inside which [`InlineTask::current`] works.
    pub fn spawn(future: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(async {
            let slot = Arc::<FutureSlot>::default();
            let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
            let task = InlineTask {
                future: Arc::downgrade(&slot),
                waker,
                runtime: Handle::current(),
            };
            *slot.lock() = Some(Box::pin(CURRENT.scope(task, future)));
            poll_fn(|context| poll_slot(&slot, context.waker())).await;
        });
    }

    /// The task that calls this.
    pub fn current() -> InlineTask {
        CURRENT.get()
    }

    /// Polls the task on this thread. Calling it from the task itself would deadlock.
    pub fn poll_here(&self) {
        let _entered = self.runtime.enter();
        let Some(slot) = self.future.upgrade() else {
            return;
        };
        if poll_slot(&slot, &self.waker).is_ready() {
            // The Tokio task has to run once more, to see that its future has ended.
            self.wake();
        }
    }

    /// Has the runtime poll the task.
    pub fn wake(&self) {
        self.waker.wake_by_ref();
    }
}

fn poll_slot(slot: &FutureSlot, waker: &Waker) -> Poll<()> {
    let mut slot = slot.lock();
    let Some(future) = slot.as_mut() else {
        return Poll::Ready(());
    };
    let polled = future.as_mut().poll(&mut Context::from_waker(waker));
    if polled.is_ready() {
        *slot = None;
    }
    polled
}
