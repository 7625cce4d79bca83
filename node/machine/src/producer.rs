//! Producers number their batches. Only the next number is accepted, so a retry can neither repeat nor reorder.

use std::collections::VecDeque;
use std::sync::Arc;

use latchq_faults::Bug;
use latchq_limits as limits;
use serde::{Deserialize, Serialize};

use crate::timer::{STEP_RECORDS, Timer};
use crate::{Answer, Machine, Part, PartReply, Refusal, Reply, Time};

#[derive(Serialize, Deserialize)]
pub(crate) struct Producer {
    sequence: u64,
    used: Time,
    /// The replies that the producer may not have seen, ending with the one to `sequence`.
    replies: VecDeque<Arc<[PartReply]>>,
}

impl Machine {
    pub(crate) fn open_producer(&mut self, id: u64) {
        if self.producers.get(&id).is_some() {
            return;
        }
        if self.producers.len() == limits::MAX_PRODUCERS {
            self.forget_idlest_producer();
        }
        let now = self.now();
        self.producers.insert(
            id,
            Producer {
                sequence: 0,
                used: now,
                replies: VecDeque::new(),
            },
        );
        self.index.idle_producers.insert((now, id));
        self.schedule_producers();
    }

    pub(crate) fn produce(&mut self, id: u64, sequence: u64, confirmed: u64, parts: Vec<Part>) -> Answer {
        let producer = self.producers.get(&id).ok_or(Refusal::ProducerForgotten)?;
        if sequence != producer.sequence + 1 && !Bug::NoProducerDedup.is_planted() {
            let earlier = producer.sequence.checked_sub(sequence);
            let reply = earlier.and_then(|earlier| producer.replies.iter().nth_back(earlier as usize));
            let out_of_sequence = Refusal::OutOfSequence {
                expected: producer.sequence + 1,
                got: sequence,
            };
            return reply.cloned().map(Reply::Published).ok_or(out_of_sequence);
        }
        let replies: Arc<[_]> = parts.into_iter().map(|part| self.publish(part)).collect();

        let now = self.now();
        let producer = &mut self.producers[&id];
        self.index.idle_producers.remove(&(producer.used, id));
        self.index.idle_producers.insert((now, id));
        producer.used = now;
        producer.sequence = sequence;
        producer.replies.push_back(replies.clone());
        let unconfirmed = sequence
            .saturating_sub(confirmed)
            .clamp(1, limits::MAX_UNCONFIRMED_BATCHES as u64);
        producer
            .replies
            .drain(..producer.replies.len().saturating_sub(unconfirmed as usize));
        Ok(Reply::Published(replies))
    }

    fn producers_due(&self) -> Option<Time> {
        self.index
            .idle_producers
            .first()
            .map(|(used, _)| *used + limits::MAX_PRODUCER_IDLE)
    }

    fn schedule_producers(&mut self) {
        self.set_timer(Timer::Producers, self.producers_due());
    }

    pub(crate) fn forget_idlest_producer(&mut self) {
        if let Some((_, id)) = self.index.idle_producers.pop_first() {
            self.producers.remove(&id);
        }
    }

    pub(crate) fn forget_idle_producers(&mut self) -> usize {
        let mut forgotten = 0;
        while forgotten < STEP_RECORDS && self.producers_due().is_some_and(|due| due <= self.now()) {
            self.forget_idlest_producer();
            forgotten += 1;
        }
        self.schedule_producers();
        forgotten
    }

    pub(crate) fn index_producers(&mut self) {
        self.index.idle_producers = self
            .producers
            .iter()
            .map(|(id, producer)| (producer.used, *id))
            .collect();
    }
}
