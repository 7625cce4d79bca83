//! The promises, as they must stand after any entry.

use std::collections::BTreeSet;

use latchq_machine::*;

use super::{MessageRef, World, gates, message_ref};
use crate::replica::EPOCH;

impl World {
    pub(super) fn check(&mut self) {
        let machine = &self.straight.machine;
        assert_eq!(machine.digest(), self.restored.machine.digest());
        assert_eq!(machine.next_due(), self.restored.machine.next_due());
        let queues: Vec<_> = machine.queues_after("").collect();
        assert_eq!(queues, self.restored.machine.queues_after("").collect::<Vec<_>>());

        // Promises 2 and 7: each unfinished message is in exactly one place, with its body.
        let mut found = Vec::new();
        let mut dead = BTreeSet::new();
        for (index, queue) in queues.iter().enumerate() {
            let bodies = |views: Vec<MessagesView>| -> Vec<MessageRef> {
                let keys = views
                    .into_iter()
                    .flat_map(|view| MessageId::each(view.ids).map(move |id| (view.queue, id)));
                keys.map(|(queue, id)| (index, self.straight.body(queue, id).parse().unwrap()))
                    .collect()
            };
            let waiting = bodies(machine.peek(&queue.name, u64::MAX).unwrap());
            let letters = bodies(
                machine
                    .scan_dead(&queue.name, &DeadFilter::default(), MessageId::MIN, EPOCH)
                    .unwrap()
                    .found,
            );
            assert_eq!(
                (waiting.len() as u64, letters.len() as u64),
                (queue.ready + queue.delayed + queue.behind_key, queue.dead)
            );
            found.extend(waiting.into_iter().chain(letters.iter().copied()));
            dead.extend(letters);
        }
        self.died.extend(&dead);
        for worker in &mut self.workers {
            worker.live = self.straight.deliveries(worker.id, worker.attachment, Token::MIN);
        }
        let live: Vec<_> = self
            .workers
            .iter()
            .flat_map(|worker| &worker.live)
            .map(message_ref)
            .collect();
        found.extend(&live);
        found.sort_unstable();
        if std::mem::take(&mut self.purge_started) {
            self.unfinished
                .retain(|message, _| found.binary_search(message).is_ok());
        }
        assert_eq!(found, Vec::from_iter(self.unfinished.keys().copied()));
        let keys: Vec<_> = live
            .iter()
            .filter_map(|message| Some((message.0, self.unfinished[message]?)))
            .collect();
        assert_eq!(
            keys.len(),
            BTreeSet::from_iter(&keys).len(),
            "two messages with one key are running"
        );
        self.check_grants(&queues);
    }

    /// Promises 2, 3, 5 and 6, for each grant since the last check.
    fn check_grants(&mut self, queues: &[QueueView]) {
        let machine = &self.straight.machine;
        let seen_token = self.last_token;
        for (index, worker) in self.workers.iter().enumerate() {
            for granted in worker.live.iter().filter(|delivered| delivered.token > seen_token) {
                let message @ (queue, _) = message_ref(granted);
                let key = self.unfinished[&message_ref(granted)];
                self.last_token = self.last_token.max(granted.token);
                assert!(
                    gates(index, queue)
                        .iter()
                        .all(|gate| machine.latch_view(gate).holds.is_empty()),
                    "granted past a closed latch"
                );
                assert!(
                    queues[queue]
                        .settings
                        .max_in_flight
                        .is_none_or(|max| queues[queue].in_flight <= max.get().into())
                );
                if !self.died.contains(&message) {
                    assert_eq!(
                        granted.attempt,
                        1 + self.failures.get(&message).unwrap_or(&0),
                        "attempts are miscounted"
                    );
                    let mut earlier = self.unfinished.range((queue, 0)..message);
                    assert!(
                        key.is_none() || !earlier.any(|(other, its_key)| *its_key == key && !self.died.contains(other)),
                        "out of key order"
                    );
                }
            }
        }
    }
}
