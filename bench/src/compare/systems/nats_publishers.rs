//! The two ways to publish to JetStream. Both read their confirmations from one inbox, which spares NATS the timer,
//! the channel and the JSON parse that the client library's `jetstream::publish` spends on each message.

use std::task::{Context, Poll};

use anyhow::{Context as _, Result, anyhow};
use async_nats::{Client, Message, Subject, Subscriber};
use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use serde_json::Value;

use super::{Publisher, ready_if_any};
use crate::compare::bodies::Bodies;

/// The server confirms each message by itself.
pub struct PlainPublisher {
    client: Client,
    subject: Subject,
    inbox: Subject,
    replies: Subscriber,
}

impl PlainPublisher {
    pub async fn open(client: Client, subject: &str) -> Result<PlainPublisher> {
        let inbox = Subject::from(client.new_inbox());
        let replies = client.subscribe(inbox.clone()).await?;
        Ok(PlainPublisher {
            client,
            subject: Subject::from(subject),
            inbox,
            replies,
        })
    }
}

#[async_trait]
impl Publisher for PlainPublisher {
    async fn send(&mut self, bodies: &mut Bodies, count: u64) -> Result<()> {
        for _ in 0..count {
            self.client
                .publish_with_reply(self.subject.clone(), self.inbox.clone(), bodies.make())
                .await?;
        }
        Ok(())
    }

    fn poll_confirmed(&mut self, context: &mut Context<'_>) -> Poll<Result<u64>> {
        let mut count = 0;
        while let Poll::Ready(reply) = self.replies.poll_next_unpin(context) {
            let reply = reply.context("the connection is closed")?;
            // A refusal begins with its error, or has only a status.
            if !reply.payload.starts_with(b"{\"stream\"") {
                return Poll::Ready(Err(refusal(&reply)));
            }
            count += 1;
        }
        ready_if_any(count)
    }
}

/// What a message does to its batch.
#[derive(Clone, Copy)]
enum Operation {
    Start = 0,
    Append = 1,
    /// Ends the batch, and is not stored itself.
    End = 3,
}

/// So many confirmations cover a full window. With fewer, the publisher would wait for each with nothing to send.
const CONFIRMS_PER_WINDOW: u64 = 4;
const MOST_PER_CONFIRM: u64 = 500;

/// Fast-ingest batch publishing (ADR-50), which NATS made for throughput, unlike its atomic batches. The whole run is
/// one batch. Each reply subject gives the message's place in it, and the server confirms every so many messages.
pub struct BatchPublisher {
    client: Client,
    subject: Subject,
    /// `INBOX.BATCH.MESSAGES_PER_CONFIRM.fail`, where `fail` ends the batch if a message goes missing.
    reply_prefix: String,
    replies: Subscriber,
    sent: u64,
    confirmed: u64,
}

impl BatchPublisher {
    pub async fn open(client: Client, subject: &str, window: u64) -> Result<BatchPublisher> {
        let inbox = client.new_inbox();
        let replies = client.subscribe(format!("{inbox}.>")).await?;
        let reply_prefix = format!(
            "{inbox}.{}.fail",
            (window / CONFIRMS_PER_WINDOW).clamp(1, MOST_PER_CONFIRM)
        );
        Ok(BatchPublisher {
            client,
            subject: Subject::from(subject),
            reply_prefix,
            replies,
            sent: 0,
            confirmed: 0,
        })
    }

    async fn publish(&mut self, operation: Operation, body: Bytes) -> Result<()> {
        self.sent += 1;
        let reply = format!("{}.{}.{}.$FI", self.reply_prefix, self.sent, operation as u8);
        Ok(self
            .client
            .publish_with_reply(self.subject.clone(), reply, body)
            .await?)
    }
}

#[async_trait]
impl Publisher for BatchPublisher {
    async fn send(&mut self, bodies: &mut Bodies, count: u64) -> Result<()> {
        for _ in 0..count {
            let operation = if self.sent == 0 {
                Operation::Start
            } else {
                Operation::Append
            };
            self.publish(operation, bodies.make()).await?;
        }
        Ok(())
    }

    fn poll_confirmed(&mut self, context: &mut Context<'_>) -> Poll<Result<u64>> {
        let before = self.confirmed;
        while let Poll::Ready(reply) = self.replies.poll_next_unpin(context) {
            let reply = reply.context("the connection is closed")?;
            self.confirmed = self.confirmed.max(confirmed_so_far(&reply)?);
        }
        ready_if_any(self.confirmed - before)
    }

    async fn end_batch(&mut self) -> Result<()> {
        self.publish(Operation::End, Bytes::new()).await
    }
}

fn confirmed_so_far(reply: &Message) -> Result<u64> {
    let answer: Value = serde_json::from_slice(&reply.payload).map_err(|_| refusal(reply))?;
    match (
        answer["type"].as_str(),
        answer["seq"].as_u64(),
        answer["count"].as_u64(),
    ) {
        (Some("ack"), Some(so_far), _) | (None, _, Some(so_far)) if answer["error"].is_null() => Ok(so_far),
        _ => Err(refusal(reply)),
    }
}

fn refusal(reply: &Message) -> anyhow::Error {
    match &reply.status {
        Some(status) => anyhow!("NATS answered a publish with status {status:?}"),
        None => anyhow!(
            "NATS answered a publish with {}",
            String::from_utf8_lossy(&reply.payload)
        ),
    }
}
