//! Producers number their batches. Only the next number is accepted, so a retry can neither repeat nor reorder.

use std::collections::VecDeque;

use latchq_faults::Bug;
use minicbor::{Decode, Encode};

use crate::timer::Timer;
use crate::{Machine, Part, PartReplies, ProducerId, Refusal, Time};

#[derive(Encode, Decode)]
#[cbor(map)]
pub(crate) struct Producer {
    #[n(0)]
    pub sequence: u64,
    #[n(1)]
    pub used: Time,
    /// The replies that the producer may not have seen, ending with the one to `sequence`.
    #[n(2)]
    pub replies: VecDeque<PartReplies>,
}

impl Producer {
    /// Answers a batch that is not the next: a retry gets its first reply again, if that is still kept.
    fn repeat_reply(&self, sequence: u64) -> Result<PartReplies, Refusal> {
        if let Some(batches_ago) = self.sequence.checked_sub(sequence)
            && let Some(reply) = self.replies.iter().nth_back(batches_ago as usize)
        {
            return Ok(reply.clone());
        }
        Err(Refusal::OutOfSequence {
            expected: self.sequence + 1,
            got: sequence,
        })
    }
}

impl Machine {
    pub(crate) fn open_producer(&mut self, id: ProducerId) {
        if self.producers.get(&id).is_some() {
            return;
        }
        if self.producers.len() >= self.limits().producers {
            self.forget_idlest_producer();
        }
        let producer = Producer {
            sequence: 0,
            used: self.now(),
            replies: VecDeque::new(),
        };
        self.index.idle_producers.insert((producer.used, id));
        self.producers.insert(id, producer);
        self.schedule_producers();
    }

    pub(crate) fn produce(
        &mut self,
        id: ProducerId,
        sequence: u64,
        confirmed: u64,
        parts: Vec<Part>,
    ) -> Result<PartReplies, Refusal> {
        let producer = self.producers.get(&id).ok_or(Refusal::ProducerForgotten)?;
        if sequence != producer.sequence + 1 && !Bug::NoProducerDedup.is_planted() {
            return producer.repeat_reply(sequence);
        }
        let replies: PartReplies = parts.into_iter().map(|part| self.publish(part)).collect();

        let now = self.now();
        let unconfirmed = sequence.saturating_sub(confirmed) as usize;
        let replies_kept = unconfirmed.clamp(1, self.limits().unconfirmed_batches);
        let producer = &mut self.producers[&id];
        self.index.idle_producers.remove(&(producer.used, id));
        self.index.idle_producers.insert((now, id));
        producer.used = now;
        producer.sequence = sequence;
        producer.replies.push_back(replies.clone());
        while producer.replies.len() > replies_kept {
            producer.replies.pop_front();
        }
        Ok(replies)
    }

    fn producers_due(&self) -> Option<Time> {
        let (used, _) = self.index.idle_producers.first()?;
        Some(*used + self.limits().producer_idle)
    }

    fn schedule_producers(&mut self) {
        self.set_timer(Timer::Producers, self.producers_due());
    }

    pub(crate) fn forget_idlest_producer(&mut self) {
        if let Some((_, id)) = self.index.idle_producers.pop_first() {
            self.producers.remove(&id);
        }
    }

    /// Returns how many it forgot.
    pub(crate) fn forget_idle_producers(&mut self) -> usize {
        let mut forgotten = 0;
        while forgotten < self.limits().step_records && self.producers_due().is_some_and(|due| due <= self.now()) {
            self.forget_idlest_producer();
            forgotten += 1;
        }
        self.schedule_producers();
        forgotten
    }

    pub(crate) fn index_producers(&mut self) {
        for (id, producer) in self.producers.iter() {
            self.index.idle_producers.insert((producer.used, *id));
        }
    }
}
