//! A run of the commands and refusals that neither the scripts nor the random steps reach.

use std::collections::BTreeSet;
use std::time::Duration;

use latchq_machine::*;

use super::Recorded;
use crate::replica::{EPOCH, Replica};

pub fn record() -> Vec<Recorded> {
    let mut replica = Replica::default();
    let mut nonce = 0;
    let mut request = |action| {
        nonce += 1;
        Command::Request {
            id: RequestId { made: EPOCH, nonce },
            action,
        }
    };
    let mut now = EPOCH;
    let mut apply = |commands: &[Command]| {
        now = now + Duration::from_millis(10);
        let answers = replica.apply(now, commands).answers;
        replica.checkpoint();
        answers
    };
    let attach = |worker, name: &str| Attach {
        worker: WorkerId(worker),
        attachment: 1,
        register: true,
        name: name.into(),
        lease: Duration::from_secs(10),
        subscriptions: vec![Subscribe {
            queue: "orders".into(),
            consumer: "bill".into(),
            latches: BTreeSet::new(),
        }],
    };
    let part = |destination, bodies: &[&[u8]]| Part {
        destination,
        chunk: bodies.iter().collect(),
        options: Vec::new(),
    };
    let settle = |token, outcome| Settlement {
        first_token: Token(token),
        count: 1,
        outcome,
        abandoned: false,
    };
    let wide = || Destination::Topic("wide".into());
    let large = vec![0; (1 << 20) + 1];

    let subscribes = (0..257).map(|queue| Action::Subscribe {
        topic: "wide".into(),
        queue: format!("q{queue}"),
    });
    apply(&Vec::from_iter(subscribes.map(&mut request)));
    let pauses = (0..257).map(|hold| {
        let hold = format!("h{hold}");
        let owner = "ann".into();
        let reason = String::new();
        Action::Pause(Pause {
            targets: vec![Target::queue("q0")],
            hold,
            owner,
            reason,
            lasts: None,
            renew: false,
        })
    });
    apply(&Vec::from_iter(pauses.map(&mut request)));
    apply(&[request(Action::Publish(part(wide(), &[&large])))]);

    apply(&[request(Action::Publish(part(
        Destination::Queue("orders".into()),
        &[&b"m"[..]; 6],
    )))]);
    apply(&[Command::Receive {
        attach: attach(1, "unary"),
        most: 5,
    }]);
    let settlements = vec![
        settle(1, Outcome::DoneThen(vec![part(wide(), &[&large])])),
        settle(
            2,
            Outcome::DoneThen(vec![part(Destination::Topic("unheard".into()), &[b"m"])]),
        ),
        settle(
            3,
            Outcome::Reject {
                error: "trace\nno stock".into(),
            },
        ),
    ];
    apply(&[Command::Settle {
        worker: WorkerId(1),
        settlements,
    }]);
    apply(&[Command::Expire {
        worker: WorkerId(1),
        renewal: 5,
    }]);
    let late = apply(&[Command::Settle {
        worker: WorkerId(1),
        settlements: vec![settle(4, Outcome::Done)],
    }]);
    assert_eq!(late, [Ok(Reply::AlreadyGone)]);
    let filter = DeadFilter {
        id: None,
        text: Some("stock".into()),
        within: Some(Duration::from_secs(60)),
        limit: Some(9),
        reason: Some(DeadReason::Rejected),
        error: Some("no stock".into()),
        until: Some(EPOCH + Duration::from_secs(1)),
    };
    apply(&[request(Action::StartJob {
        queue: "orders".into(),
        kind: JobKind::Redrive(filter, None),
    })]);

    let limits = |min, max| PoolLimits {
        min,
        max,
        idle_timeout: Duration::from_secs(60),
    };
    let pool = Some(PoolConfig {
        pool: limits(2, 8),
        handlers: vec![limits(1, 4)],
    });
    let report = Report {
        worker: WorkerId(2),
        attachment: 1,
        sequence: 1,
        pool,
        ..Report::default()
    };
    apply(&[Command::Attach(attach(2, "app")), Command::Report(report)]);
    let changes = [
        (None, Some(9), None),
        (None, None, Some(0)),
        (Some("bill"), Some(5), None),
        (Some("bill"), Some(3), None),
        (Some("unknown"), Some(1), None),
    ];
    for (consumer, min, max) in changes {
        let change = PoolOverride {
            min,
            max,
            idle_timeout: Some(Duration::from_secs(5)),
        };
        let consumer = consumer.map(Into::into);
        apply(&[request(Action::SetPool {
            worker: "app".into(),
            consumer,
            reset: false,
            change,
        })]);
    }
    replica.recording
}
