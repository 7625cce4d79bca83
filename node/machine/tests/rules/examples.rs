//! Rules that a script cannot reach: faults that stop a replica, and commands by the thousand or out of turn.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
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
fn a_replica_stops_on_rules_that_it_does_not_know() {
    let mut entry = Entry::encode(EPOCH, Witness::default(), [].into_iter()).to_vec();
    entry[0] = VERSION + 1;
    assert!(matches!(Entry::decode(&entry.into()), Err(Fault::UnknownVersion(_))));
    let (key, totals) = Machine::default().take_changes().remove(0);
    let mut totals = totals.unwrap().encode();
    totals[0] = VERSION + 1;
    assert!(matches!(
        Machine::restore([(key, totals)]),
        Err(Fault::UnknownVersion(_))
    ));
}

#[test]
fn a_replica_stops_when_its_grants_differ_from_the_leaders() {
    let (mut replica, credits) = (
        Replica::default(),
        vec![Credit {
            subscription: 0,
            slots: 1,
            window: 1,
        }],
    );
    let credit = Command::Report(Report {
        worker: WORKER,
        attachment: 1,
        sequence: 1,
        credits,
        ..Report::default()
    });
    replica.apply(EPOCH, &[register(), credit, request(1, publish(vec![Options::PLAIN]))]);
    assert_eq!(replica.deliveries(WORKER, 1, 0).len(), 1);
    let (own, machine) = (replica.machine.witness(), &mut replica.machine);
    assert!(
        machine
            .apply(Entry {
                witness: own,
                ..Entry::default()
            })
            .is_ok()
    );
    let other = Witness {
        digest: own.digest + 1,
        ..own
    };
    assert!(matches!(
        machine.apply(Entry {
            witness: other,
            ..Entry::default()
        }),
        Err(Fault::Diverged(_))
    ));
}

#[test]
fn a_retry_that_outlives_its_record_is_refused_and_undoes_nothing() {
    let (mut replica, by) = (Replica::default(), || "ann".to_owned());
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
        renewal: replica.machine.leases().next().unwrap().1,
    };
    replica.apply(EPOCH, &[expiry.clone(), register(), expiry]);
    assert_eq!(replica.machine.leases().count(), 1);
}

#[test]
fn a_report_on_a_handler_that_was_never_registered_has_no_limits() {
    let stats = Some(PoolStats {
        handlers: vec![PoolUse::default()],
        ..Default::default()
    });
    let (name, subscriptions, open, overrides) = Default::default();
    let worker = WorkerView {
        id: WorkerId(1),
        attached: true,
        name,
        subscriptions,
        open,
        overrides,
        stats,
    };
    assert_eq!(worker.limits(Some(0)), None);
}
