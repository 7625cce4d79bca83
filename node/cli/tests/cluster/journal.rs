//! Handlers that log their start and end.

use std::sync::Arc;

use futures::future::BoxFuture;
use latchq_client::Delivery;
use tokio::sync::{Semaphore, watch};

use crate::harness::soon;

#[derive(Default)]
pub struct Seen {
    /// The body and the attempt of each start.
    pub started: Vec<(String, u32)>,
    pub running: usize,
    pub most_running: usize,
}

#[derive(Clone)]
pub struct Journal {
    seen: watch::Sender<Seen>,
    exits: Arc<Semaphore>,
}

/// A handler that is dropped has ended too.
struct Running(watch::Sender<Seen>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.send_modify(|seen| seen.running -= 1);
    }
}

impl Journal {
    /// Its handlers end at once.
    pub fn instant() -> Journal {
        let journal = Journal::held();
        journal.release_all();
        journal
    }

    /// Its handlers run until they are released.
    pub fn held() -> Journal {
        Journal {
            seen: watch::Sender::default(),
            exits: Arc::new(Semaphore::new(0)),
        }
    }

    pub fn release(&self, handlers: usize) {
        self.exits.add_permits(handlers);
    }

    pub fn release_all(&self) {
        self.exits.close();
    }

    pub fn handler(&self) -> impl Fn(Delivery) -> BoxFuture<'static, ()> + Send + Sync + use<> {
        let journal = self.clone();
        move |message| {
            let Journal { seen, exits } = journal.clone();
            seen.send_modify(|seen| {
                seen.started
                    .push((String::from_utf8_lossy(&message.body).into_owned(), message.attempt));
                seen.running += 1;
                seen.most_running = seen.most_running.max(seen.running);
            });
            let running = Running(seen);
            Box::pin(async move {
                let _running = running;
                if let Ok(exit) = exits.acquire().await {
                    exit.forget();
                }
            })
        }
    }

    pub fn seen(&self) -> watch::Ref<'_, Seen> {
        self.seen.borrow()
    }

    pub fn starts(&self) -> usize {
        self.seen().started.len()
    }

    pub fn bodies(&self) -> Vec<String> {
        self.seen().started.iter().map(|(body, _)| body.clone()).collect()
    }

    pub fn sorted_numbers(&self) -> Vec<u64> {
        let mut numbers: Vec<u64> = self.bodies().iter().map(|body| body.trim().parse().unwrap()).collect();
        numbers.sort_unstable();
        numbers
    }

    #[track_caller]
    pub fn until(&self, holds: impl Fn(&Seen) -> bool) -> impl Future<Output = ()> {
        soon(async move { drop(self.seen.subscribe().wait_for(holds).await) })
    }

    #[track_caller]
    pub fn until_started(&self, count: usize) -> impl Future<Output = ()> {
        self.until(move |seen| seen.started.len() >= count)
    }
}
