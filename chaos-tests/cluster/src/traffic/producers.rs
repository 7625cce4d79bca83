use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use latchq_client::{Destination, Error, Message};
use rand::RngExt;
use rand::distr::{Alphanumeric, SampleString};
use tokio::task::JoinSet;

use super::*;
use crate::history::{Event, Publish, name_of};

pub(super) async fn publish_mixed(mut actor: Actor, producer: usize) {
    let mut confirmations = JoinSet::new();
    while actor.rest(0..80).await {
        let burst = if actor.rng.random_bool(0.02) {
            50
        } else {
            actor.rng.random_range(1..4)
        };
        for _ in 0..burst {
            let to = match actor.rng.random_range(0..20) {
                0..9 => Destination::Queue(PLAIN),
                9..14 => Destination::Queue(KEYED),
                14..17 => Destination::Topic(TOPIC),
                17..19 => Destination::Queue(UNARY),
                _ => Destination::Queue(PARKED),
            };
            let millis = if actor.rng.random_bool(0.03) {
                100
            } else {
                actor.rng.random_range(0..5)
            };
            actor.publish(producer, to, millis, &mut confirmations).await;
        }
        while confirmations.try_join_next().is_some() {}
    }
    confirmations.join_all().await;
}

/// Keeps a message waiting, and no backlog.
pub(super) async fn publish_slow(mut actor: Actor, producer: usize) {
    let mut confirmations = JoinSet::new();
    while actor.rest(100..200).await {
        if actor.client.queue(SLOW).await.is_ok_and(|queue| queue.ready == 0) {
            let millis = actor.rng.random_range(LEASE..3 * LEASE).as_millis() as u64;
            actor
                .publish(producer, Destination::Queue(SLOW), millis, &mut confirmations)
                .await;
        }
    }
    confirmations.join_all().await;
}

impl Actor {
    async fn publish(&mut self, producer: usize, to: Destination<'_>, millis: u64, confirmations: &mut JoinSet<()>) {
        let rng = &mut self.rng;
        let odd_plans = [
            Plan::FailOnce,
            Plan::FailOnce,
            Plan::FailAlways,
            Plan::Reject,
            Plan::SnoozeAtTimes,
        ];
        let plan = odd_plans.get(rng.random_range(0..50)).copied().unwrap_or(Plan::Succeed);
        let filler_bytes = if rng.random_bool(0.01) {
            20_000
        } else {
            rng.random_range(20..200)
        };
        let body = Body {
            plan,
            millis,
            filler: Alphanumeric.sample_string(rng, filler_bytes),
        };
        let body = serde_json::to_vec(&body).expect("it is plain data");
        let name = name_of(&body);
        let message = Message::new(body);

        let key = (to == Destination::Queue(KEYED)).then(|| format!("key-{}", rng.random_range(0..40)));
        let option = if to == Destination::Queue(PLAIN) {
            rng.random_range(0..10)
        } else {
            9
        };
        let message = match option {
            0 => message.ttl(Duration::from_millis(300)),
            1 => message.delay(Duration::from_millis(rng.random_range(1..500))),
            2 => message.priority(rng.random_range(0..10)),
            _ => message.key(key.clone().unwrap_or_default()),
        };
        let queues = match to {
            Destination::Queue(queue) => vec![queue.to_owned()],
            Destination::Topic(_) => COPIES.map(str::to_owned).into(),
        };
        self.history.record(Event::Publishing(Publish {
            name,
            producer,
            queues,
            key,
            plan,
            may_expire: option == 0,
        }));
        let confirmation = self.client.send(to, message).await.expect("the message is valid");
        let history = self.history.clone();
        let disk_refusals = self.disk_refusals.clone();
        confirmations.spawn(async move {
            match confirmation.await {
                Ok(receipt) => history.record(Event::Confirmed { name, id: receipt.id }),
                Err(Error::OutcomeUnknown(_)) => {}
                Err(error) => {
                    if matches!(error, Error::Full(_)) {
                        disk_refusals.fetch_add(1, Relaxed);
                    }
                    history.record(Event::Refused {
                        name,
                        why: error.to_string(),
                    });
                }
            }
        });
    }
}
