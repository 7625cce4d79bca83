//! The checkers on made-up histories. `tests/faults.rs` shows them on real ones, with planted bugs.

use super::*;
use crate::traffic::{KEYED, Plan};

fn publish(name: Name) -> Event {
    let queues = vec![KEYED.to_owned()];
    let key = Some("k".to_owned());
    Event::Publishing(Publish {
        name,
        producer: 0,
        queues,
        key,
        plan: Plan::Succeed,
        may_expire: false,
    })
}

fn start(name: Name, fence: u64, worker: &str) -> Event {
    Event::Started(Start {
        worker: worker.to_owned(),
        queue: KEYED.to_owned(),
        id: name,
        attempt: 1,
        fence,
        name,
    })
}

fn done(fence: u64) -> Event {
    Event::Ended {
        fence,
        ending: Ending::Done,
    }
}

fn held() -> Event {
    Event::Held {
        hold: "h".to_owned(),
        gate: Gate::Cluster,
        until: Moment::MAX,
    }
}

fn drained(lost: &[&str]) -> Event {
    Event::Drained {
        hold: "h".to_owned(),
        lost_workers: lost.iter().map(ToString::to_string).collect(),
    }
}

fn broken(events: impl IntoIterator<Item = Event>) -> Vec<String> {
    let violations = check(&Vec::from_iter((1..).map(|nth| 10 * nth).zip(events)), true).violations;
    let checks = violations
        .iter()
        .map(|violation| violation.split(':').next().unwrap().to_owned());
    checks.filter(|check| check != "too little traffic").collect()
}

#[test]
fn a_confirmed_message_must_be_seen_and_an_unknown_one_need_not() {
    assert_eq!(
        broken([publish(1), publish(2), Event::Confirmed { name: 1, id: 1 }]),
        ["promise 1"]
    );
}

#[test]
fn a_key_runs_in_order_and_one_at_a_time() {
    assert!(
        broken([
            publish(1),
            publish(2),
            start(1, 1, "a"),
            done(1),
            start(2, 2, "b"),
            done(2)
        ])
        .is_empty()
    );
    assert_eq!(
        broken([
            publish(1),
            publish(2),
            start(2, 1, "a"),
            done(1),
            start(1, 2, "b"),
            done(2)
        ]),
        ["promise 2"]
    );
    assert_eq!(
        broken([
            publish(1),
            publish(2),
            start(1, 1, "a"),
            start(2, 2, "b"),
            done(1),
            done(2)
        ]),
        ["promise 2"]
    );
}

#[test]
fn only_a_grant_that_may_have_come_before_a_hold_may_start_after_it() {
    assert!(broken([publish(1), held(), start(1, 1, "a"), done(1)]).is_empty());
    assert_eq!(broken([held(), publish(1), start(1, 1, "a"), done(1)]), ["promise 3"]);
}

#[test]
fn a_handler_outlasts_a_drain_only_if_it_was_frozen_and_the_drain_says_so() {
    let frozen = |worker: &str| Event::Frozen {
        worker: worker.to_owned(),
    };
    let history = |worker, lost| {
        broken([
            publish(1),
            start(1, 1, "a"),
            frozen(worker),
            held(),
            drained(lost),
            done(1),
        ])
    };
    assert!(history("a", &["a"]).is_empty());
    assert_eq!(history("a", &[]), ["promise 4"]);
    assert_eq!(history("b", &["a"]), ["promise 4"]);
}

#[test]
fn a_stale_read_is_not_linearizable_and_an_unknown_call_may_take_effect_late() {
    let call = |called, operation, result| {
        Event::LatchCall(LatchCall {
            latch: "l".to_owned(),
            called,
            operation,
            result,
        })
    };
    let taken = Some(LatchResult::Taken);
    let read = |called, holds| call(called, Operation::Read, Some(LatchResult::Holds(holds)));
    assert!(broken([call(1, Operation::Take(1), taken), read(5, 0)]).is_empty());
    assert_eq!(
        broken([call(1, Operation::Take(1), taken), read(15, 0)]),
        ["not linearizable"]
    );
    assert!(broken([call(1, Operation::Take(1), None), read(15, 0), read(25, 1)]).is_empty());
    assert_eq!(
        broken([call(1, Operation::Take(1), None), read(15, 1), read(25, 0)]),
        ["not linearizable"]
    );
}

#[test]
fn a_run_with_no_traffic_fails() {
    assert!(check(&[], true).violations[0].starts_with("too little traffic"));
}
