//! Publishing. Each message joins the batch that is gathering while the last ones are on their way, so a lone
//! message leaves at once and a flood leaves in large batches. There is no timer.

mod batch;
mod session;

use std::collections::VecDeque;
use std::sync::Arc;

use batch::Batch;
pub use batch::{Confirmation, Receipt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::connection::Connection;
use crate::{Client, Destination, Error, Message};

/// How many batches may wait to be sent before `send` waits too.
const UNSENT_BATCHES: usize = 8;

/// Its task sends what is left and ends when this is dropped.
pub(crate) struct Producer {
    outbox: Arc<Outbox>,
}

/// Where callers leave batches for the producer's task.
#[derive(Default)]
struct Outbox {
    unsent: Mutex<Unsent>,
    /// Wakes the task when a batch is begun, and on closing.
    news: Notify,
    /// Wakes the callers that wait to begin a batch.
    room: Notify,
}

#[derive(Default)]
struct Unsent {
    batches: VecDeque<Batch>,
    closed: bool,
    /// Cancelled when the newest batch has ended. Batches end in order, so by then they all have.
    newest: Option<CancellationToken>,
}

impl Producer {
    fn start(connection: Connection) -> Producer {
        let outbox = Arc::new(Outbox::default());
        tokio::spawn(session::run(connection, outbox.clone()));
        Producer { outbox }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.outbox.unsent.lock().closed = true;
        self.outbox.news.notify_one();
    }
}

impl Client {
    /// Publishes a message, and returns once it is fsynced on a majority of the nodes. Concurrent calls share batches.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let node = latchq_node::Node::throwaway().await?;
    /// # let client = node.client();
    /// let receipt = client.publish("orders", "2 lamps").await?;
    ///
    /// let waiting = client.peek("orders", 10).await?;
    /// assert_eq!(waiting[0].id, receipt.id);
    /// # Ok(node.stop().await?) }
    /// ```
    pub async fn publish(&self, to: impl Into<Destination<'_>>, message: impl Into<Message>) -> Result<Receipt, Error> {
        self.send(to, message).await?.await
    }

    /// Hands a message to the producer, and returns its [`Confirmation`] without waiting for it. Messages reach their
    /// queue in the order of these calls, once each, across failover. It waits only while the producer's buffer is
    /// full. If it is dropped before it returns, the message is not sent.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let node = latchq_node::Node::throwaway().await?;
    /// # let client = node.client();
    /// let mut confirmations = Vec::new();
    /// for number in 1..=1000 {
    ///     confirmations.push(client.send("orders", format!("order {number}")).await?);
    /// }
    /// for confirmation in confirmations {
    ///     confirmation.await?;
    /// }
    /// assert_eq!(client.queue("orders").await?.ready, 1000);
    /// # Ok(node.stop().await?) }
    /// ```
    pub async fn send(
        &self,
        to: impl Into<Destination<'_>>,
        message: impl Into<Message>,
    ) -> Result<Confirmation, Error> {
        let to = to.into();
        let Message(message) = message.into();
        message.check().map_err(Error::Invalid)?;
        let producer = self.producer.get_or_init(|| Producer::start(self.connection.clone()));
        let outbox = &producer.outbox;
        let mut has_yielded = false;
        loop {
            let room = {
                let Unsent { batches, newest, .. } = &mut *outbox.unsent.lock();
                if let Some(batch) = batches.back_mut()
                    && batch.has_room(&message)
                {
                    return batch.push(to, &message);
                }
                if batches.len() < UNSENT_BATCHES && (batches.is_empty() || has_yielded) {
                    let mut batch = Batch::new();
                    let confirmation = batch.push(to, &message)?;
                    *newest = Some(batch.ending());
                    batches.push_back(batch);
                    outbox.news.notify_one();
                    return Ok(confirmation);
                }
                // The wait begins under the lock, so that room which is made just after the unlock is not missed.
                has_yielded.then(|| outbox.room.notified())
            };
            match room {
                Some(room) => room.await,
                // The full batch leaves now, so that the cluster works on it while the next one is filled.
                None => tokio::task::yield_now().await,
            }
            has_yielded = true;
        }
    }

    /// Waits until every message sent so far is confirmed or has failed. Only its [`Confirmation`] says which.
    pub async fn flush(&self) {
        let Some(producer) = self.producer.get() else {
            return;
        };
        let newest = producer.outbox.unsent.lock().newest.clone();
        if let Some(newest) = newest {
            newest.cancelled().await;
        }
    }
}
