//! The rules number, the replicated limits, and what lets two releases share one log.

use latchq_machine::*;
use minicbor::Encode;

use crate::replica::{EPOCH, Replica};
use crate::store::take_changes;

const NEXT: Rules = Rules(Rules::NEWEST.0 + 1);

fn entry(machine: &Machine, commands: Vec<Command>) -> Entry {
    Entry {
        time: EPOCH,
        digest: machine.digest(),
        commands,
    }
}

fn request(nonce: u64, action: Action) -> Command {
    let id = RequestId { made: EPOCH, nonce };
    Command::Request { id, action }
}

fn make_queue(nonce: u64) -> Command {
    let queue = format!("q{nonce}");
    let changes = Vec::new();
    request(nonce, Action::SetQueue { queue, changes })
}

#[test]
fn the_limits_and_defaults_are_those_in_the_log() {
    let mut limits = Limits::of_this_release();
    limits.queues = 1;
    limits.default_settings.max_attempts = 7;
    let upgrade = Command::Upgrade {
        rules: Rules::NEWEST,
        limits: Box::new(limits),
    };
    let mut machine = Machine::default();
    machine.apply(entry(&machine, vec![upgrade])).unwrap();
    let records = take_changes(&mut machine).into_iter();
    let mut machine = Machine::restore(records.map(|(key, value)| (key, value.unwrap()))).unwrap();

    // Another leader's upgrade to the same rules changes nothing.
    let commands = vec![Command::upgrade(Rules::NEWEST), make_queue(1), make_queue(2)];
    let answers = machine.apply(entry(&machine, commands)).unwrap().answers;
    let too_many = Refusal::TooMany {
        what: Counted::Queues,
        limit: 1,
    };
    assert_eq!(answers, [Ok(Reply::Done), Ok(Reply::Done), Err(too_many)]);
    assert_eq!(machine.queue("q1").unwrap().settings.max_attempts, 7);
}

#[test]
fn a_limit_that_an_upgrade_raises_holds_alike_on_running_and_restarted_replicas() {
    let worker = WorkerId(1);
    let attach = Attach {
        worker,
        attachment: 1,
        register: true,
        name: "w".into(),
        subscriptions: vec![Subscribe {
            queue: "orders".into(),
            ..Subscribe::default()
        }],
        ..Attach::default()
    };
    let credit = Report {
        worker,
        attachment: 1,
        sequence: 1,
        credits: vec![Credit {
            subscription: 0,
            slots: 1,
            window: 100,
        }],
        ..Report::default()
    };
    let publish = |nonce, count| {
        let body = vec![0; 8 << 20];
        let part = Part {
            destination: Destination::Queue("orders".into()),
            chunk: std::iter::repeat_n(&body, count).collect(),
            options: Vec::new(),
        };
        request(nonce, Action::Publish(part))
    };
    let mut limits = Box::new(Limits::of_this_release());
    limits.prefetch_bytes *= 2;
    let upgrade = Command::Upgrade {
        rules: Rules::NEWEST,
        limits,
    };

    let mut running = Machine::default();
    let fill_prefetch = vec![Command::Attach(attach), Command::Report(credit), publish(1, 4)];
    for commands in [fill_prefetch, vec![upgrade]] {
        running.apply(entry(&running, commands)).unwrap();
    }
    let records = take_changes(&mut running).into_iter();
    let mut restarted = Machine::restore(records.filter_map(|(key, value)| Some((key, value?)))).unwrap();
    for machine in [&mut running, &mut restarted] {
        machine.apply(entry(machine, vec![publish(2, 1)])).unwrap();
        assert_eq!(machine.queue("orders").unwrap().in_flight, 5);
    }
}

#[test]
fn the_rules_never_go_back() {
    let mut replica = Replica::default();
    replica.apply(EPOCH, &[Command::upgrade(Rules::FIRST)]);
    assert_eq!(replica.machine.rules(), Rules::NEWEST);
}

#[test]
fn a_replica_stops_unchanged_at_an_upgrade_to_rules_that_it_does_not_know() {
    let mut machine = Replica::default().machine;
    let before = machine.fingerprint();
    let fault = machine.apply(entry(&machine, vec![make_queue(1), Command::upgrade(NEXT)]));
    assert!(matches!(fault, Err(Fault::UnknownRules(NEXT))));
    assert_eq!(machine.fingerprint(), before);
}

#[test]
fn a_checkpoint_under_unknown_rules_is_refused() {
    let (key, totals) = take_changes(&mut Replica::default().machine).remove(0);
    let mut totals = totals.unwrap();
    // The head of the map, the number of its first field, and then the rules.
    assert_eq!(totals[1..3], [0, Rules::NEWEST.0 as u8]);
    totals[2] += 1;
    assert!(matches!(
        Machine::restore([(key, totals)]),
        Err(Fault::UnknownRules(NEXT))
    ));
}

#[test]
fn an_entry_of_an_unknown_format_is_refused() {
    let mut entry = Entry::encode(EPOCH, StateDigest::default(), [].into_iter()).to_vec();
    entry[0] += 1;
    assert!(matches!(Entry::decode(&entry.into()), Err(Fault::UnknownFormat(3))));
}

#[test]
fn a_replica_stops_when_its_answers_differ_from_the_leaders() {
    let delete_topic = |topic: &str| request(1, Action::DeleteTopic { topic: topic.into() });
    let mut leader = Replica::default();
    let mut follower = Replica::default();
    leader.apply(EPOCH, &[delete_topic("a")]);
    follower.apply(EPOCH, &[delete_topic("b")]);
    let fault = follower.machine.apply(entry(&leader.machine, Vec::new()));
    assert!(matches!(fault, Err(Fault::Diverged { entries: 2 })));
}

#[test]
fn a_field_from_a_later_release_is_skipped_and_costs_nothing_until_it_is_used() {
    #[derive(Encode)]
    #[cbor(map)]
    enum LaterCommand {
        #[n(6)]
        Detach {
            #[n(0)]
            worker: u64,
            #[n(1)]
            attachment: u64,
            #[n(9)]
            cause: Option<String>,
        },
    }
    let later = |cause| {
        encoding::encode(&LaterCommand::Detach {
            worker: 7,
            attachment: 2,
            cause,
        })
    };
    let today = Command::Detach {
        worker: WorkerId(7),
        attachment: 2,
    };
    assert_eq!(later(None), today.encode());
    let decoded: Command = encoding::decode(&later(Some("reset".into()))).unwrap();
    assert_eq!(decoded.encode(), today.encode());
}
