use std::time::Instant;

use latchq_machine::Time;
use parking_lot::Mutex;

/// A node's reading of cluster time. It runs on the monotonic clock, and is only ever stepped forward.
///
/// A group steps it to the time that each entry carries, and stamps the entries that it proposes with it.
pub(crate) struct Clock(Mutex<Step>);

struct Step {
    to: Time,
    at: Instant,
}

impl Step {
    fn now(&self) -> Time {
        self.to + self.at.elapsed()
    }
}

impl Clock {
    pub fn new() -> Clock {
        Clock(Mutex::new(Step {
            to: Time::MIN,
            at: Instant::now(),
        }))
    }

    pub fn now(&self) -> Time {
        self.0.lock().now()
    }

    pub fn advance_to(&self, time: Time) {
        let mut last = self.0.lock();
        if time > last.now() {
            *last = Step {
                to: time,
                at: Instant::now(),
            };
        }
    }
}
