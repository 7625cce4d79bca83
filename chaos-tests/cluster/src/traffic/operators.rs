use std::time::Duration;

use latchq_client::{Client, Error, Target};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::*;
use crate::history::{self, Event, Gate, LatchCall, LatchResult, Moment, Operation};

/// A hold whose release was never confirmed must not stop the traffic for good.
const LONGEST_HOLD: Duration = Duration::from_secs(10);
/// Cluster time is the leader's, and a new leader's may be a little ahead.
const CLOCK_SLACK: Duration = Duration::from_millis(200);
/// Each shared latch is used for this long. Calls with unknown outcomes pile up in a check, so they are kept few.
const LATCH_TURN: Duration = Duration::from_secs(4);
const SHARED_HOLDS: [&str; 3] = ["a", "b", "c"];

pub(super) async fn pause_and_resume(mut actor: Actor, workers: Vec<String>) {
    while actor.rest(100..1200).await {
        let rng = &mut actor.rng;
        let gate = match rng.random_range(0..12) {
            0 => Gate::Cluster,
            1 => Gate::NamedLatch,
            2 | 3 => Gate::Worker(workers.choose(rng).expect("there are some").clone()),
            nth => Gate::Queue([PLAIN, KEYED, SLOW, UNARY, COPIES[1]][nth % 5].to_owned()),
        };
        let hold = format!("hold-{:08x}", rng.random::<u32>());
        let is_timed = rng.random_bool(0.2);
        let lasts = if is_timed { Duration::from_secs(1) } else { LONGEST_HOLD };
        // After an error the hold may stand, until its timer.
        let stop = actor.stop.clone();
        let _ = stop
            .run_until_cancelled(pause(&mut actor, gate, &hold, lasts, is_timed))
            .await;
    }
}

async fn pause(actor: &mut Actor, gate: Gate, hold: &str, lasts: Duration, is_timed: bool) -> Result<(), Error> {
    let target = match &gate {
        Gate::Cluster => Target::cluster(),
        Gate::NamedLatch => Target::latch(NAMED_LATCH),
        Gate::Worker(name) => Target::worker(name),
        // A queue's consumers are named after it.
        Gate::Queue(name) if actor.rng.random() => Target::consumer(name),
        Gate::Queue(name) => Target::queue(name),
    };
    let until = history::now() + (lasts - CLOCK_SLACK).as_micros() as u64;
    let held = actor
        .client
        .pause([target])
        .hold(hold)
        .lasts(lasts)
        .allow_lost()
        .take()
        .await?;
    actor.history.record(Event::Held {
        hold: hold.to_owned(),
        gate: gate.clone(),
        until,
    });
    // A pause of everything waits for the slow handlers, and would keep the traffic thin.
    let patience = if matches!(gate, Gate::Cluster) {
        Duration::from_millis(300)
    } else {
        3 * LEASE
    };
    if let Ok(Ok(drain)) = tokio::time::timeout(patience, held.drain(|_| {})).await {
        let lost_workers = drain.losses.into_iter().map(|loss| loss.worker).collect();
        actor.history.record(Event::Drained {
            hold: hold.to_owned(),
            lost_workers,
        });
        if let Gate::Queue(queue) = &gate
            && let Ok(queue) = actor.client.queue(queue).await
        {
            actor.history.record(Event::InFlightAfterDrain {
                hold: hold.to_owned(),
                count: queue.in_flight,
            });
        }
    }
    if !is_timed {
        actor.rest(50..400).await;
        actor.history.record(Event::Releasing { hold: hold.to_owned() });
        held.release().await?;
    }
    Ok(())
}

/// Takes, releases and reads the holds of a latch that others are using too.
pub(super) async fn share_latches(mut actor: Actor, started: Moment) {
    let mut made = String::new();
    while actor.rest(0..80).await {
        let latch = format!("shared-{}", (history::now() - started) / LATCH_TURN.as_micros() as u64);
        if made != latch && actor.client.open_latch(Target::latch(&latch)).await.is_err() {
            continue;
        }
        made.clone_from(&latch);
        let bit = 1 << actor.rng.random_range(0..SHARED_HOLDS.len());
        let operation = [Operation::Take(bit), Operation::Release(bit), Operation::Read][actor.rng.random_range(0..3)];
        let called = history::now();
        let result = match call(&actor.client, Target::latch(&latch), operation).await {
            Ok(result) => Some(result),
            Err(Error::Refused(why)) if why.contains("has no hold named") => Some(LatchResult::HeldByOthers),
            // It was made, so no order of the calls can explain this.
            Err(Error::NotFound(_)) => Some(LatchResult::Holds(u8::MAX)),
            Err(_) => None,
        };
        actor.history.record(Event::LatchCall(LatchCall {
            latch,
            called,
            operation,
            result,
        }));
    }
}

async fn call(client: &Client, target: Target, operation: Operation) -> Result<LatchResult, Error> {
    let name = |bit: u8| SHARED_HOLDS[bit.trailing_zeros() as usize];
    Ok(match operation {
        Operation::Take(bit) => client
            .pause([target])
            .hold(name(bit))
            .take()
            .await
            .map(|_| LatchResult::Taken)?,
        Operation::Release(bit) => {
            let resumed = client.resume([target], &[name(bit)]).await?;
            if resumed.changed {
                LatchResult::Released
            } else {
                LatchResult::AlreadyOpen
            }
        }
        Operation::Read => {
            let holds = client.latch(target).await?.holds;
            LatchResult::Holds(
                [1, 2, 4]
                    .into_iter()
                    .filter(|bit| holds.iter().any(|it| it.name == name(*bit)))
                    .sum(),
            )
        }
    })
}
