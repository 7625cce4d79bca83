use crate::queue::{Place, Span};
use crate::{DeadFilter, DeadReason, Machine, MessageId, MessageState, Options, QueueId, Refusal, Time};

/// How many dead runs one call looks at, so that a search never holds the machine for long.
const SCAN_RECORDS: usize = 8192;

/// Waiting or dead messages with consecutive ids that are alike.
#[derive(Clone, Debug, PartialEq)]
pub struct MessagesView {
    pub queue: QueueId,
    pub ids: std::ops::Range<MessageId>,
    pub state: MessageState,
    pub attempts: u16,
    pub losses: u8,
    /// When they are or were due, or when they died.
    pub since: Time,
    pub reason: Option<DeadReason>,
    pub error: String,
}

/// One stretch of a search through the dead letters.
pub struct DeadScan {
    pub found: Vec<MessagesView>,
    /// The id to go on after, unless the search is over.
    pub resume_after: Option<MessageId>,
}

impl Machine {
    /// The first `most` waiting messages: the ready ones in the order of their grants, the delayed, then the keyed.
    pub fn peek(&self, name: &str, most: u64) -> Result<Vec<MessagesView>, Refusal> {
        let queue = self.queue_id(name)?;
        let in_state = |state| self.runs_from(Place::start(queue, state));
        let delayed = self.delayed(queue).filter_map(|(_, place)| self.first_from(place));
        let runs = in_state(MessageState::Suspect)
            .chain(in_state(MessageState::Ready))
            .chain(delayed)
            .chain(in_state(MessageState::Keyed));
        let mut views = Vec::new();
        let mut left = most;
        for (place, span) in runs {
            if left == 0 {
                break;
            }
            let shown = span.part(0, span.count().min(left));
            left -= shown.count();
            views.push(self.messages_view(place, &shown));
        }
        Ok(views)
    }

    /// Matching dead letters with ids above `after`, in order, up to the filter's limit.
    pub fn scan_dead(&self, name: &str, filter: &DeadFilter, after: MessageId, now: Time) -> Result<DeadScan, Refusal> {
        let queue = self.queue_id(name)?;
        let lowest = after.saturating_add(1).max(filter.id.unwrap_or(MessageId::MIN));
        let highest = filter.id.unwrap_or(MessageId::MAX);
        let runs = self.runs_from(Place::start(queue, MessageState::Dead).with_last(lowest));

        let mut scan = DeadScan {
            found: Vec::new(),
            resume_after: None,
        };
        let mut left = filter.limit.unwrap_or(u64::MAX);
        let mut seen = after;
        for (looked_at, (place, span)) in runs.enumerate() {
            let first = span.first().max(lowest);
            if first > highest {
                break;
            }
            if left == 0 || looked_at == SCAN_RECORDS {
                scan.resume_after = Some(seen);
                break;
            }
            seen = span.last;
            if !self.dead_matches(queue, &span, filter, now.max(self.now())) {
                continue;
            }
            let matching = span.last.min(highest) + 1 - first;
            let shown = span.part(first - span.first(), matching.min(left));
            left -= shown.count();
            scan.found.push(self.messages_view(place, &shown));
            if shown.count() < matching {
                scan.resume_after = Some(shown.last);
                break;
            }
        }
        Ok(scan)
    }

    /// The message that one with this dedup id would repeat, if it were published now.
    pub fn repeated_by(&self, queue: &str, dedup_id: &str) -> Result<Option<MessageId>, Refusal> {
        Ok(self.original(self.queue_id(queue)?, Options::hash_dedup_id(dedup_id)))
    }

    fn messages_view(&self, place: Place, span: &Span) -> MessagesView {
        MessagesView {
            queue: place.queue,
            ids: span.ids(),
            state: place.state,
            attempts: span.run.attempts,
            losses: span.run.losses,
            since: span.run.since,
            reason: span.run.dead,
            error: self.error(place.queue, span.last).to_owned(),
        }
    }
}
