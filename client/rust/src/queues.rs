//! Queues, dead letters and topics.

use latchq_proto::v1::queue_service_client::QueueServiceClient;
use latchq_proto::v1::*;

use crate::client::{call, request_id};
use crate::{Client, Error};

impl Client {
    /// Every queue, by name.
    pub async fn queues(&self) -> Result<Vec<Queue>, Error> {
        let mut queues: Vec<Queue> = Vec::new();
        loop {
            let after = queues.last().map(|queue| queue.name.clone()).unwrap_or_default();
            let request = ListQueuesRequest { after };
            let page = call!(self, QueueServiceClient::list_queues, request).await?;
            queues.extend(page.queues);
            if !page.more {
                return Ok(queues);
            }
        }
    }

    /// A queue's counts, settings and consumers, and what blocks it.
    pub async fn queue(&self, name: &str) -> Result<Queue, Error> {
        let request = GetQueueRequest { queue: name.to_owned() };
        let response = call!(self, QueueServiceClient::get_queue, request).await?;
        Ok(response.queue.unwrap_or_default())
    }

    /// Changes the settings that are present, and makes the queue if need be. Zero clears a limit.
    ///
    /// ```
    /// use latchq_client::Error;
    /// use latchq_client::api::QueueSettings;
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let node = latchq_node::Node::throwaway().await?;
    /// # let client = node.client();
    /// client.set_queue("orders", QueueSettings { max_messages: Some(1), ..Default::default() }).await?;
    /// client.publish("orders", "2 lamps").await?;
    /// assert!(matches!(client.publish("orders", "1 desk").await, Err(Error::Full(_))));
    ///
    /// client.set_queue("orders", QueueSettings { max_messages: Some(0), ..Default::default() }).await?;
    /// client.publish("orders", "1 desk").await?;
    /// # Ok(node.stop().await?) }
    /// ```
    pub async fn set_queue(&self, name: &str, settings: QueueSettings) -> Result<Queue, Error> {
        let request = SetQueueRequest {
            request_id: request_id(),
            queue: name.to_owned(),
            settings: Some(settings),
        };
        let response = call!(self, QueueServiceClient::set_queue, request).await?;
        Ok(response.queue.unwrap_or_default())
    }

    /// The first waiting messages, up to 1,000. It changes nothing.
    pub async fn peek(&self, queue: &str, limit: u32) -> Result<Vec<StoredMessage>, Error> {
        let request = PeekQueueRequest {
            queue: queue.to_owned(),
            limit,
        };
        let response = call!(self, QueueServiceClient::peek_queue, request).await?;
        Ok(response.messages)
    }

    /// Removes the messages that wait. Those in a worker's hands and the dead letters stay.
    pub async fn purge_queue(&self, queue: &str) -> Result<Job, Error> {
        self.start_job(queue, JobKind::Purge, None, None).await
    }

    /// Removes a queue that has no worker, with all its messages.
    pub async fn delete_queue(&self, queue: &str) -> Result<Job, Error> {
        self.start_job(queue, JobKind::Delete, None, None).await
    }

    /// A queue's dead letters, counted by reason and error.
    pub async fn dead_summary(&self, queue: &str) -> Result<Vec<DeadGroup>, Error> {
        let request = SummarizeDeadRequest {
            queue: queue.to_owned(),
        };
        let response = call!(self, QueueServiceClient::summarize_dead, request).await?;
        Ok(response.groups)
    }

    /// One page of the dead letters with ids above `after_id`. The filter's limit applies to the page.
    pub async fn dead_letters(
        &self,
        queue: &str,
        filter: DeadFilter,
        after_id: u64,
    ) -> Result<ListDeadResponse, Error> {
        let request = ListDeadRequest {
            queue: queue.to_owned(),
            filter: Some(filter),
            after_id,
        };
        call!(self, QueueServiceClient::list_dead, request).await
    }

    /// Makes dead letters ready again, with their attempts and TTL reset, at `rate` or else all at once.
    ///
    /// ```
    /// use latchq_client::api::DeadFilter;
    /// use latchq_client::{Delivery, Outcome};
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let node = latchq_node::Node::throwaway().await?;
    /// # let client = node.client();
    /// client.publish("orders", "2 lamps").await?;
    /// let reject = async |_: Delivery| Outcome::reject("no price for lamps");
    /// client.worker().handle("orders", reject).stop_after(1).start().await?.stopped().await?;
    ///
    /// let filter = DeadFilter { text: Some("no price".to_owned()), ..Default::default() };
    /// let dead = client.dead_letters("orders", filter.clone(), 0).await?;
    /// assert_eq!(dead.messages[0].error, "no price for lamps");
    ///
    /// let job = client.redrive("orders", filter, None).await?;
    /// assert_eq!(job.finish(|_| {}).await?, 1);
    /// assert_eq!(client.queue("orders").await?.ready, 1);
    /// # Ok(node.stop().await?) }
    /// ```
    pub async fn redrive(&self, queue: &str, filter: DeadFilter, rate: Option<Rate>) -> Result<Job, Error> {
        self.start_job(queue, JobKind::Redrive, Some(filter), rate).await
    }

    /// Removes dead letters for good.
    pub async fn purge_dead(&self, queue: &str, filter: DeadFilter) -> Result<Job, Error> {
        self.start_job(queue, JobKind::PurgeDead, Some(filter), None).await
    }

    async fn start_job(
        &self,
        queue: &str,
        kind: JobKind,
        filter: Option<DeadFilter>,
        rate: Option<Rate>,
    ) -> Result<Job, Error> {
        let request = StartJobRequest {
            request_id: request_id(),
            queue: queue.to_owned(),
            kind: kind.into(),
            filter,
            rate,
        };
        let response = call!(self, QueueServiceClient::start_job, request).await?;
        Ok(Job {
            client: self.clone(),
            job_id: response.job_id,
        })
    }

    /// Every topic, with its queues.
    pub async fn topics(&self) -> Result<Vec<Topic>, Error> {
        let response = call!(self, QueueServiceClient::list_topics, ListTopicsRequest {}).await?;
        Ok(response.topics)
    }

    /// Sends a topic's later messages to a queue too. Makes either if need be.
    ///
    /// ```
    /// use latchq_client::Destination;
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let node = latchq_node::Node::throwaway().await?;
    /// # let client = node.client();
    /// client.subscribe("events", "audit").await?;
    /// client.subscribe("events", "mail").await?;
    /// client.publish(Destination::Topic("events"), "user 12 signed up").await?;
    ///
    /// assert_eq!(client.queue("audit").await?.ready, 1);
    /// assert_eq!(client.queue("mail").await?.ready, 1);
    /// # Ok(node.stop().await?) }
    /// ```
    pub async fn subscribe(&self, topic: &str, queue: &str) -> Result<(), Error> {
        let request = SubscribeRequest {
            request_id: request_id(),
            topic: topic.to_owned(),
            queue: queue.to_owned(),
        };
        call!(self, QueueServiceClient::subscribe, request).await?;
        Ok(())
    }

    /// Stops sending a topic's messages to a queue.
    pub async fn unsubscribe(&self, topic: &str, queue: &str) -> Result<(), Error> {
        let request = UnsubscribeRequest {
            request_id: request_id(),
            topic: topic.to_owned(),
            queue: queue.to_owned(),
        };
        call!(self, QueueServiceClient::unsubscribe, request).await?;
        Ok(())
    }

    /// Ends all of a topic's subscriptions. Its queues stay.
    pub async fn delete_topic(&self, topic: &str) -> Result<(), Error> {
        let request = DeleteTopicRequest {
            request_id: request_id(),
            topic: topic.to_owned(),
        };
        call!(self, QueueServiceClient::delete_topic, request).await?;
        Ok(())
    }
}

/// A purge, a deletion or a redrive. It goes on in the cluster whether or not anyone waits for it.
pub struct Job {
    client: Client,
    job_id: u64,
}

impl Job {
    /// Waits for the end, and returns how many messages the job handled. `progress` sees that count every second.
    pub async fn finish(&self, mut progress: impl FnMut(u64)) -> Result<u64, Error> {
        loop {
            let request = WaitJobRequest { job_id: self.job_id };
            let response = call!(self.client, QueueServiceClient::wait_job, request).await?;
            if response.finished {
                return Ok(response.messages);
            }
            progress(response.messages);
        }
    }
}
