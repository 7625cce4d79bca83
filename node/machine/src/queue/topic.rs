//! A topic is the set of queues subscribed to it, and exists while it has one.

use crate::{Counted, Machine, QueueId, Refusal};

impl Machine {
    pub(crate) fn subscribe(&mut self, topic: String, queue: &str) -> Result<(), Refusal> {
        let mut queues = self.topics.get(&topic).cloned().unwrap_or_default();
        if self.queue_id(queue).is_ok_and(|id| queues.contains(&id)) {
            return Ok(());
        }
        let topics = self.topics.len() + usize::from(queues.is_empty());
        Refusal::check_room(Counted::Topics, topics, self.limits().topics)?;
        Refusal::check_room(Counted::TopicQueues, queues.len() + 1, self.limits().topic_queues)?;
        self.check_queue_room([queue])?;
        queues.insert(self.ensure_queue(queue));
        self.topics.insert(topic, queues);
        Ok(())
    }

    pub(crate) fn unsubscribe(&mut self, topic: String, queue: String) -> Result<(), Refusal> {
        let id = self.queue_id(&queue)?;
        match self.topics.get(&topic) {
            None => return Err(Refusal::NoSuchTopic(topic)),
            Some(queues) if !queues.contains(&id) => return Err(Refusal::NotSubscribed { topic, queue }),
            Some(_) => self.drop_subscriber(&topic, id),
        }
        Ok(())
    }

    pub(crate) fn delete_topic(&mut self, topic: String) -> Result<(), Refusal> {
        match self.topics.remove(&topic) {
            Some(_) => Ok(()),
            None => Err(Refusal::NoSuchTopic(topic)),
        }
    }

    pub(super) fn unsubscribe_everywhere(&mut self, queue: QueueId) {
        let topics = self.topics.iter().filter(|(_, queues)| queues.contains(&queue));
        for topic in topics.map(|(topic, _)| topic.clone()).collect::<Vec<_>>() {
            self.drop_subscriber(&topic, queue);
        }
    }

    fn drop_subscriber(&mut self, topic: &String, queue: QueueId) {
        let queues = &mut self.topics[topic];
        queues.remove(&queue);
        if queues.is_empty() {
            self.topics.remove(topic);
        }
    }
}
