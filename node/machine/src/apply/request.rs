//! Actions that run once per request id.
//!
//! A remembered id gets its first answer again. When there are too many, the oldest by its own time is forgotten,
//! and any id as old is refused from then on. So however late a retry arrives, it cannot undo what came after it.
//! The exception is an id forgotten while its time is still in the future: that one can run again.

use minicbor::{Decode, Encode};

use crate::tables::Paged;
use crate::{Action, Answer, JobKind, Machine, Refusal, Reply, Target, Time};

/// Ids sort by the time that their sender gave them, so the machine can tell a forgotten one from a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct RequestId {
    #[n(0)]
    pub made: Time,
    #[n(1)]
    pub nonce: u64,
}

/// The remembered answers to publishes, or those to all other requests.
struct Ledger<'a> {
    answers: &'a mut Paged<RequestId, Answer>,
    forgotten: &'a mut RequestId,
}

impl Machine {
    pub(super) fn request(&mut self, id: RequestId, action: Action) -> Answer {
        let is_publish = matches!(action, Action::Publish(_));
        let ledger = self.ledger(is_publish);
        if let Some(answer) = ledger.answers.get(&id) {
            return answer.clone();
        }
        if id <= *ledger.forgotten {
            return Err(Refusal::RequestForgotten);
        }
        let answer = self.act(action);
        self.ledger(is_publish).answers.insert(id, answer.clone());
        for _ in 0..self.limits().forgotten_per_request {
            self.forget_oldest_request_if_due(is_publish);
        }
        answer
    }

    fn ledger(&mut self, is_publish: bool) -> Ledger<'_> {
        if is_publish {
            Ledger {
                answers: &mut self.publish_requests,
                forgotten: &mut self.totals.forgotten_publish_request,
            }
        } else {
            Ledger {
                answers: &mut self.requests,
                forgotten: &mut self.totals.forgotten_request,
            }
        }
    }

    fn forget_oldest_request_if_due(&mut self, is_publish: bool) {
        let now = self.now();
        let most = self.limits().request_ids;
        let publish_kept_for = self.limits().publish_id_kept_for;
        let ledger = self.ledger(is_publish);
        let Some((oldest, _)) = ledger.answers.ceiling(RequestId::default()) else {
            return;
        };
        let has_lapsed = is_publish && oldest.made + publish_kept_for < now;
        if has_lapsed || ledger.answers.len() > most {
            ledger.answers.remove(&oldest);
            // Never past the present, or a caller whose clock is ahead could lock out all the others.
            *ledger.forgotten = oldest.min(RequestId { made: now, nonce: 0 });
        }
    }

    fn act(&mut self, action: Action) -> Answer {
        match action {
            Action::Publish(part) => {
                self.check_capacity()?;
                self.publish_all(vec![part]).map(Reply::Published)
            }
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
            Action::DeleteLatch { latch, by } => {
                self.check_unused(&Target::named(&latch))?;
                self.change_latches(|machine| machine.delete_latch(&latch, &by))
            }
            Action::SetQueue { queue, changes } => {
                self.set_queue(&queue, changes)?;
                self.refresh_gated(&Target::queue(&queue));
                Ok(Reply::Done)
            }
            Action::StartJob { queue, kind } => {
                let id = self.queue_id(&queue)?;
                self.check_job_room()?;
                if matches!(kind, JobKind::Delete) {
                    self.check_unused(&Target::queue(&queue))?;
                }
                Ok(Reply::Job(self.start_job(id, kind)))
            }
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
        self.swing_gates();
        Ok(Reply::LatchesChanged {
            revision: self.revision(),
            changed: self.revision() != before,
        })
    }
}
