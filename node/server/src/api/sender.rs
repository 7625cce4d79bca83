//! Telling a worker what the local replica holds for it.
//!
//! A sender keeps only a cursor, and reads what is live above it. So a reattach or a snapshot loses and repeats
//! nothing.

use std::sync::Arc;

use bytes::Bytes;
use latchq_machine::{self as machine, Outbox, WorkerId};
use latchq_proto::packed;
use latchq_proto::v1::{Deliveries, Gate, PoolOverrides, WorkResponse};
use tokio::sync::Notify;
use tonic::Status;

use super::render;
use crate::cluster::Cluster;

/// What the worker has been told.
#[derive(Default)]
pub struct Sent {
    /// The cursor.
    pub token: u64,
    confirmed: Option<u64>,
    gates: Vec<machine::Gate>,
    overrides: Option<Vec<(Option<String>, machine::PoolOverride)>>,
}

impl Sent {
    /// What is new in an outbox, if anything. An error is a token whose body is missing, and tells nothing.
    pub fn tell(&mut self, outbox: Outbox, bodies: Vec<Bytes>, confirmed: u64) -> Result<Option<WorkResponse>, u64> {
        let (mut bodies, mut deliveries) = (bodies.into_iter(), Vec::with_capacity(outbox.grants.len()));
        for machine::Grant {
            subscription,
            first_token,
            ids,
            attempt,
            ..
        } in outbox.grants
        {
            let mut messages = Vec::with_capacity((ids.end - ids.start) as usize);
            for (token, body) in (first_token..first_token + (ids.end - ids.start)).zip(&mut bodies) {
                messages.push(packed::contents(body).ok_or(token)?);
            }
            let (subscription, first_id) = (subscription.into(), ids.start);
            deliveries.push(Deliveries {
                subscription,
                first_token,
                first_id,
                attempt,
                messages,
            });
        }

        let changed = outbox
            .gates
            .iter()
            .zip(0..)
            .filter(|(gate, index)| self.gates.get(*index as usize) != Some(gate));
        let gates: Vec<_> = changed
            .map(|(gate, subscription)| Gate {
                subscription,
                closed: gate.closed,
                epoch: gate.epoch,
            })
            .collect();
        let overrides = (self.overrides.as_ref() != Some(&outbox.overrides)).then(|| PoolOverrides {
            overrides: outbox.overrides.iter().map(render::pool_override).collect(),
        });
        let is_news =
            !deliveries.is_empty() || !gates.is_empty() || overrides.is_some() || self.confirmed != Some(confirmed);
        let token = deliveries
            .last()
            .map_or(self.token, |last| last.first_token + last.messages.len() as u64 - 1);
        *self = Sent {
            token,
            confirmed: Some(confirmed),
            gates: outbox.gates,
            overrides: Some(outbox.overrides),
        };
        Ok(is_news.then_some(WorkResponse {
            confirmed,
            gates,
            overrides,
            deliveries,
        }))
    }
}

pub(super) struct Sender {
    pub cluster: Arc<Cluster>,
    pub worker: WorkerId,
    pub attachment: u64,
    /// Rung when there may be something to read.
    pub woken: Arc<Notify>,
    sent: Sent,
}

impl Sender {
    pub fn new(cluster: Arc<Cluster>, attach: &machine::Attach, received_token: u64) -> Sender {
        let sent = Sent {
            token: received_token,
            ..Sent::default()
        };
        Sender {
            cluster,
            worker: attach.worker,
            attachment: attach.attachment,
            woken: Arc::default(),
            sent,
        }
    }

    /// Call once the attachment is applied here.
    pub fn listen(&self) {
        self.cluster.state.lock().add_sender(self.worker, self.woken.clone());
        self.woken.notify_one();
    }

    /// What the worker has not been told yet, if anything, with about `most_bytes` of messages at the most.
    pub async fn read(&mut self, confirmed: u64, most_bytes: u64) -> Result<Option<WorkResponse>, Status> {
        let read = {
            let replica = self.cluster.state.lock();
            replica
                .machine()
                .outbox(self.worker, self.attachment, self.sent.token, most_bytes)
                .map(|outbox| {
                    (
                        replica.read_bodies(outbox.grants.iter().map(|grant| (grant.queue, grant.ids.clone()))),
                        outbox,
                    )
                })
        };
        let (bodies, outbox) = read.map_err(|refusal| self.cluster.refused(&refusal))?;
        let bodies = bodies.finish().await.map_err(|error| self.cluster.fail(error))?;
        if !outbox.grants.is_empty() {
            // There may be more.
            self.woken.notify_one();
        }
        match self.sent.tell(outbox, bodies, confirmed) {
            Ok(response) => Ok(response),
            // It was taken back and finished during the read.
            Err(token) if !self.cluster.state.lock().machine().is_live(self.worker, token) => Ok(None),
            Err(_) => Err(self.cluster.fail("the body of a live message is missing")),
        }
    }

    /// Commits a last word about the worker, from a destructor. If that fails, the end of the lease stands in for it.
    pub fn part_with(&self, command: machine::Command) {
        let cluster = self.cluster.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { cluster.commit(command).await });
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.cluster.state.lock().remove_sender(self.worker, &self.woken);
    }
}
