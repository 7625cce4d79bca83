//! Recorded logs. `recordings/rules-N` holds entries that ran under rules N, and the checkpoints that they led to.

use std::collections::BTreeSet;
use std::time::Duration;

use latchq_machine::*;
use serde::{Deserialize, Serialize};

use crate::replica::{EPOCH, Replica};
use crate::{golden, properties};

#[derive(Serialize, Deserialize)]
pub enum Recorded {
    Entry(Vec<u8>),
    /// The records that changed since the last one.
    Checkpoint(Vec<(Vec<u8>, Option<Vec<u8>>)>),
}

fn rare_commands() -> Vec<Recorded> {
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
        replica.apply(now, commands);
        replica.checkpoint();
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
    let settle = |first_token, outcome| Settlement {
        first_token,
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
        let (hold, owner, reason) = (format!("h{hold}"), "ann".into(), String::new());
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
        renewal: 4,
    }]);
    apply(&[Command::Settle {
        worker: WorkerId(1),
        settlements: vec![settle(4, Outcome::Done)],
    }]);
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

    let used = |min, max| PoolUse {
        configured: PoolLimits {
            min,
            max,
            idle_timeout: Duration::from_secs(60),
        },
        size: 1,
        busy: 2,
        peak: 3,
        peak_busy: 4,
        waits: 5,
        wait_time: Duration::from_millis(6),
        created: 7,
        idle_timeouts: 8,
        handled: 9,
        handler_time: Duration::from_millis(10),
    };
    let cpu = Some(Cpu {
        used_millicores: 300,
        available_millicores: 2000,
    });
    let stats = Some(PoolStats {
        pool: used(2, 8),
        handlers: vec![used(1, 4)],
        cpu,
    });
    let report = Report {
        worker: WorkerId(2),
        attachment: 1,
        sequence: 1,
        stats,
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

#[test]
#[ignore = "run it once for each new rules number"]
fn record_the_current_rules() {
    let mut runs = golden::recordings();
    runs.extend(properties::recordings());
    runs.push(rare_commands());
    std::fs::create_dir_all("tests/rules/recordings").unwrap();
    std::fs::write(
        format!("tests/rules/recordings/rules-{VERSION}"),
        postcard::to_stdvec(&runs).unwrap(),
    )
    .unwrap();
}
