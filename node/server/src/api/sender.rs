//! Telling a worker what the local replica holds for it.
//!
//! A sender keeps only a cursor, and reads what is live above it. So a reattach or a snapshot loses and repeats
//! nothing.

use std::sync::Arc;

use bytes::Bytes;
use latchq_machine::{self as machine, Grant, Outbox, Token, WorkerId};
use latchq_proto::packed;
use latchq_proto::v1::{Deliveries, Gate, PoolOverrides, WorkResponse};
use tokio::sync::Notify;
use tonic::Status;

use super::render;
use crate::group::Group;

/// What the worker has been told.
#[derive(Default)]
pub struct SenderState {
    /// The last token that it was sent.
    pub cursor: Token,
    confirmed: Option<u64>,
    gates: Vec<machine::Gate>,
    overrides: Option<Vec<(Option<String>, machine::PoolOverride)>>,
}

impl SenderState {
    /// What is new in an outbox, if anything. An error is a token whose body is missing, and tells nothing.
    pub fn tell(&mut self, outbox: Outbox, bodies: Vec<Bytes>, confirmed: u64) -> Result<Option<WorkResponse>, Token> {
        let mut bodies = bodies.into_iter();
        let deliveries = outbox.grants.iter().map(|grant| with_bodies(grant, &mut bodies));
        let deliveries = deliveries.collect::<Result<Vec<_>, _>>()?;

        let mut gates = Vec::new();
        for (index, gate) in outbox.gates.iter().enumerate() {
            if self.gates.get(index) != Some(gate) {
                gates.push(Gate {
                    subscription: index as u32,
                    closed: gate.closed,
                    epoch: gate.epoch.0,
                });
            }
        }
        let have_overrides_changed = self.overrides.as_ref() != Some(&outbox.overrides);
        let overrides = have_overrides_changed.then(|| PoolOverrides {
            overrides: outbox.overrides.iter().map(render::pool_override).collect(),
        });
        let is_news =
            !deliveries.is_empty() || !gates.is_empty() || have_overrides_changed || self.confirmed != Some(confirmed);

        if let Some(last) = outbox.grants.last() {
            self.cursor = last.first_token + (last.ids.end - last.ids.start) - 1;
        }
        self.confirmed = Some(confirmed);
        self.gates = outbox.gates;
        self.overrides = Some(outbox.overrides);
        Ok(is_news.then_some(WorkResponse {
            confirmed,
            gates,
            overrides,
            deliveries,
        }))
    }
}

/// Takes as many bodies as the grant has messages.
fn with_bodies(grant: &Grant, bodies: &mut impl Iterator<Item = Bytes>) -> Result<Deliveries, Token> {
    let count = grant.ids.end - grant.ids.start;
    let mut messages = Vec::with_capacity(count as usize);
    for (token, body) in Token::each(grant.first_token..grant.first_token + count).zip(bodies) {
        messages.push(packed::contents(body).ok_or(token)?);
    }
    Ok(Deliveries {
        subscription: grant.subscription.into(),
        first_token: grant.first_token.0,
        first_id: grant.ids.start.0,
        attempt: grant.attempt,
        messages,
    })
}

pub(super) struct Sender {
    pub group: Arc<Group>,
    pub worker: WorkerId,
    attachment: u64,
    /// Notified when there may be something to read.
    pub woken: Arc<Notify>,
    state: SenderState,
}

impl Sender {
    /// `received` is the last token that the worker has had, on any stream.
    pub fn new(group: Arc<Group>, attach: &machine::Attach, received: Token) -> Sender {
        Sender {
            group,
            worker: attach.worker,
            attachment: attach.attachment,
            woken: Arc::default(),
            state: SenderState {
                cursor: received,
                ..SenderState::default()
            },
        }
    }

    /// Call once the attachment is applied here.
    pub fn listen(&self) {
        self.group.add_sender(self.worker, self.woken.clone());
        self.woken.notify_one();
    }

    /// What the worker has not been told yet, if anything, with about `most_bytes` of messages at the most.
    pub async fn read(&mut self, confirmed: u64, most_bytes: u64) -> Result<Option<WorkResponse>, Status> {
        let group = &self.group;
        let (outbox, bodies) = group
            .read_outbox(self.worker, self.attachment, self.state.cursor, most_bytes)
            .await?;
        if !outbox.grants.is_empty() {
            // There may be more.
            self.woken.notify_one();
        }
        match self.state.tell(outbox, bodies, confirmed) {
            Ok(response) => Ok(response),
            // It was taken back and finished during the read.
            Err(token) if !group.view(|machine| machine.is_live(self.worker, token)) => Ok(None),
            Err(_) => Err(group.fail("the body of a live message is missing").into()),
        }
    }

    /// Commits a last word about the worker, from a destructor. If that fails, the end of the lease stands in for it.
    pub fn part_with(&self, command: machine::Command) {
        let group = self.group.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { group.commit(command).await });
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.group.remove_sender(self.worker, &self.woken);
    }
}
