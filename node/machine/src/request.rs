//! Actions that run once per request id.
//!
//! A remembered id gets its first answer again. When there are too many, the oldest by its own time is forgotten,
//! and any id as old is refused from then on. So however late a retry arrives, it cannot undo what came after it.

use latchq_limits as limits;

use crate::{Action, Answer, Machine, Refusal, Reply, RequestId};

impl Machine {
    pub(crate) fn request(&mut self, id: RequestId, action: Action) -> Answer {
        let ledger = usize::from(matches!(action, Action::Publish(_)));
        if let Some(answer) = self.requests[ledger].get(&id) {
            return answer.clone();
        }
        if id <= self.totals.forgotten_requests[ledger] {
            return Err(Refusal::RequestForgotten);
        }
        let answer = self.act(action);
        let requests = &mut self.requests[ledger];
        requests.insert(id, answer.clone());
        if requests.len() > limits::REQUEST_IDS {
            let (oldest, _) = requests.ceiling(RequestId::default()).expect("it is full");
            requests.remove(&oldest);
            self.totals.forgotten_requests[ledger] = oldest;
        }
        answer
    }

    fn act(&mut self, action: Action) -> Answer {
        match action {
            Action::Publish(part) => self.publish_all(vec![part]).map(Reply::Published),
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
            Action::SetPool { worker, consumer, reset, change } => {
                self.set_pool(worker, consumer, reset, change).map(|()| Reply::Done)
            }
        }
    }

    fn change_latches(&mut self, change: impl FnOnce(&mut Machine) -> Result<(), Refusal>) -> Answer {
        let before = self.revision();
        change(self)?;
        Ok(Reply::LatchesChanged { revision: self.revision(), changed: self.revision() != before })
    }
}
