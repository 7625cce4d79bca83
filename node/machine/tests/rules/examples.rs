//! Rules that a script cannot reach: faults that stop a replica, and commands by the thousand or out of turn.

use std::collections::BTreeSet;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use latchq_machine::*;

use crate::replica::{EPOCH, Replica};

const QUEUE: &str = "orders";
const WORKER: WorkerId = WorkerId(1);

fn request(nonce: u64, action: Action) -> Command {
    Command::Request {
        id: RequestId { made: EPOCH, nonce },
        action,
    }
}

fn publish(options: Vec<Options>) -> Action {
    let chunk = options.iter().map(|_| "m").collect();
    Action::Publish(Part {
        destination: Destination::Queue(QUEUE.into()),
        chunk,
        options,
    })
}

fn register() -> Command {
    let subscriptions = vec![Subscribe {
        queue: QUEUE.into(),
        consumer: QUEUE.into(),
        latches: BTreeSet::new(),
    }];
    let lease = Duration::from_secs(1);
    Command::Attach(Attach {
        worker: WORKER,
        attachment: 1,
        register: true,
        name: "w".into(),
        lease,
        subscriptions,
    })
}

#[test]
fn a_replica_stops_when_its_grants_differ_from_the_leaders() {
    let mut replica = Replica::default();
    let credits = vec![Credit {
        subscription: 0,
        slots: 1,
        window: 1,
    }];
    let credit = Command::Report(Report {
        worker: WORKER,
        attachment: 1,
        sequence: 1,
        credits,
        ..Report::default()
    });
    replica.apply(EPOCH, &[register(), credit, request(1, publish(vec![Options::PLAIN]))]);
    assert_eq!(replica.deliveries(WORKER, 1, Token::MIN).len(), 1);
    let own = replica.machine.digest();
    let machine = &mut replica.machine;
    assert!(
        machine
            .apply(Entry {
                digest: own,
                ..Entry::default()
            })
            .is_ok()
    );
    let other = StateDigest { hash: !own.hash, ..own };
    assert!(matches!(
        machine.apply(Entry {
            digest: other,
            ..Entry::default()
        }),
        Err(Fault::Diverged { .. })
    ));
}

#[test]
fn a_retry_that_outlives_its_record_is_refused_and_undoes_nothing() {
    let mut replica = Replica::default();
    let by = || "ann".to_owned();
    let made_at = |ms, action| Command::Request {
        id: RequestId {
            made: Time(ms),
            nonce: 1,
        },
        action,
    };
    let resume = || Action::Resume {
        targets: vec![Target::CLUSTER],
        holds: vec![by()],
        by: by(),
    };
    let resumes: Vec<_> = (1..=latchq_limits::MAX_REQUEST_IDS as u64)
        .map(|ms| made_at(ms, resume()))
        .collect();
    replica.apply(EPOCH, &resumes);
    let pause = Pause {
        targets: vec![Target::CLUSTER],
        hold: by(),
        owner: by(),
        reason: String::new(),
        lasts: None,
        renew: false,
    };
    let answers = replica
        .apply(EPOCH, &[made_at(EPOCH.0, Action::Pause(pause)), resumes[0].clone()])
        .answers;
    assert_eq!(answers[1], Err(Refusal::RequestForgotten));
    assert_eq!(replica.machine.latch_view(&Target::CLUSTER).holds.len(), 1);
}

#[test]
fn large_jobs_advance_in_bounded_steps() {
    let mut replica = Replica::default();
    let keyed = (1..=4000)
        .map(|key| Options {
            key: NonZeroU64::new(key),
            ..Options::PLAIN
        })
        .collect();
    let purge = Action::StartJob {
        queue: QUEUE.into(),
        kind: JobKind::Purge,
    };
    replica.apply(EPOCH, &[request(1, publish(keyed)), request(2, purge)]);
    let mut left = vec![replica.machine.queue(QUEUE).unwrap().ready];
    while replica.machine.next_due() == Some(EPOCH) {
        replica.restart();
        replica.apply(EPOCH, &[]);
        left.push(replica.machine.queue(QUEUE).unwrap().ready);
    }
    assert_eq!(left, [2976, 1952, 928, 0]);
}

#[test]
fn an_expiry_spares_a_worker_that_has_registered_again_under_its_id() {
    let mut replica = Replica::default();
    replica.apply(EPOCH, &[register()]);
    let expiry = Command::Expire {
        worker: WORKER,
        renewal: replica.lease(WORKER).unwrap().renewal,
    };
    replica.apply(EPOCH, &[expiry.clone(), register(), expiry]);
    assert_eq!(replica.machine.leases().count(), 1);
}

#[test]
fn a_report_on_a_handler_that_was_never_registered_has_no_limits() {
    let worker = WorkerView {
        id: WORKER,
        name: "w".into(),
        attached: true,
        subscriptions: Vec::new(),
        open: Vec::new(),
        overrides: Vec::new(),
        pool: Some(PoolConfig {
            pool: PoolLimits::default(),
            handlers: vec![PoolLimits::default()],
        }),
    };
    assert_eq!(worker.limits(Some(0)), None);
}

/// Overflow is checked in release builds, where one would stop every replica at the same entry.
#[test]
fn the_largest_numbers_that_a_caller_can_send_overflow_nothing() {
    let mut replica = Replica::default();
    let longest = latchq_limits::MAX_DURATION;
    let rate = Rate {
        count: NonZeroU32::MIN,
        per: longest,
    };
    let set = Action::SetQueue {
        queue: QUEUE.into(),
        changes: vec![
            Setting::Backoff(longest),
            Setting::MaxBackoff(longest),
            Setting::DedupWindow(longest),
            Setting::Ttl(Some(longest)),
            Setting::Rate(Some(rate)),
            Setting::MaxBytes(Some(NonZeroU64::MAX)),
        ],
    };
    let settlements = [Token::MIN, Token::MAX].map(|first_token| Settlement {
        first_token,
        count: u32::MAX,
        outcome: Outcome::Retry {
            after: None,
            error: "failed".into(),
        },
        abandoned: true,
    });
    let report = |sequence| Report {
        worker: WORKER,
        attachment: 1,
        sequence,
        settlements: settlements.to_vec(),
        recalls: vec![Recall {
            subscription: 0,
            from_token: Token::MAX,
            epoch: Epoch::MAX,
        }],
        credits: vec![Credit {
            subscription: 0,
            slots: u32::MAX,
            window: latchq_limits::MAX_WINDOW,
        }],
        pool: None,
    };
    let filter = DeadFilter {
        id: Some(MessageId::MAX),
        within: Some(Duration::from_millis(u64::MAX)),
        limit: Some(u64::MAX),
        until: Some(Time::MAX),
        ..DeadFilter::default()
    };
    let redrive = Action::StartJob {
        queue: QUEUE.into(),
        kind: JobKind::Redrive(filter.clone(), Some(rate)),
    };
    let produce = Command::Produce {
        producer: ProducerId::MAX,
        sequence: u64::MAX,
        confirmed: u64::MAX,
        parts: Vec::new(),
    };
    let open_producer = Command::OpenProducer {
        producer: ProducerId::MAX,
    };

    let messages = publish(vec![Options::PLAIN; 2]);
    replica.apply(
        EPOCH,
        &[register(), request(1, set), request(2, messages), open_producer],
    );
    for (sequence, time) in [
        (1, EPOCH),
        (2, EPOCH),
        (u64::MAX, EPOCH),
        (3, Time::MAX),
        (4, Time::MAX),
    ] {
        let report = Command::Report(report(sequence));
        replica.apply(time, &[report, request(sequence, redrive.clone()), produce.clone()]);
        let machine = &replica.machine;
        assert_eq!(machine.outbox(WORKER, 1, Token::MAX, u64::MAX).unwrap().grants, []);
        assert_eq!(
            machine.scan_dead(QUEUE, &filter, MessageId::MAX, time).unwrap().found,
            []
        );
    }
    assert_eq!(replica.machine.queue(QUEUE).unwrap().dead, 2, "both have expired");
}
