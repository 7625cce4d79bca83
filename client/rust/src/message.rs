use std::time::Duration;

use bytes::Bytes;
use latchq_proto::v1::part;
use latchq_proto::{millis, v1};

/// A message to publish. Text and bytes convert into one.
///
/// ```
/// use std::time::Duration;
///
/// use latchq_client::Message;
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let node = latchq_node::Node::throwaway().await?;
/// # let client = node.client();
/// client.publish("mail", "newsletter").await?;
/// client.publish("mail", Message::new("reminder").delay(Duration::from_secs(3600))).await?;
/// let urgent = client.publish("mail", Message::new("password reset").priority(9)).await?;
///
/// let mail = client.queue("mail").await?;
/// assert_eq!((mail.ready, mail.delayed), (2, 1));
/// assert_eq!(client.peek("mail", 1).await?[0].id, urgent.id);
/// # Ok(node.stop().await?) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Message(pub(crate) v1::Message);

impl Message {
    /// A message with this body: any bytes, up to 8 MiB.
    pub fn new(body: impl Into<Bytes>) -> Message {
        Message(v1::Message {
            body: body.into(),
            ..Default::default()
        })
    }

    /// Replaces the body.
    pub fn body(mut self, body: impl Into<Bytes>) -> Message {
        self.0.body = body.into();
        self
    }

    /// Adds a header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Message {
        self.0.headers.insert(name.into(), value.into());
        self
    }

    /// Messages with one key run one at a time, in publish order, retries included.
    pub fn key(mut self, key: impl Into<String>) -> Message {
        self.0.key = key.into();
        self
    }

    /// A second message with this id, within the queue's dedup window, is not enqueued. The client's own retries
    /// need none; use it when your program may publish the same thing again.
    ///
    /// ```
    /// use latchq_client::Message;
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let node = latchq_node::Node::throwaway().await?;
    /// # let client = node.client();
    /// let order = Message::new("2 lamps").dedup_id("checkout-81");
    /// let first = client.publish("orders", order.clone()).await?;
    /// let second = client.publish("orders", order).await?;
    /// assert!(second.duplicate);
    /// assert_eq!(second.id, first.id);
    /// # Ok(node.stop().await?) }
    /// ```
    pub fn dedup_id(mut self, id: impl Into<String>) -> Message {
        self.0.dedup_id = id.into();
        self
    }

    /// Waits this long, up to a year, before the first delivery.
    pub fn delay(mut self, delay: Duration) -> Message {
        self.0.delay_ms = millis(delay);
        self
    }

    /// Becomes a dead letter if it is still waiting this long after it was due.
    pub fn ttl(mut self, ttl: Duration) -> Message {
        self.0.ttl_ms = millis(ttl);
        self
    }

    /// From 0 to 9, highest first. The default is 4.
    pub fn priority(mut self, priority: u8) -> Message {
        self.0.priority = Some(priority.into());
        self
    }
}

impl From<Bytes> for Message {
    fn from(body: Bytes) -> Message {
        Message::new(body)
    }
}

impl From<Vec<u8>> for Message {
    fn from(body: Vec<u8>) -> Message {
        Message::new(body)
    }
}

impl From<String> for Message {
    fn from(body: String) -> Message {
        Message::new(body)
    }
}

impl From<&[u8]> for Message {
    fn from(body: &[u8]) -> Message {
        Message::new(body.to_vec())
    }
}

impl From<&str> for Message {
    fn from(body: &str) -> Message {
        Message::new(body.to_owned())
    }
}

/// Where a message goes. A plain name converts into a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination<'a> {
    /// A queue, which is made on its first publish.
    Queue(&'a str),
    /// Every queue that is subscribed to a topic.
    Topic(&'a str),
}

impl<'a, S: AsRef<str> + ?Sized> From<&'a S> for Destination<'a> {
    fn from(queue: &'a S) -> Self {
        Destination::Queue(queue.as_ref())
    }
}

impl Destination<'_> {
    pub(crate) fn to_wire(self) -> part::Destination {
        match self {
            Destination::Queue(queue) => part::Destination::Queue(queue.to_owned()),
            Destination::Topic(topic) => part::Destination::Topic(topic.to_owned()),
        }
    }

    pub(crate) fn is(self, wire: &part::Destination) -> bool {
        match wire {
            part::Destination::Queue(queue) => self == Destination::Queue(queue),
            part::Destination::Topic(topic) => self == Destination::Topic(topic),
        }
    }
}
