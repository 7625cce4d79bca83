//! Recorded logs. `recordings/rules-N` holds entries that ran under rules N, and the checkpoints that they led to.
//!
//! If a replay fails, `apply` has changed without a new rules number, and nodes of two releases would diverge. Put the
//! change behind a new number, as `Rules` says, and record that:
//!
//! ```text
//! cargo test -p latchq-machine --test rules -- --ignored record_the_newest_rules
//! ```
//!
//! A recording of rules that have been released is never made again.

mod rare;

use std::io::Write;
use std::process::Command;

use latchq_faults::{BUG_VARIABLE, Bug};
use latchq_machine::{Entry, Limits, Machine, Rules, v1};
use serde::{Deserialize, Serialize};

use crate::store::{Changes, Records, write_changes};
use crate::{golden, properties};

const DIFFERS: &str = "`apply` has changed without a new rules number";

#[derive(Serialize, Deserialize)]
pub enum Recorded {
    Entry(Vec<u8>),
    /// The records that changed since the last one.
    Checkpoint(Changes),
}

fn path(rules: Rules) -> String {
    format!("tests/rules/recordings/rules-{rules}")
}

fn runs(rules: Rules) -> Vec<Vec<Recorded>> {
    let file = std::fs::read(path(rules)).unwrap_or_else(|error| panic!("rules {rules} have no recording: {error}"));
    postcard::from_bytes(&file).unwrap()
}

fn restore(records: &Records) -> Machine {
    let convert = |(key, value): (&Vec<u8>, &Vec<u8>)| {
        if key.as_slice() < v1::RECORD_KEYS_END {
            v1::convert_record(key, value).unwrap()
        } else {
            (key.clone(), value.clone())
        }
    };
    Machine::restore(records.iter().map(convert).collect::<Records>()).unwrap()
}

/// One machine replays the whole log. Another starts again from each recorded checkpoint, as an upgraded node does.
fn replay(run: Vec<Recorded>, which: &str) -> Machine {
    let mut straight = Machine::default();
    let mut restarted = Machine::default();
    let mut records = Records::new();
    for (step, recorded) in run.into_iter().enumerate() {
        let differs = format!("{DIFFERS}: see {which}, step {step}");
        match recorded {
            Recorded::Entry(bytes) => {
                // It carries the digest that the recording machine had.
                let entry = Entry::decode(&bytes.into()).unwrap();
                assert_eq!(straight.digest(), entry.digest, "{differs}");
                let effects = straight.apply(entry.clone()).unwrap();
                assert!(effects == restarted.apply(entry).unwrap(), "{differs}");
            }
            Recorded::Checkpoint(changes) => {
                write_changes(&mut records, &changes);
                restarted = restore(&records);
                assert_eq!(straight.fingerprint(), restarted.fingerprint(), "{differs}");
            }
        }
    }
    straight
}

#[test]
fn every_recorded_log_leads_to_its_recorded_states() {
    for rules in (Rules::FIRST.0..=Rules::NEWEST.0).map(Rules) {
        for (nth, run) in runs(rules).into_iter().enumerate() {
            let machine = replay(run, &format!("rules {rules}, run {nth}"));
            assert_eq!(machine.rules(), rules);
        }
    }
}

/// A cluster takes new limits only with new rules, so a changed limit would otherwise never reach one that exists.
#[test]
fn the_limits_are_those_that_the_newest_rules_were_recorded_with() {
    let recorded = replay(runs(Rules::NEWEST).remove(0), "the first run");
    assert_eq!(*recorded.limits(), Limits::of_this_release(), "{DIFFERS}");
}

#[test]
fn the_replay_fails_when_a_rule_is_changed() {
    let changes = [
        Bug::GrantPastLatch,
        Bug::LostRetryCount,
        Bug::NoProducerDedup,
        Bug::DeadLetterDropped,
    ];
    for change in changes {
        let replayed = Command::new(std::env::current_exe().unwrap())
            .arg("every_recorded_log_leads_to_its_recorded_states")
            .env(BUG_VARIABLE, format!("{change:?}"))
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&replayed.stdout);
        assert!(
            !replayed.status.success() && said.contains(DIFFERS),
            "{change:?}: {said}"
        );
    }
}

#[test]
#[ignore = "run it once for each new rules number"]
fn record_the_newest_rules() {
    let mut runs = golden::recordings();
    runs.extend(properties::recordings());
    runs.push(rare::record());
    let file = std::fs::File::create_new(path(Rules::NEWEST));
    let mut file = file.expect("remove the recording first, and only if no release has these rules");
    file.write_all(&postcard::to_stdvec(&runs).unwrap()).unwrap();
}
