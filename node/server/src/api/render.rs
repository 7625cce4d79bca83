//! Turns the machine's views into responses.

use latchq_machine::*;
use latchq_proto::{millis, v1};

use super::status;

pub fn target(target: &Target) -> Option<v1::Target> {
    Some(match target.kind {
        TargetKind::Cluster => v1::Target::cluster(),
        TargetKind::Queue => v1::Target::queue(&target.name),
        TargetKind::Consumer => v1::Target::consumer(&target.name),
        TargetKind::Worker => v1::Target::worker(&target.name),
        TargetKind::Named => v1::Target::latch(&target.name),
    })
}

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
        target: target(&latch.target),
        open: latch.holds.is_empty(),
        holds: latch.holds.into_iter().map(|(name, each)| hold(name, each)).collect(),
        parties: latch.arming.parties.into_iter().collect(),
        open_after_ms: latch.arming.open_after.map(millis),
        subscriptions: latch.subscriptions as u32,
    }
}

pub fn event((revision, event): (u64, &Event)) -> v1::LatchEvent {
    let kind = match event.kind {
        EventKind::Held => v1::LatchEventKind::Held,
        EventKind::Released => v1::LatchEventKind::Released,
        EventKind::Expired => v1::LatchEventKind::Expired,
        EventKind::Deleted => v1::LatchEventKind::Deleted,
    };
    let Event {
        at,
        hold,
        by,
        reason,
        open,
        ..
    } = event.clone();
    v1::LatchEvent {
        revision,
        at_unix_ms: at.0,
        target: target(&event.target),
        kind: kind.into(),
        hold,
        by,
        reason,
        open,
    }
}

pub fn drain(drain: Drain, running: Vec<Running>, now: Time) -> v1::Drain {
    let running = running.into_iter().map(
        |Running {
             worker,
             consumer,
             queue,
             message,
             granted,
         }| {
            v1::RunningDelivery {
                worker,
                consumer,
                queue,
                message_id: message,
                running_ms: millis(now.since(granted)),
            }
        },
    );
    let mut rendered = v1::Drain {
        running: running.collect(),
        ..Default::default()
    };
    match drain {
        Drain::Waiting(in_flight) => (rendered.state, rendered.in_flight) = (v1::DrainState::Waiting.into(), in_flight),
        Drain::HoldLost(released) => {
            (rendered.state, rendered.released) = (v1::DrainState::HoldLost.into(), target(&released))
        }
        Drain::Ended(losses) => {
            rendered.set_state(if losses.is_empty() {
                v1::DrainState::Drained
            } else {
                v1::DrainState::Lost
            });
            for Loss {
                worker, at, deliveries, ..
            } in losses
            {
                rendered.losses.extend(deliveries.into_iter().map(
                    |(Subscribe { queue, consumer, .. }, deliveries)| v1::Loss {
                        worker: worker.clone(),
                        consumer,
                        queue,
                        deliveries,
                        at_unix_ms: at.0,
                    },
                ));
            }
        }
    }
    rendered
}

pub fn part_result(reply: &PartReply) -> v1::PartResult {
    let placements = reply.placements.iter().map(
        |Placement {
             queue,
             created,
             first_id,
             duplicates,
         }| v1::Placement {
            queue: queue.clone(),
            created: *created,
            first_id: *first_id,
            duplicates: duplicates.iter().copied().collect(),
        },
    );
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
    let consumers = queue.consumers.into_iter().map(
        |ConsumerView {
             name,
             workers,
             in_flight,
             blocked_by,
         }| {
            v1::Consumer {
                name,
                workers,
                in_flight,
                blocked_by: blocked_by.into_iter().map(blocker).collect(),
            }
        },
    );
    let settings = v1::QueueSettings {
        max_attempts: Some(queue.settings.max_attempts.into()),
        backoff_ms: Some(millis(queue.settings.backoff)),
        max_backoff_ms: Some(millis(queue.settings.max_backoff)),
        max_in_flight: queue.settings.max_in_flight.map(Into::into),
        rate: queue.settings.rate.map(|rate| v1::Rate {
            count: rate.count.into(),
            per_ms: millis(rate.per),
        }),
        max_messages: queue.settings.max_messages.map(Into::into),
        max_bytes: queue.settings.max_bytes.map(Into::into),
        ttl_ms: queue.settings.ttl.map(millis),
        dedup_window_ms: Some(millis(queue.settings.dedup_window)),
    };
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
        settings: Some(settings),
    }
}

fn blocker(blocker: Blocker) -> v1::Blocker {
    let kind = match blocker {
        Blocker::Hold {
            target: latch,
            name,
            hold: each,
        } => {
            return v1::Blocker {
                kind: v1::BlockerKind::Hold.into(),
                target: target(&latch),
                hold: Some(hold(name, each)),
            };
        }
        Blocker::NoWorker => v1::BlockerKind::NoWorker,
        Blocker::PoolFull => v1::BlockerKind::PoolFull,
        Blocker::MaxInFlight => v1::BlockerKind::MaxInFlight,
        Blocker::Rate => v1::BlockerKind::Rate,
        Blocker::Purge => v1::BlockerKind::Purge,
    };
    v1::Blocker {
        kind: kind.into(),
        ..Default::default()
    }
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

pub fn stored_message(view: &MessagesView, id: u64, message: v1::Message) -> v1::StoredMessage {
    let state = match view.line {
        Line::Ready | Line::Suspect => v1::MessageState::Ready,
        Line::Delayed => v1::MessageState::Delayed,
        Line::Keyed => v1::MessageState::BehindKey,
        Line::Dead => v1::MessageState::Dead,
    };
    v1::StoredMessage {
        id,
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

pub fn pool(worker: WorkerView) -> v1::Pool {
    let override_of = |consumer| worker.override_of(consumer).map(pool_override);
    let handlers = worker
        .subscriptions
        .iter()
        .enumerate()
        .map(|(index, subscription)| v1::PoolHandler {
            consumer: subscription.consumer.clone(),
            queue: subscription.queue.clone(),
            latches: subscription.latches.iter().cloned().collect(),
            r#use: worker
                .stats
                .as_ref()
                .and_then(|stats| stats.handlers.get(index))
                .map(pool_use),
            r#override: override_of(Some(&subscription.consumer)),
            limits: worker.limits(Some(index)).map(pool_limits),
        });
    let cpu = worker.stats.as_ref().and_then(|stats| stats.cpu);
    v1::Pool {
        attached: worker.attached,
        r#use: worker.stats.as_ref().map(|stats| pool_use(&stats.pool)),
        r#override: override_of(None),
        handlers: handlers.collect(),
        limits: worker.limits(None).map(pool_limits),
        cpu: cpu.map(
            |Cpu {
                 used_millicores,
                 available_millicores,
             }| v1::Cpu {
                used_millicores,
                available_millicores,
            },
        ),
        name: worker.name,
    }
}

fn pool_limits(PoolLimits { min, max, idle_timeout }: PoolLimits) -> v1::PoolLimits {
    v1::PoolLimits {
        min,
        max,
        idle_timeout_ms: millis(idle_timeout),
    }
}

fn pool_use(used: &PoolUse) -> v1::PoolUse {
    v1::PoolUse {
        configured: Some(pool_limits(used.configured)),
        size: used.size,
        busy: used.busy,
        peak: used.peak,
        peak_busy: used.peak_busy,
        waits: used.waits,
        wait_time_us: used.wait_time.as_micros() as u64,
        created: used.created,
        idle_timeouts: used.idle_timeouts,
        handled: used.handled,
        handler_time_us: used.handler_time.as_micros() as u64,
    }
}
