use crate::backlog::{Place, Span};
use crate::{DeadFilter, DeadReason, Line, Machine, QueueId, Refusal, Time};

/// How many dead runs one call looks at, so that a search never holds the machine for long.
const SCAN_RECORDS: usize = 8192;

/// Waiting or dead messages with consecutive ids that are alike.
#[derive(Clone, Debug, PartialEq)]
pub struct MessagesView {
    pub queue: QueueId,
    pub ids: std::ops::Range<u64>,
    pub line: Line,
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
    pub resume_after: Option<u64>,
}

impl Machine {
    /// The first `most` waiting messages: the ready ones in the order of their grants, the delayed, then the keyed.
    pub fn peek(&self, name: &str, most: u64) -> Result<Vec<MessagesView>, Refusal> {
        let queue = self.queue_id(name)?;
        let line = |line| self.line_from(Place::start(queue, line));
        let delayed = self.delayed(queue).filter_map(|(_, place)| self.first_from(place));
        let runs = line(Line::Suspect)
            .chain(line(Line::Ready))
            .chain(delayed)
            .chain(line(Line::Keyed));
        let mut left = most;
        let views = runs.map_while(|(place, span)| {
            let count = span.count().min(left);
            left -= count;
            (count > 0).then(|| self.messages_view(place, &span.part(0, count)))
        });
        Ok(views.collect())
    }

    /// Matching dead letters with ids above `after`, in order, up to the filter's limit.
    pub fn scan_dead(&self, name: &str, filter: &DeadFilter, after: u64, now: Time) -> Result<DeadScan, Refusal> {
        let queue = self.queue_id(name)?;
        let from = after.saturating_add(1).max(filter.id.unwrap_or(0));
        let through = filter.id.unwrap_or(u64::MAX);
        let runs = self.line_from(Place {
            last: from,
            ..Place::start(queue, Line::Dead)
        });
        let (mut found, mut left, mut seen) = (Vec::new(), filter.limit.unwrap_or(u64::MAX), after);
        for (looked_at, (place, span)) in runs
            .take_while(|(_, span)| from.max(span.first()) <= through)
            .enumerate()
        {
            if left == 0 || looked_at == SCAN_RECORDS {
                return Ok(DeadScan {
                    found,
                    resume_after: Some(seen),
                });
            }
            seen = span.last;
            if self.dead_matches(queue, &span, filter, now.max(self.now())) {
                let first = from.max(span.first());
                let whole = span.last.min(through) + 1 - first;
                let part = span.part(first - span.first(), whole.min(left));
                left -= part.count();
                found.push(self.messages_view(place, &part));
                if part.count() < whole {
                    return Ok(DeadScan {
                        found,
                        resume_after: Some(part.last),
                    });
                }
            }
        }
        Ok(DeadScan {
            found,
            resume_after: None,
        })
    }

    fn messages_view(&self, place: Place, span: &Span) -> MessagesView {
        MessagesView {
            queue: place.queue,
            ids: span.first()..span.last + 1,
            line: place.line,
            attempts: span.run.attempts,
            losses: span.run.losses,
            since: span.run.since,
            reason: span.run.dead,
            error: self.error(place.queue, span.last).to_owned(),
        }
    }
}
