//! The steps of one entry. This is the only folder that knows all the others.

mod command;
mod request;
mod restore;

pub use command::{Action, Answer, Command, Reply};
pub use request::RequestId;

use crate::timer::Timer;
use crate::{Effects, Entry, Fault, Limits, Machine, Rules, encoding};

impl Machine {
    /// After a fault the state is as it was, and the replica must apply nothing more.
    pub fn apply(&mut self, entry: Entry) -> Result<Effects, Fault> {
        self.recent_digests.check(entry.digest)?;
        if let Some(rules) = entry.upgrades_to()
            && rules > Rules::NEWEST
        {
            return Err(Fault::UnknownRules(rules));
        }

        self.totals.now = self.totals.now.max(entry.time);
        self.run_timers();
        for command in entry.commands {
            let answer = self.execute(command);
            self.effects.answers.push(answer);
        }
        assert!(
            self.swings.is_empty(),
            "every subscription knows of its latches before a grant"
        );
        for queue in self.touched_queues.take() {
            self.grant(queue);
            self.schedule_queue(queue);
        }
        self.touched_queues.clear();

        if self.rules() >= Rules::DIGEST_COVERS_ANSWERS {
            self.totals.digest.fold(&encoding::encode(&self.effects.answers));
        }
        self.totals.digest.entries += 1;
        self.recent_digests.push(self.totals.digest);
        Ok(std::mem::take(&mut self.effects))
    }

    fn run_timers(&mut self) {
        let mut handled = 0;
        for timer in self.due_timers(self.limits().step_records) {
            if handled >= self.limits().entry_records {
                break;
            }
            self.set_timer(timer.clone(), None);
            handled += match timer {
                Timer::Latch(target) => self.expire_holds(&target),
                Timer::Loss(loss) => self.clear_loss(loss),
                Timer::Queue(queue) => self.step_queue(queue),
                Timer::Job(job) => self.step_job(job),
                Timer::Producers => self.forget_idle_producers(),
            };
            self.swing_gates();
        }
    }

    fn execute(&mut self, command: Command) -> Answer {
        match command {
            Command::Found { start_paused } => {
                self.found(start_paused);
                self.swing_gates();
            }
            Command::Upgrade { rules, limits } => self.upgrade(rules, *limits),
            Command::DiskLow { node } => self.totals.disk_low = node,
            Command::OpenProducer { producer } => self.open_producer(producer),
            Command::Produce {
                producer,
                sequence,
                confirmed,
                parts,
            } => return self.produce(producer, sequence, confirmed, parts).map(Reply::Published),
            Command::Attach(attach) => self.attach(attach)?,
            Command::Detach { worker, attachment } => self.detach(worker, attachment),
            Command::Report(report) => self.report(report)?,
            Command::Leave { worker, settlements } => {
                if !self.leave(worker, settlements) {
                    return Ok(Reply::AlreadyGone);
                }
            }
            Command::Receive { attach, most } => self.receive(attach, most)?,
            Command::Settle { worker, settlements } => {
                if !self.settle_received(worker, settlements) {
                    return Ok(Reply::AlreadyGone);
                }
            }
            Command::Expire { worker, renewal } => self.expire(worker, renewal),
            Command::Request { id, action } => return self.request(id, action),
        }
        Ok(Reply::Done)
    }

    /// Rules that need the state in another shape convert it here, at the same entry on every replica.
    fn upgrade(&mut self, rules: Rules, limits: Limits) {
        if rules > self.rules() {
            self.totals.rules = rules;
            self.totals.limits = limits;
            // Credit depends on the limits. A replica that restarts works it out afresh, so this one must too.
            self.refresh_all_workers();
        }
    }
}
