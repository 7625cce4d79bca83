//! The outcomes that are waiting for a report.

use std::collections::VecDeque;

use latchq_proto::v1;
use prost::Message as _;

use crate::Outcome;
use crate::worker::ids::Token;

/// A report takes no more settlements once it has reached this size.
const REPORT_BYTES: usize = 512 * 1024;

#[derive(Default)]
pub(super) struct UnsentOutcomes {
    /// The tokens of messages that are simply done. Nearly all are, so they are kept apart and sent as ranges.
    done: Vec<Token>,
    settlements: VecDeque<v1::Settlement>,
}

impl UnsentOutcomes {
    pub fn is_empty(&self) -> bool {
        self.done.is_empty() && self.settlements.is_empty()
    }

    pub fn add(&mut self, token: Token, outcome: Outcome) {
        match outcome.into_settlement(token) {
            Some(settlement) => self.settlements.push_back(settlement),
            None => self.done.push(token),
        }
    }

    /// Puts settlements that were never confirmed back in front of the rest, in the same order.
    pub fn put_back(&mut self, settlements: Vec<v1::Settlement>) {
        for settlement in settlements.into_iter().rev() {
            self.settlements.push_front(settlement);
        }
    }

    /// Takes out as many as fit in one report.
    pub fn take_for_report(&mut self) -> Vec<v1::Settlement> {
        self.merge_done_into_ranges();
        let mut count = 0;
        let mut bytes = 0;
        while count < self.settlements.len() && bytes < REPORT_BYTES {
            bytes += self.settlements[count].encoded_len();
            count += 1;
        }
        self.settlements.drain(..count).collect()
    }

    /// Makes one settlement of each run of consecutive tokens: 7, 8, 9 and 12 become two.
    fn merge_done_into_ranges(&mut self) {
        self.done.sort_unstable();
        for run in self.done.chunk_by(|token, next| token.0 + 1 == next.0) {
            self.settlements.push_back(v1::Settlement {
                first_token: run[0].0,
                count: run.len() as u32,
                outcome: v1::Outcome::Done.into(),
                ..Default::default()
            });
        }
        self.done.clear();
    }
}
