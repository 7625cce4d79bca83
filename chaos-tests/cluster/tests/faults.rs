//! Short runs on real clusters. A run fails if a promise breaks, a fault never fires or the traffic is too thin.

use std::path::Path;
use std::process::Command;

use latchq_faults::{BUG_VARIABLE, Bug};

/// Whether it passed, and what it said. A fault that needs root is skipped, by name, without it.
fn chaos(arguments: &str, bug: Option<Bug>) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_latchq-chaos"));
    let scratch = tempfile::tempdir().unwrap();
    if let Some(bug) = bug {
        command
            .env(BUG_VARIABLE, format!("{bug:?}"))
            .arg("--out")
            .arg(scratch.path());
    }
    let output = command.args(arguments.split_whitespace()).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    for skipped in said.lines().filter(|line| line.starts_with("skipping")) {
        // Past the test runner's capture.
        std::io::Write::write_all(&mut std::io::stderr(), format!("{skipped}\n").as_bytes()).unwrap();
    }
    (output.status.success(), said)
}

fn survives(arguments: &str) {
    let (passed, said) = chaos(arguments, None);
    assert!(passed, "{said}");
}

/// A bug shows only if a fault lands at the right moment, so it gets several runs.
fn is_caught(bug: Bug, faults: &str, by: &str) {
    let mut said = String::new();
    for seed in 1..=8 {
        said = chaos(
            &format!("--seed {seed} --duration {}s --faults {faults}", 2 * seed),
            Some(bug),
        )
        .1;
        if said.contains(by) || said.starts_with("skipping") {
            return;
        }
    }
    panic!("{bug:?} was not caught by {by}: {said}");
}

#[test]
fn nothing_stays_in_flight_after_flapping_links_and_forced_elections() {
    survives("--seed 14 --duration 5s --faults flapping-links,transfer-leader,one-way-partition,packet-loss");
}

#[test]
fn what_was_confirmed_survives_a_power_cut_to_every_node() {
    survives("--seed 20 --duration 6s --faults power-loss-all");
}

#[test]
fn a_damaged_node_never_leads_with_data_missing_and_a_full_disk_loses_nothing() {
    survives("--seed 21 --duration 1s --faults flipped-bit,shortened-file,missing-file,disk-low,disk-full");
}

#[test]
fn replicas_agree_after_kill_upon_kill() {
    survives("--seed 22 --duration 8s --faults kill-one,kill-all,crash-before-flush,crash-after-checkpoint");
}

#[test]
fn five_nodes_ride_out_freezes_partitions_and_changes_of_membership() {
    survives(
        "--seed 5 --nodes 5 --duration 1s --faults freeze-node,freeze-worker,partial-partition,clock-jump,remove-node",
    );
}

#[test]
#[ignore = "`make test` builds the stand-in for the next release, and runs it"]
fn nodes_swap_between_this_and_the_next_release_amid_faults() {
    let this_build = Path::new(env!("CARGO_BIN_EXE_latchq-chaos"));
    let output = Command::new(this_build.with_file_name("../next/latchq-chaos"))
        .args("--seed 3 --duration 25s --faults swap-binary,swap-binary,kill-one,wipe-node,partition".split(' '))
        .arg("--previous-release")
        .arg(this_build.with_file_name("latchq"))
        .output()
        .unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        output.status.success() && said.contains("upgraded to rules 3"),
        "{said}"
    );
}

#[test]
fn a_missing_fsync_is_caught() {
    is_caught(Bug::NoFsync, "power-loss-all", "promise 1:");
}

#[test]
#[ignore = "`make chaos` runs it; the simulation catches the same bugs sooner"]
fn every_other_planted_bug_is_caught() {
    is_caught(Bug::NoProducerDedup, "reset-connections", "promise 2:");
    is_caught(Bug::LeaseIgnored, "cut-off-worker", "promise 2:");
    is_caught(Bug::GrantPastLatch, "transfer-leader", "promise 3:");
    is_caught(Bug::EarlyDrain, "transfer-leader", "promise 4:");
    is_caught(Bug::PoolOverBound, "transfer-leader", "promise 5:");
    is_caught(Bug::LostRetryCount, "transfer-leader", "promise 6:");
    is_caught(Bug::DeadLetterDropped, "transfer-leader", "promise 7:");
}
