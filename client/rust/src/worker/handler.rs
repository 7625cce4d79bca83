//! What a handler is given, and what it answers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use latchq_limits as limits;
use latchq_proto::{millis, v1};
use prost::Message as _;
use tokio_util::sync::CancellationToken;

use super::ids::Token;
use crate::{Destination, Message};

/// One message in a handler's hands.
#[derive(Clone, Debug, Default)]
pub struct Delivery {
    /// The queue that it came from.
    pub queue: Arc<str>,
    /// Unique within the queue, and the same on every attempt.
    pub id: u64,
    /// From 1. Only failures count.
    pub attempt: u32,
    /// Higher for each later delivery in the cluster. Store it with a result to refuse a late write from a lost worker.
    pub fence: u64,
    /// The bytes that were published.
    pub body: Bytes,
    /// Empty if it has none.
    pub key: String,
    /// The headers that were published.
    pub headers: BTreeMap<String, String>,
    /// In an `Arc`, because cloning the token itself would take a lock for every message.
    pub(super) stop: Arc<CancellationToken>,
}

impl Delivery {
    /// Whether the handler should end now: its timeout or the worker's grace has passed, or the lease has run out.
    pub fn should_stop(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Resolves when [`Delivery::should_stop`] turns true.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        CancellationToken::clone(&self.stop).cancelled_owned()
    }
}

/// What became of a message.
///
/// ```
/// use std::time::Duration;
///
/// use latchq_client::{Delivery, Outcome};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let node = latchq_node::Node::throwaway().await?;
/// # let client = node.client();
/// let bill = async |order: Delivery| match order.attempt {
///     1 => Outcome::retry("the bank is busy").after(Duration::from_millis(10)),
///     _ => Outcome::DONE,
/// };
/// let worker = client.worker().handle("orders", bill).stop_after(2).start().await?;
///
/// client.publish("orders", "2 lamps").await?;
/// worker.stopped().await?;
/// assert_eq!(client.queue("orders").await?.done, 1);
/// # Ok(node.stop().await?) }
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome(Option<Box<v1::Settlement>>);

impl Outcome {
    /// The message is finished.
    pub const DONE: Outcome = Outcome(None);

    fn of(outcome: v1::Outcome, error: &str) -> Outcome {
        let error = limits::clip_error(error).to_owned();
        Outcome(Some(Box::new(v1::Settlement {
            outcome: outcome.into(),
            error,
            ..Default::default()
        })))
    }

    /// Spends an attempt, and tries again after the queue's backoff. With no attempt left, it makes a dead letter.
    pub fn retry(error: impl std::fmt::Display) -> Outcome {
        Outcome::of(v1::Outcome::Retry, &format!("{error:#}"))
    }

    /// Tries again in a second, and spends no attempt.
    pub fn snooze() -> Outcome {
        Outcome::of(v1::Outcome::Snooze, "")
    }

    /// Makes a dead letter at once.
    pub fn reject(error: impl std::fmt::Display) -> Outcome {
        Outcome::of(v1::Outcome::Reject, &format!("{error:#}"))
    }

    /// Makes the message ready again at once, as if it had not been delivered.
    pub fn give_back() -> Outcome {
        Outcome::of(v1::Outcome::GiveBack, "")
    }

    /// A message that was told to stop before its handler began. That spends no attempt, even after a timeout.
    pub(super) fn unstarted() -> Outcome {
        Outcome::of(v1::Outcome::GiveBack, "its handler never began")
    }

    /// Sets when a retry or a snooze tries again.
    pub fn after(mut self, delay: Duration) -> Outcome {
        if let Some(settlement) = &mut self.0 {
            settlement.delay_ms = Some(millis(delay.min(limits::MAX_DURATION)));
        }
        self
    }

    /// Says that the work may be going on somewhere that the handler cannot stop it. Pauses report that as a loss.
    pub fn abandoned(mut self) -> Outcome {
        if let Some(settlement) = &mut self.0 {
            settlement.abandoned = true;
        }
        self
    }

    /// Overrules what a stopped handler returned. If it finished its work anyway, or never began, its own outcome
    /// stands. If it abandoned its work, this outcome says so too.
    pub(super) fn unless_done(self, returned: Outcome) -> Outcome {
        if returned.is_done() || returned == Outcome::unstarted() {
            return returned;
        }
        let was_abandoned = returned.0.is_some_and(|settlement| settlement.abandoned);
        if was_abandoned { self.abandoned() } else { self }
    }

    /// Publishes a message in the same atomic step as [`Outcome::DONE`], so that the next stage gets it exactly once.
    /// If its queue is full, nothing is published and this message is snoozed. Other outcomes publish nothing.
    ///
    /// ```
    /// use latchq_client::{Delivery, Outcome};
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let node = latchq_node::Node::throwaway().await?;
    /// # let client = node.client();
    /// let bill = async |order: Delivery| Outcome::DONE.publish("invoices", format!("for order {}", order.id));
    /// let worker = client.worker().handle("orders", bill).stop_after(1).start().await?;
    ///
    /// client.publish("orders", "2 lamps").await?;
    /// worker.stopped().await?;
    /// assert_eq!(client.queue("invoices").await?.ready, 1);
    /// # Ok(node.stop().await?) }
    /// ```
    pub fn publish<'a>(mut self, to: impl Into<Destination<'a>>, message: impl Into<Message>) -> Outcome {
        if self.is_done() {
            let done = || {
                Box::new(v1::Settlement {
                    outcome: v1::Outcome::Done.into(),
                    ..Default::default()
                })
            };
            let part = v1::Part {
                destination: Some(to.into().to_wire()),
                messages: vec![message.into().0],
            };
            self.0.get_or_insert_with(done).follow_ups.push(part);
        }
        self
    }

    fn is_done(&self) -> bool {
        self.0
            .as_ref()
            .is_none_or(|settlement| settlement.outcome() == v1::Outcome::Done)
    }

    /// `None` is a plain done. Follow-ups that a node would refuse turn it into a failed attempt.
    pub(super) fn into_settlement(self, token: Token) -> Option<v1::Settlement> {
        let settlement = *self.0?;
        match check_follow_ups(&settlement) {
            Ok(()) => Some(v1::Settlement {
                first_token: token.0,
                count: 1,
                ..settlement
            }),
            Err(cause) => Outcome::retry(format_args!("cannot publish a follow-up: {cause}")).into_settlement(token),
        }
    }
}

fn check_follow_ups(settlement: &v1::Settlement) -> Result<(), String> {
    v1::Part::check_all(&settlement.follow_ups)?;
    let bytes = settlement.encoded_len();
    limits::check_length("the size of the follow-ups", bytes, limits::MAX_FOLLOW_UP_BYTES)
}

impl From<()> for Outcome {
    fn from((): ()) -> Outcome {
        Outcome::DONE
    }
}

impl<T: Into<Outcome>, E: std::fmt::Display> From<Result<T, E>> for Outcome {
    fn from(result: Result<T, E>) -> Outcome {
        result.map_or_else(Outcome::retry, Into::into)
    }
}

/// Makes the instances that handle one subscription's messages.
///
/// Pass one to [`WorkerBuilder::handle_with`](crate::WorkerBuilder::handle_with).
///
/// ```
/// use latchq_client::{Delivery, Handler, Instance, Outcome, async_trait};
///
/// struct Ticketing;
///
/// struct Dispenser {
///     issued: u64,
/// }
///
/// #[async_trait]
/// impl Handler for Ticketing {
///     async fn start(&self) -> Result<Box<dyn Instance>, String> {
///         Ok(Box::new(Dispenser { issued: 0 }))
///     }
/// }
///
/// #[async_trait]
/// impl Instance for Dispenser {
///     async fn handle(&mut self, _: Delivery) -> Outcome {
///         self.issued += 1;
///         Outcome::DONE.publish("tickets", format!("ticket {}", self.issued))
///     }
/// }
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let node = latchq_node::Node::throwaway().await?;
/// # let client = node.client();
/// let worker = client.worker().max(1).handle_with("visitors", Ticketing).stop_after(2).start().await?;
/// client.publish("visitors", "Ada").await?;
/// client.publish("visitors", "Grace").await?;
/// worker.stopped().await?;
///
/// // One instance served both, and kept its count in between.
/// let tickets = client.peek("tickets", 2).await?;
/// assert_eq!(tickets[1].message.as_ref().unwrap().body, "ticket 2");
/// # Ok(node.stop().await?) }
/// ```
#[async_trait]
pub trait Handler: Send + Sync + 'static {
    /// Runs before the worker starts. An error stops the start, so a handler that cannot work burns no attempts.
    async fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// Makes an instance. After an error the pool tries again, with backoff.
    async fn start(&self) -> Result<Box<dyn Instance>, String>;
}

/// One member of a pool. It handles one message at a time.
#[async_trait]
pub trait Instance: Send {
    /// Must return soon after [`Delivery::stopping`], and not before the work has really ended: a drain waits for it.
    async fn handle(&mut self, delivery: Delivery) -> Outcome;

    /// Why the instance cannot go on, if it cannot. The pool asks after each message, and replaces it with backoff.
    fn fault(&mut self) -> Option<String> {
        None
    }

    /// Resolves if the instance breaks while it is idle. It is dropped when a message arrives.
    async fn broken(&mut self) -> String {
        std::future::pending().await
    }

    /// Ends the instance. It keeps its slot until this returns.
    async fn stop(self: Box<Self>) {}
}
