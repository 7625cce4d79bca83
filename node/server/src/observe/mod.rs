//! What a node can tell an operator: status, advice, trends and metrics. Nothing here changes the cluster.

pub(crate) mod doctor;
pub(crate) mod metrics;
pub(crate) mod render;
pub(crate) mod survey;
pub(crate) mod trends;

use std::sync::Arc;

use trends::Trends;

use crate::cluster::ThisNode;

pub(crate) struct Observer {
    pub node: Arc<ThisNode>,
    pub trends: parking_lot::Mutex<Trends>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Observer {
    pub fn new(node: Arc<ThisNode>) -> Arc<Observer> {
        Arc::new(Observer {
            node,
            trends: Default::default(),
            turn: Arc::default(),
        })
    }

    /// Runs a report over every queue on another thread, so that Raft does not wait for it. Reports take turns, so
    /// that many watchers cost no more memory or cores than one.
    pub async fn report<T: Send + 'static>(self: &Arc<Self>, make: impl FnOnce(&Observer) -> T + Send + 'static) -> T {
        let turn = self.turn.clone().lock_owned().await;
        let observer = self.clone();
        let made = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            make(&observer)
        });
        match made.await {
            Ok(report) => report,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is ending.
            Err(_) => std::future::pending().await,
        }
    }
}
