//! Checks requests, and turns them into the machine's types. Nothing unchecked reaches the log.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::Duration;

use latchq_limits as limits;
use latchq_machine::*;
use latchq_proto::packed::{self, PackedPart};
use latchq_proto::v1;
use prost::Message as _;

/// The error says what is wrong with the request.
type Parsed<T> = Result<T, String>;

/// The owner of a request that names none, and has no token.
pub(super) const ANONYMOUS: &str = "anonymous";

pub fn name(what: &str, name: String) -> Parsed<String> {
    limits::check_name(what, &name).map(|()| name)
}

pub fn names(what: &str, names: Vec<String>, most: usize) -> Parsed<BTreeSet<String>> {
    limits::check_count(&format!("{what} names"), names.len(), most)?;
    names.into_iter().map(|each| name(what, each)).collect()
}

pub fn text(what: &str, text: String) -> Parsed<String> {
    limits::check_length(format_args!("the {what}"), text.len(), limits::MAX_REASON_BYTES).map(|()| text)
}

pub fn owner(owner: String) -> Parsed<String> {
    if owner.is_empty() {
        Ok(ANONYMOUS.to_owned())
    } else {
        text("owner", owner)
    }
}

pub fn duration(what: &str, ms: Option<u64>) -> Parsed<Option<Duration>> {
    ms.map(Duration::from_millis)
        .map(|duration| limits::check_duration(what, duration).map(|()| duration))
        .transpose()
}

pub fn target(target: Option<v1::Target>) -> Parsed<Target> {
    let target = target.unwrap_or_default();
    let kind = match target.kind() {
        v1::TargetKind::Unspecified => {
            return Err("name a queue, a consumer, a worker, a latch or the cluster".to_owned());
        }
        v1::TargetKind::Cluster if target.name.is_empty() => return Ok(Target::CLUSTER),
        v1::TargetKind::Cluster => return Err("the cluster's latch has no name".to_owned()),
        v1::TargetKind::Queue => TargetKind::Queue,
        v1::TargetKind::Consumer => TargetKind::Consumer,
        v1::TargetKind::Worker => TargetKind::Worker,
        v1::TargetKind::Latch => TargetKind::Named,
    };
    Ok(Target {
        kind,
        name: name(kind.noun(), target.name)?,
    })
}

/// At least one, each once.
pub fn targets(mut targets: Vec<v1::Target>) -> Parsed<Vec<Target>> {
    limits::check_count("targets", targets.len(), limits::MAX_TARGETS)?;
    targets.resize_with(targets.len().max(1), Default::default);
    Ok(Vec::from_iter(
        targets
            .into_iter()
            .map(|each| target(Some(each)))
            .collect::<Parsed<BTreeSet<_>>>()?,
    ))
}

/// The parts of one batch, or the follow-ups of one message.
pub fn parts(parts: Vec<impl Into<PackedPart>>) -> Parsed<Vec<Part>> {
    let parts: Vec<PackedPart> = parts.into_iter().map(Into::into).collect();
    limits::check_batch(parts.iter().map(|part| part.ends.len()).sum())?;
    parts.into_iter().map(part).collect()
}

/// Messages are stored packed, as they came, so even an empty one takes some bytes.
fn part(part: PackedPart) -> Parsed<Part> {
    v1::Part::check_outline(part.destination.as_ref(), part.ends.len())?;
    let mut options = Vec::new();
    for (nth, encoded) in part.messages().enumerate() {
        if packed::lone_body(encoded).is_some_and(|body| body.len() <= limits::MAX_BODY_BYTES) {
            continue;
        }
        let message = v1::Message::decode(part.data.slice_ref(encoded)).map_err(|error| error.to_string())?;
        if encoded.len() > message.encoded_len() {
            // It has fields that are unknown or overridden, which no limit has counted.
            let messages = v1::Part::decode(part.data.clone())
                .map_err(|error| error.to_string())?
                .messages;
            return self::part(
                v1::Part {
                    destination: part.destination.clone(),
                    messages,
                }
                .into(),
            );
        }
        message.check()?;
        let own = Options {
            priority: message
                .priority
                .map_or(limits::DEFAULT_PRIORITY, |priority| priority as u8),
            key: Options::hash_key(&message.key),
            dedup: Options::hash_dedup_id(&message.dedup_id),
            delay_ms: message.delay_ms,
            ttl_ms: message.ttl_ms,
        };
        if own != Options::PLAIN {
            options.resize(part.ends.len(), Options::PLAIN);
            options[nth] = own;
        }
    }
    let destination = match part.destination.expect("it was checked") {
        v1::part::Destination::Queue(queue) => Destination::Queue(queue),
        v1::part::Destination::Topic(topic) => Destination::Topic(topic),
    };
    Ok(Part {
        destination,
        chunk: Chunk::new(part.ends, part.data).ok_or("a part's messages do not add up to its size")?,
        options,
    })
}

pub fn attach(attach: v1::Attach) -> Parsed<Attach> {
    let lease = Duration::from_millis(attach.lease_ms);
    limits::check_lease(lease)?;
    limits::check_count("subscriptions", attach.subscriptions.len(), limits::MAX_SUBSCRIPTIONS)?;
    if attach.subscriptions.is_empty() || attach.attachment == 0 {
        return Err("an Attach needs a subscription, and an attachment number from 1".to_owned());
    }
    let subscriptions = attach.subscriptions.into_iter().map(|subscription| {
        subscription.check()?;
        let consumer = subscription.consumer_name().to_owned();
        Ok(Subscribe {
            queue: subscription.queue,
            consumer,
            latches: subscription.latches.into_iter().collect(),
        })
    });
    Ok(Attach {
        worker: WorkerId(attach.worker_id),
        attachment: attach.attachment,
        register: attach.register,
        name: name("worker", attach.name)?,
        lease,
        subscriptions: subscriptions.collect::<Parsed<_>>()?,
    })
}

pub fn report(report: v1::Report, attach: &Attach) -> Parsed<Report> {
    let subscriptions = attach.subscriptions.len();
    let index = |index: u32| {
        if (index as usize) < subscriptions {
            Ok(index as u16)
        } else {
            Err(format!("there is no subscription {index}"))
        }
    };
    limits::check_count(
        "recalls and credits",
        report.recalls.len().max(report.credits.len()),
        subscriptions,
    )?;
    let recalls = report.recalls.into_iter().map(|recall| {
        Ok(Recall {
            subscription: index(recall.subscription)?,
            from_token: Token(recall.from_token),
            epoch: Epoch(recall.epoch),
        })
    });
    let credits = report.credits.into_iter().map(|credit| {
        limits::check_count(
            "deliveries in one window",
            credit.window as usize,
            limits::MAX_WINDOW as usize,
        )?;
        Ok(Credit {
            subscription: index(credit.subscription)?,
            slots: credit.slots,
            window: credit.window,
        })
    });
    Ok(Report {
        worker: attach.worker,
        attachment: attach.attachment,
        sequence: report.sequence,
        settlements: settlements(report.settlements)?,
        recalls: recalls.collect::<Parsed<_>>()?,
        credits: credits.collect::<Parsed<_>>()?,
        pool: report.stats.map(|stats| PoolConfig {
            pool: configured_limits(stats.pool.unwrap_or_default()),
            handlers: stats
                .handlers
                .into_iter()
                .take(subscriptions)
                .map(configured_limits)
                .collect(),
        }),
    })
}

pub fn settlements(settlements: Vec<v1::Settlement>) -> Parsed<Vec<Settlement>> {
    let settlement = |settlement: v1::Settlement| {
        let after = duration("delay", settlement.delay_ms)?;
        let error = limits::clip_error(&settlement.error).to_owned();
        let outcome = match (settlement.outcome(), settlement.follow_ups.is_empty()) {
            (v1::Outcome::Done, false) if settlement.count == 1 => Outcome::DoneThen(parts(settlement.follow_ups)?),
            (_, false) => return Err("follow-ups go with one delivery that is done".to_owned()),
            (v1::Outcome::Unspecified, _) => return Err("a settlement needs an outcome".to_owned()),
            (v1::Outcome::Done, _) => Outcome::Done,
            (v1::Outcome::Retry, _) => Outcome::Retry { after, error },
            (v1::Outcome::Snooze, _) => Outcome::Snooze { after },
            (v1::Outcome::Reject, _) => Outcome::Reject { error },
            (v1::Outcome::GiveBack, _) => Outcome::GiveBack,
        };
        Ok(Settlement {
            first_token: Token(settlement.first_token),
            count: settlement.count,
            outcome,
            abandoned: settlement.abandoned,
        })
    };
    settlements.into_iter().map(settlement).collect()
}

fn configured_limits(used: v1::PoolUse) -> PoolLimits {
    let configured = used.configured.unwrap_or_default();
    PoolLimits {
        min: configured.min,
        max: configured.max,
        idle_timeout: Duration::from_millis(configured.idle_timeout_ms),
    }
}

pub fn rate(rate: v1::Rate) -> Parsed<Option<Rate>> {
    let Some(count) = NonZeroU32::new(rate.count) else {
        return Ok(None);
    };
    let per = duration("rate's period", Some(rate.per_ms))?.filter(|per| !per.is_zero());
    Ok(Some(Rate {
        count,
        per: per.ok_or("a rate needs a period")?,
    }))
}

pub fn dead_filter(filter: Option<v1::DeadFilter>) -> Parsed<DeadFilter> {
    let filter = filter.unwrap_or_default();
    let reason = match v1::DeadReason::try_from(filter.reason).map_err(|_| "there is no such reason to die")? {
        v1::DeadReason::Unspecified => None,
        v1::DeadReason::Exhausted => Some(DeadReason::Exhausted),
        v1::DeadReason::Rejected => Some(DeadReason::Rejected),
        v1::DeadReason::Expired => Some(DeadReason::Expired),
        v1::DeadReason::WorkerLost => Some(DeadReason::WorkerLost),
    };
    limits::check_length(
        "the error to match",
        filter.error.as_ref().map_or(0, String::len),
        limits::MAX_ERROR_BYTES,
    )?;
    Ok(DeadFilter {
        id: filter.id.map(MessageId),
        text: filter.text.map(|given| text("text to match", given)).transpose()?,
        within: filter.within_ms.map(Duration::from_millis),
        limit: filter.limit,
        reason,
        error: filter.error,
        until: filter.until_unix_ms.map(Time),
    })
}
