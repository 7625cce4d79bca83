//! The last error of each message that is retrying or dead.

use crate::{Machine, MessageId, QueueId};

/// The line of an error that dead letters are grouped by. A traceback names its cause last.
pub fn headline(error: &str) -> &str {
    error.trim_end().lines().last().unwrap_or_default()
}

impl Machine {
    /// Empty if there is none.
    pub(crate) fn error(&self, queue: QueueId, message: MessageId) -> &str {
        self.errors.get(&(queue, message)).map_or("", |error| error)
    }

    /// Past the record budget the text is dropped, since an outcome cannot be refused.
    pub(crate) fn set_error(&mut self, queue: QueueId, message: MessageId, error: &str) {
        self.clear_error(queue, message);
        if !error.is_empty() && self.records() < self.limits().records {
            self.totals.error_bytes += error.len();
            self.errors.insert((queue, message), error.into());
        }
    }

    pub(super) fn clear_error(&mut self, queue: QueueId, message: MessageId) {
        if let Some(old) = self.errors.remove(&(queue, message)) {
            self.totals.error_bytes -= old.len();
        }
    }
}
