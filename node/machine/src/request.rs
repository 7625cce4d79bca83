//! Actions that run once per request id.
//!
//! A remembered id gets its first answer again. When there are too many, the oldest by its own time is forgotten,
//! and any id as old is refused from then on. So however late a retry arrives, it cannot undo what came after it.
//! The exception is an id forgotten while its time is still in the future: that one can run again.

use latchq_limits as limits;

use crate::{Action, Answer, Machine, Refusal, Reply, RequestId};

/// A publish's id only has to outlast its node's own retries, and its answer may be large.
const PUBLISH_RETRIES: std::time::Duration = std::time::Duration::from_secs(30);

impl Machine {
    pub(crate) fn request(&mut self, id: RequestId, action: Action) -> Answer {
        let is_publish = matches!(action, Action::Publish(_));
        let ledger = usize::from(is_publish);
        if let Some(answer) = self.requests[ledger].get(&id) {
            return answer.clone();
        }
        if id <= self.totals.forgotten_requests[ledger] {
            return Err(Refusal::RequestForgotten);
        }
        let answer = self.act(action);
        self.requests[ledger].insert(id, answer.clone());
        let now = RequestId {
            made: self.now(),
            nonce: 0,
        };
        // Two for each new one, so that the old go in the end.
        for _ in 0..2 {
            let requests = &mut self.requests[ledger];
            let Some((oldest, _)) = requests.ceiling(RequestId::default()) else {
                break;
            };
            if requests.len() > limits::MAX_REQUEST_IDS || (is_publish && oldest.made + PUBLISH_RETRIES < now.made) {
                requests.remove(&oldest);
                // Never past the present, or a caller whose clock is ahead could lock out all the others.
                self.totals.forgotten_requests[ledger] = oldest.min(now);
            }
        }
        answer
    }

    fn act(&mut self, action: Action) -> Answer {
        match action {
            Action::Publish(part) => self
                .check_capacity()
                .and_then(|()| self.publish_all(vec![part]))
                .map(Reply::Published),
            Action::Pause(pause) => self.change_latches(|machine| machine.pause(pause)),
            Action::Resume { targets, holds, by } => {
                self.change_latches(|machine| machine.resume(&targets, &holds, &by))
            }
            Action::CreateLatch { latch, arming, by } => {
                self.change_latches(|machine| machine.create_latch(latch, arming, &by))
            }
            Action::OpenLatch { target, by } => self.change_latches(|machine| machine.open_latch(&target, &by)),
            Action::Arrive { latch, party, by } => self.change_latches(|machine| machine.arrive(latch, party, &by)),
            Action::ResetLatch { latch, by } => self.change_latches(|machine| machine.reset_latch(&latch, &by)),
            Action::DeleteLatch { latch, by } => self.change_latches(|machine| machine.delete_latch(&latch, &by)),
            Action::SetQueue { queue, change } => self.set_queue(&queue, change).map(|()| Reply::Done),
            Action::StartJob { queue, kind } => self.start_job(&queue, kind).map(Reply::Job),
            Action::Subscribe { topic, queue } => self.subscribe(topic, &queue).map(|()| Reply::Done),
            Action::Unsubscribe { topic, queue } => self.unsubscribe(topic, queue).map(|()| Reply::Done),
            Action::DeleteTopic { topic } => self.delete_topic(topic).map(|()| Reply::Done),
            Action::SetPool {
                worker,
                consumer,
                reset,
                change,
            } => self.set_pool(worker, consumer, reset, change).map(|()| Reply::Done),
        }
    }

    fn change_latches(&mut self, change: impl FnOnce(&mut Machine) -> Result<(), Refusal>) -> Answer {
        let before = self.revision();
        change(self)?;
        Ok(Reply::LatchesChanged {
            revision: self.revision(),
            changed: self.revision() != before,
        })
    }
}
