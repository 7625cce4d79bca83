use std::path::Path;
use std::process::Command;

use latchq_faults::{BUG_VARIABLE, Bug};

struct Simulated {
    passed: bool,
    stdout: String,
    stderr: String,
}

fn simulate(arguments: &str, bug: Option<Bug>) -> Simulated {
    let mut command = Command::new(env!("CARGO_BIN_EXE_latchq-simulation"));
    let output = command
        .args(arguments.split(' '))
        .envs(bug.map(|bug| (BUG_VARIABLE, format!("{bug:?}"))))
        .output()
        .unwrap();
    Simulated {
        passed: output.status.success(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

#[test]
fn the_promises_hold_and_every_fault_fires() {
    let Simulated { passed, stdout, stderr } = simulate("--seeds 100", None);
    assert!(passed, "{stderr}");
    let expected = [
        "commands lost",
        "commands repeated",
        "responses lost",
        "streams broken",
        "leases that ran out",
        "leader changes",
        "deliveries lost with a lease",
        "nodes restored from a checkpoint",
        "snapshots installed",
        "upgrades",
        "clean drains",
        "drains with a loss",
    ];
    for event in expected {
        assert!(stdout.contains(event), "no {event} in\n{stdout}");
    }
}

#[test]
#[ignore = "`make test` builds the stand-in for the next release, and runs it"]
fn the_promises_hold_through_an_upgrade_to_the_next_release() {
    let next = Path::new(env!("CARGO_BIN_EXE_latchq-simulation")).with_file_name("../next/latchq-simulation");
    let output = Command::new(next).args(["--seeds", "100"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    // To rules 2 and to rules 3, in each seed.
    assert!(String::from_utf8_lossy(&output.stdout).contains(" 200 upgrades"));
}

#[test]
fn a_seed_replays_exactly() {
    let trace = |seed| simulate(&format!("--seed {seed} --trace"), None).stdout;
    assert!(trace(7) == trace(7) && trace(7) != trace(8));
}

#[test]
fn each_planted_bug_breaks_its_promise() {
    let bugs = [
        (Bug::NoProducerDedup, 2),
        (Bug::LeaseIgnored, 2),
        (Bug::GrantPastLatch, 3),
        (Bug::EarlyDrain, 4),
        (Bug::PoolOverBound, 5),
        (Bug::LostRetryCount, 6),
        (Bug::DeadLetterDropped, 7),
    ];
    for (bug, promise) in bugs {
        let Simulated { passed, stderr, .. } = simulate("--seeds 300", Some(bug));
        assert!(
            !passed && stderr.contains(&format!("promise {promise}:")),
            "{bug:?}: {stderr}"
        );
    }
}
