//! The random steps that a run is made of.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use latchq_machine::*;
use proptest::prelude::*;

pub const QUEUES: [&str; 2] = ["q0", "q1"];
pub const WORKERS: usize = 3;

#[derive(Clone, Debug)]
pub enum Step {
    Publish {
        to: usize,
        options: Vec<Options>,
    },
    Attach(usize),
    Credit {
        worker: usize,
        subscription: u16,
        slots: u32,
        prefetch: u32,
    },
    Settle {
        worker: usize,
        nth: usize,
        count: u32,
        outcome: Outcome,
    },
    Recall {
        worker: usize,
        nth: usize,
    },
    Leave(usize),
    Expire(usize),
    Act(Action),
    Wait(u64),
    Checkpoint,
    Restart,
}

fn options() -> impl Strategy<Value = Options> {
    let rarely = |range| prop_oneof![3 => Just(0u64), 1 => range];
    let varied = (3..6u8, rarely(1..4u64), rarely(1..6), rarely(1..3000), rarely(1..9000)).prop_map(
        |(priority, key, dedup, delay_ms, ttl_ms)| Options {
            priority,
            key: NonZeroU64::new(key),
            dedup: (dedup > 0).then_some(DedupId([dedup as u8; 16])),
            delay_ms,
            ttl_ms,
        },
    );
    prop_oneof![Just(Options::PLAIN), varied]
}

fn action() -> impl Strategy<Value = Action> {
    let by = || "ann".to_owned();
    let queue = || prop::sample::select(&QUEUES[..]).prop_map(str::to_owned);
    let target = || {
        prop::sample::select(vec![
            Target::CLUSTER,
            Target::queue("q0"),
            Target::consumer("q1"),
            Target::worker("w0"),
            Target::named("gate"),
        ])
    };
    let millis = || (1..4000u64).prop_map(Duration::from_millis);
    let rate = || {
        prop::option::weighted(
            0.3,
            (1..50u32).prop_map(|count| Rate {
                count: NonZeroU32::new(count).unwrap(),
                per: Duration::from_secs(1),
            }),
        )
    };
    let filter = || {
        (prop::option::weighted(0.3, 1..30u64), prop::option::of(1..5u64)).prop_map(|(id, limit)| DeadFilter {
            id: id.map(MessageId),
            limit,
            ..DeadFilter::default()
        })
    };
    let job = prop_oneof![
        1 => Just(JobKind::Purge),
        1 => filter().prop_map(JobKind::PurgeDead),
        3 => (filter(), rate()).prop_map(|(filter, rate)| JobKind::Redrive(filter, rate)),
    ];
    let changes = (
        1..4u16,
        0..4u32,
        rate(),
        prop_oneof![Just(0), 5..60u64],
        prop::option::weighted(0.2, millis()),
    )
        .prop_map(|(attempts, in_flight, rate, messages, ttl)| {
            vec![
                Setting::MaxAttempts(attempts),
                Setting::MaxInFlight(NonZeroU32::new(in_flight)),
                Setting::Rate(rate),
                Setting::MaxMessages(NonZeroU64::new(messages)),
                Setting::Ttl(ttl),
                Setting::DedupWindow(Duration::from_secs(3)),
            ]
        });
    prop_oneof![
        2 => (target(), prop::option::weighted(0.8, millis())).prop_map(move |(target, lasts)| {
            let targets = vec![target];
            let reason = String::new();
            Action::Pause(Pause { targets, hold: by(), owner: by(), reason, lasts, renew: false })
        }),
        4 => target().prop_map(move |target| Action::Resume { targets: vec![target], holds: vec![by()], by: by() }),
        2 => Just(Action::OpenLatch { target: Target::named("gate"), by: by() }),
        1 => Just(Action::ResetLatch { latch: "gate".into(), by: by() }),
        2 => (queue(), changes).prop_map(|(queue, changes)| Action::SetQueue { queue, changes }),
        3 => (queue(), job).prop_map(|(queue, kind)| Action::StartJob { queue, kind }),
    ]
}

pub fn step() -> impl Strategy<Value = Step> {
    let outcome = prop_oneof![
        5 => Just(Outcome::Done),
        3 => Just(Outcome::Retry { after: None, error: "failed".into() }),
        1 => Just(Outcome::Snooze { after: None }),
        1 => Just(Outcome::Reject { error: "bad".into() }),
        1 => Just(Outcome::GiveBack),
    ];
    let options = prop_oneof![
        prop::collection::vec(options(), 1..8),
        (1..20usize).prop_map(|count| vec![Options::PLAIN; count])
    ];
    prop_oneof![
        8 => (0..3usize, options).prop_map(|(to, options)| Step::Publish { to, options }),
        2 => (0..WORKERS).prop_map(Step::Attach),
        6 => (0..WORKERS, 0..2u16, 0..4u32, 0..8u32)
            .prop_map(|(worker, subscription, slots, prefetch)| Step::Credit { worker, subscription, slots, prefetch }),
        20 => (0..WORKERS, 0..8usize, 1..5u32, outcome)
            .prop_map(|(worker, nth, count, outcome)| Step::Settle { worker, nth, count, outcome }),
        1 => (0..WORKERS, 0..8usize).prop_map(|(worker, nth)| Step::Recall { worker, nth }),
        1 => (0..WORKERS).prop_map(Step::Leave),
        1 => (0..WORKERS).prop_map(Step::Expire),
        6 => action().prop_map(Step::Act),
        6 => (0..1500u64).prop_map(Step::Wait),
        2 => Just(Step::Checkpoint),
        2 => Just(Step::Restart),
    ]
}
