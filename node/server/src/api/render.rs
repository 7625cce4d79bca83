//! Turns the machine's views into responses.

use latchq_machine::*;
use latchq_proto::{millis, v1};

use super::{settings, status};
use crate::cluster::telemetry::Pool;
use crate::observe::render::{blocker_kind, target};

fn hold(name: String, hold: Hold) -> v1::Hold {
    v1::Hold {
        name,
        owner: hold.owner,
        reason: hold.reason,
        since_unix_ms: hold.since.0,
        expires_unix_ms: hold.expires.map(|at| at.0),
    }
}

pub fn latch(latch: LatchView) -> v1::Latch {
    v1::Latch {
        target: Some(target(&latch.target)),
        open: latch.holds.is_empty(),
        holds: latch.holds.into_iter().map(|(name, each)| hold(name, each)).collect(),
        parties: latch.arming.parties.into_iter().collect(),
        open_after_ms: latch.arming.open_after.map(millis),
        subscriptions: latch.subscriptions as u32,
    }
}

pub fn event((revision, event): (Revision, &Event)) -> v1::LatchEvent {
    let kind = match event.kind {
        EventKind::Held => v1::LatchEventKind::Held,
        EventKind::Released => v1::LatchEventKind::Released,
        EventKind::Expired => v1::LatchEventKind::Expired,
        EventKind::Deleted => v1::LatchEventKind::Deleted,
    };
    v1::LatchEvent {
        revision: revision.0,
        at_unix_ms: event.at.0,
        target: Some(target(&event.target)),
        kind: kind.into(),
        hold: event.hold.clone(),
        by: event.by.clone(),
        reason: event.reason.clone(),
        open: event.open,
    }
}

pub fn drain(drain: Drain, running: Vec<Running>, now: Time) -> v1::Drain {
    let running = running.into_iter().map(|delivery| v1::RunningDelivery {
        worker: delivery.worker,
        consumer: delivery.consumer,
        queue: delivery.queue,
        message_id: delivery.message.0,
        running_ms: millis(now.since(delivery.granted)),
    });
    let mut rendered = v1::Drain {
        running: running.collect(),
        ..Default::default()
    };
    match drain {
        Drain::Waiting(in_flight) => {
            rendered.set_state(v1::DrainState::Waiting);
            rendered.in_flight = in_flight;
        }
        Drain::HoldLost(released) => {
            rendered.set_state(v1::DrainState::HoldLost);
            rendered.released = Some(target(&released));
        }
        Drain::Ended(losses) if losses.is_empty() => rendered.set_state(v1::DrainState::Drained),
        Drain::Ended(losses) => {
            rendered.set_state(v1::DrainState::Lost);
            rendered.losses = losses.into_iter().flat_map(loss).collect();
        }
    }
    rendered
}

/// One for each subscription.
fn loss(loss: Loss) -> impl Iterator<Item = v1::Loss> {
    loss.deliveries
        .into_iter()
        .map(move |(subscription, deliveries)| v1::Loss {
            worker: loss.worker.clone(),
            consumer: subscription.consumer,
            queue: subscription.queue,
            deliveries,
            at_unix_ms: loss.at.0,
        })
}

pub fn part_result(reply: &PartReply) -> v1::PartResult {
    let placements = reply.placements.iter().map(|placement| v1::Placement {
        queue: placement.queue.clone(),
        created: placement.created,
        first_id: placement.first_id.0,
        duplicates: placement
            .duplicates
            .iter()
            .map(|(index, original)| (*index, original.0))
            .collect(),
    });
    let refusal = reply.refusal.as_ref().map(|refusal| {
        let (code, reason) = status::classify(refusal);
        v1::Refusal {
            code: code.into(),
            reason: reason.to_owned(),
            message: refusal.to_string(),
        }
    });
    v1::PartResult {
        accepted: reply.accepted,
        placements: placements.collect(),
        refusal,
    }
}

pub fn queue(queue: QueueView, now: Time) -> v1::Queue {
    let consumers = queue.consumers.into_iter().map(|consumer| v1::Consumer {
        name: consumer.name,
        workers: consumer.workers,
        in_flight: consumer.in_flight,
        blocked_by: consumer.blocked_by.into_iter().map(blocker).collect(),
    });
    v1::Queue {
        name: queue.name,
        ready: queue.ready,
        in_flight: queue.in_flight,
        delayed: queue.delayed,
        behind_key: queue.behind_key,
        dead: queue.dead,
        bytes: queue.bytes,
        published: queue.published,
        done: queue.done,
        oldest_age_ms: queue.oldest.map(|since| millis(now.since(since))),
        blocked_by: queue.blocked_by.into_iter().map(blocker).collect(),
        consumers: consumers.collect(),
        settings: Some(settings::render(&queue.settings)),
    }
}

fn blocker(blocker: Blocker) -> v1::Blocker {
    let mut rendered = v1::Blocker {
        kind: blocker_kind(&blocker).into(),
        ..Default::default()
    };
    if let Blocker::Hold {
        target: latch,
        name,
        hold: held,
    } = blocker
    {
        rendered.target = Some(target(&latch));
        rendered.hold = Some(hold(name, held));
    }
    rendered
}

pub fn dead_reason(reason: Option<DeadReason>) -> v1::DeadReason {
    match reason {
        None => v1::DeadReason::Unspecified,
        Some(DeadReason::Exhausted) => v1::DeadReason::Exhausted,
        Some(DeadReason::Rejected) => v1::DeadReason::Rejected,
        Some(DeadReason::Expired) => v1::DeadReason::Expired,
        Some(DeadReason::WorkerLost) => v1::DeadReason::WorkerLost,
    }
}

pub fn stored_message(view: &MessagesView, id: MessageId, message: v1::Message) -> v1::StoredMessage {
    let state = match view.state {
        MessageState::Ready | MessageState::Suspect => v1::MessageState::Ready,
        MessageState::Delayed => v1::MessageState::Delayed,
        MessageState::Keyed => v1::MessageState::BehindKey,
        MessageState::Dead => v1::MessageState::Dead,
    };
    v1::StoredMessage {
        id: id.0,
        message: Some(message),
        state: state.into(),
        attempts: view.attempts.into(),
        losses: view.losses.into(),
        since_unix_ms: view.since.0,
        reason: dead_reason(view.reason).into(),
        error: view.error.clone(),
    }
}

pub fn pool_override((consumer, set): &(Option<String>, PoolOverride)) -> v1::PoolOverride {
    v1::PoolOverride {
        consumer: consumer.clone().unwrap_or_default(),
        min: set.min,
        max: set.max,
        idle_timeout_ms: set.idle_timeout.map(millis),
    }
}

pub fn pool(Pool { worker, stats }: Pool) -> v1::Pool {
    let stats = stats.as_deref();
    let handler = |(index, subscription): (usize, &Subscribe)| v1::PoolHandler {
        consumer: subscription.consumer.clone(),
        queue: subscription.queue.clone(),
        latches: subscription.latches.iter().cloned().collect(),
        r#use: stats.and_then(|stats| stats.handlers.get(index).copied()),
        r#override: worker.override_of(Some(&subscription.consumer)).map(pool_override),
        limits: worker.limits(Some(index)).map(pool_limits),
    };
    v1::Pool {
        name: worker.name.clone(),
        attached: worker.attached,
        r#use: stats.and_then(|stats| stats.pool),
        r#override: worker.override_of(None).map(pool_override),
        handlers: worker.subscriptions.iter().enumerate().map(handler).collect(),
        limits: worker.limits(None).map(pool_limits),
        cpu: stats.and_then(|stats| stats.cpu),
    }
}

fn pool_limits(PoolLimits { min, max, idle_timeout }: PoolLimits) -> v1::PoolLimits {
    v1::PoolLimits {
        min,
        max,
        idle_timeout_ms: millis(idle_timeout),
    }
}
