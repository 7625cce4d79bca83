//! A task that another thread may move along itself, in place of waking it.
//!
//! A handler on a thread of its own would otherwise pay two thread switches for every message: one to hand in its
//! outcome, and one to be given the next.

use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;

tokio::task_local!(static CURRENT: Stepper);

/// `None` once it has ended.
type Task = Mutex<Option<BoxFuture<'static, ()>>>;

#[derive(Clone)]
pub(super) struct Stepper {
    task: Weak<Task>,
    /// The runtime's, whoever polls.
    waker: Waker,
    runtime: Handle,
}

fn poll(task: &Task, waker: &Waker) -> Poll<()> {
    let mut future = task.lock();
    future.take_if(|future| future.as_mut().poll(&mut Context::from_waker(waker)).is_ready());
    if future.is_some() {
        Poll::Pending
    } else {
        Poll::Ready(())
    }
}

impl Stepper {
    pub fn spawn(future: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(async {
            let (task, waker) = (
                Arc::<Task>::default(),
                poll_fn(|context| Poll::Ready(context.waker().clone())).await,
            );
            let stepper = Stepper {
                task: Arc::downgrade(&task),
                waker,
                runtime: Handle::current(),
            };
            *task.lock() = Some(Box::pin(CURRENT.scope(stepper, future)));
            poll_fn(|context| poll(&task, context.waker())).await;
        });
    }

    /// Of the task that calls this.
    pub fn current() -> Stepper {
        CURRENT.get()
    }

    /// Polls the task on this thread. It must not be called from the task itself.
    pub fn step(&self) {
        let _entered = self.runtime.enter();
        if self
            .task
            .upgrade()
            .is_some_and(|task| poll(&task, &self.waker).is_ready())
        {
            self.wake();
        }
    }

    /// Has the runtime poll the task.
    pub fn wake(&self) {
        self.waker.wake_by_ref();
    }
}
