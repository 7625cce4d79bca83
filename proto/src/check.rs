//! The checks that both sides run: clients to fail one message early, and nodes because any client may call.

use std::time::Duration;

use latchq_limits as limits;

use crate::v1::part::Destination;
use crate::v1::{Message, Part, Subscription};

impl Message {
    /// Says which limit the message breaks, if any.
    pub fn check(&self) -> Result<(), String> {
        limits::check_length("the body", self.body.len(), limits::MAX_BODY_BYTES)?;
        if self.is_lone_body() {
            return Ok(());
        }
        limits::check_length("the key", self.key.len(), limits::MAX_KEY_BYTES)?;
        if self.key.contains('\0') {
            return Err("the key contains a NUL, which a command's environment cannot carry".to_owned());
        }
        limits::check_length("the dedup id", self.dedup_id.len(), limits::MAX_KEY_BYTES)?;
        limits::check_duration("delay", Duration::from_millis(self.delay_ms))?;
        limits::check_duration("TTL", Duration::from_millis(self.ttl_ms))?;
        if let Some(priority) = self.priority
            && priority > limits::MAX_PRIORITY.into()
        {
            return Err(format!(
                "the priority is {priority}; it must be from 0 to {}",
                limits::MAX_PRIORITY
            ));
        }
        limits::check_count("headers", self.headers.len(), limits::MAX_HEADERS)?;
        for name in self.headers.keys() {
            limits::check_name("header", name)?;
        }
        let header_bytes = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        limits::check_length("the size of the headers", header_bytes, limits::MAX_HEADER_BYTES)
    }
}

impl Destination {
    /// Says what is wrong with the name, if anything.
    pub fn check(&self) -> Result<(), String> {
        match self {
            Destination::Queue(queue) => limits::check_name("queue", queue),
            Destination::Topic(topic) => limits::check_name("topic", topic),
        }
    }
}

impl Part {
    /// Checks the follow-ups of one message.
    pub fn check_all(parts: &[Part]) -> Result<(), String> {
        limits::check_batch(parts.iter().map(|part| part.messages.len()).sum())?;
        for part in parts {
            Part::check_outline(part.destination.as_ref(), part.messages.len())?;
            for message in &part.messages {
                message.check()?;
            }
        }
        Ok(())
    }

    /// Checks all of a part but its messages.
    pub fn check_outline(destination: Option<&Destination>, messages: usize) -> Result<(), String> {
        destination.ok_or("name a queue or a topic")?.check()?;
        if messages == 0 {
            Err("there are no messages to publish".to_owned())
        } else {
            Ok(())
        }
    }
}

impl Subscription {
    /// The consumer's name, which is the queue's unless it has its own.
    pub fn consumer_name(&self) -> &str {
        if self.consumer.is_empty() {
            &self.queue
        } else {
            &self.consumer
        }
    }

    /// Says which limit the subscription breaks, if any.
    pub fn check(&self) -> Result<(), String> {
        limits::check_name("queue", &self.queue)?;
        limits::check_name("consumer", self.consumer_name())?;
        limits::check_count(
            "latches on one subscription",
            self.latches.len(),
            limits::MAX_SUBSCRIPTION_LATCHES,
        )?;
        for latch in &self.latches {
            limits::check_name("latch", latch)?;
        }
        Ok(())
    }
}
