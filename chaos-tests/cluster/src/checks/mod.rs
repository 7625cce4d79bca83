//! Reading a history. Each promise has a checker, which sees only what clients and handlers saw.

mod linearizable;
mod promises;
mod replicas;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

pub use replicas::compare_replicas;

use crate::history::*;

/// A process that has been thawed needs a moment to see that its lease is over.
const THAWING: Moment = 500_000;
/// With less than this, a run shows nothing.
const LEAST_HANDLERS: usize = 200;
const LEAST_LATCH_CALLS: usize = 20;
const SHOWN_PER_CHECK: usize = 5;

/// The history, by what each event is about.
#[derive(Default)]
struct Facts {
    /// In the order in which they were sent.
    sent: Vec<Name>,
    messages: BTreeMap<Name, Message>,
    /// By fence, which is the order of their grants.
    runs: BTreeMap<u64, Run>,
    /// Fences that more than one handler was given.
    repeated_fences: Vec<u64>,
    holds: BTreeMap<String, Hold>,
    freezes: Vec<Freeze>,
    latch_calls: Vec<(Moment, LatchCall)>,
    /// By queue.
    counts: BTreeMap<String, Counts>,
    remaining: Vec<Remaining>,
}

struct Message {
    publish: Publish,
    sent: Moment,
    confirmed_id: Option<u64>,
    refused: bool,
}

/// One run of a handler.
struct Run {
    start: Start,
    /// If its end was never recorded, only its start is certain.
    time: Range<Moment>,
    ending: Option<Ending>,
    settled: bool,
}

struct Hold {
    gate: Gate,
    /// It certainly stood throughout.
    time: Range<Moment>,
    drained: Option<Drained>,
    in_flight_after_drain: Option<InFlight>,
}

struct Drained {
    at: Moment,
    lost_workers: Vec<String>,
}

/// How many messages a queue said were in flight.
struct InFlight {
    at: Moment,
    count: u64,
}

struct Freeze {
    worker: String,
    time: Range<Moment>,
}

/// What a queue had counted at the end.
struct Counts {
    published: u64,
    done: u64,
}

#[derive(Clone)]
struct Violation {
    what: String,
    /// A word by which to find its events.
    suspect: String,
}

impl Run {
    /// Its end, but at least a moment after its start, so that even the shortest run overlaps with others.
    fn end_after_start(&self) -> Moment {
        self.time.end.max(self.time.start + 1)
    }
}

impl Facts {
    fn gather(events: &[(Moment, Event)]) -> Facts {
        let mut facts = Facts::default();
        for (at, event) in events {
            facts.add(*at, event.clone());
        }
        facts
    }

    /// Returns `None` early if there is nothing more to note, as for an event about something that is unknown.
    fn add(&mut self, at: Moment, event: Event) -> Option<()> {
        match event {
            Event::Publishing(publish) => {
                self.sent.push(publish.name);
                self.messages.insert(
                    publish.name,
                    Message {
                        publish,
                        sent: at,
                        confirmed_id: None,
                        refused: false,
                    },
                );
            }
            Event::Confirmed { name, id } => self.messages.get_mut(&name)?.confirmed_id = Some(id),
            Event::Refused { name, .. } => self.messages.get_mut(&name)?.refused = true,
            Event::Started(start) => {
                let earlier = self.runs.insert(
                    start.fence,
                    Run {
                        start,
                        time: at..at,
                        ending: None,
                        settled: false,
                    },
                )?;
                self.repeated_fences.push(earlier.start.fence);
            }
            Event::Ended { fence, ending } => {
                let run = self.runs.get_mut(&fence)?;
                run.time.end = at;
                run.ending = Some(ending);
            }
            Event::SettleConfirmed { fence } => self.runs.get_mut(&fence)?.settled = true,
            Event::Held { hold, gate, until } => {
                self.holds.insert(
                    hold,
                    Hold {
                        gate,
                        time: at..until,
                        drained: None,
                        in_flight_after_drain: None,
                    },
                );
            }
            Event::Drained { hold, lost_workers } => {
                self.holds.get_mut(&hold)?.drained = Some(Drained { at, lost_workers })
            }
            Event::InFlightAfterDrain { hold, count } => {
                self.holds.get_mut(&hold)?.in_flight_after_drain = Some(InFlight { at, count })
            }
            Event::Releasing { hold } => {
                let time = &mut self.holds.get_mut(&hold)?.time;
                time.end = time.end.min(at);
            }
            Event::LatchCall(call) => self.latch_calls.push((at, call)),
            Event::Frozen { worker } => self.freezes.push(Freeze {
                worker,
                time: at..Moment::MAX,
            }),
            Event::Thawed { worker } => {
                let freeze = self.freezes.iter_mut().rfind(|freeze| freeze.worker == worker)?;
                freeze.time.end = at + THAWING;
            }
            Event::Counted { queue, published, done } => {
                self.counts.insert(queue, Counts { published, done });
            }
            Event::Remaining(message) => self.remaining.push(message),
            Event::Fault(_) => {}
        }
        Some(())
    }

    /// No queue can stop a frozen process from waking inside a handler.
    fn was_frozen(&self, run: &Run) -> bool {
        self.freezes.iter().any(|freeze| {
            freeze.worker == run.start.worker
                && run.time.start < freeze.time.end
                && freeze.time.start < run.end_after_start()
        })
    }
}

pub struct Report {
    pub summary: String,
    pub violations: Vec<String>,
    pub suspects: Vec<String>,
}

/// The checks that need the final state are left out of a run that did not reach its end.
pub fn check(events: &[(Moment, Event)], is_complete: bool) -> Report {
    let facts = Facts::gather(events);
    let at_end = |check: fn(&Facts) -> Vec<Violation>| if is_complete { check(&facts) } else { Vec::new() };
    let checked = [
        ("promise 1", at_end(promises::durable)),
        ("promise 2", promises::once_in_at_least_once_out(&facts)),
        ("promise 3", promises::closed_means_closed(&facts)),
        ("promise 4", promises::drained_means_drained(&facts)),
        ("promise 5", promises::bounded(&facts)),
        ("promise 6", promises::fair_counting(&facts)),
        ("promise 7", at_end(promises::nothing_dropped_silently)),
        ("not linearizable", linearizable::check(&facts.latch_calls)),
        ("too little traffic", at_end(enough_traffic)),
    ];
    let mut violations = Vec::new();
    let mut suspects = Vec::new();
    for (check, found) in checked {
        let count = found.len();
        for violation in found.into_iter().take(SHOWN_PER_CHECK) {
            violations.push(format!("{check}: {} (one of {count})", violation.what));
            suspects.push(violation.suspect);
        }
    }

    let confirmed = facts
        .messages
        .values()
        .filter(|message| message.confirmed_id.is_some())
        .count();
    let refused = facts.messages.values().filter(|message| message.refused).count();
    let summary = format!(
        "{confirmed} publishes confirmed, {refused} refused and {} unknown; {} handlers; \
         {} holds, {} drained; {} latch calls",
        facts.messages.len() - confirmed - refused,
        facts.runs.len(),
        facts.holds.len(),
        facts.holds.values().filter(|hold| hold.drained.is_some()).count(),
        facts.latch_calls.len(),
    );
    Report {
        summary,
        violations,
        suspects,
    }
}

fn enough_traffic(facts: &Facts) -> Vec<Violation> {
    let answered = facts
        .latch_calls
        .iter()
        .filter(|(_, call)| call.result.is_some())
        .count();
    let counts = [
        ("handlers", facts.runs.len(), LEAST_HANDLERS),
        ("latch calls", answered, LEAST_LATCH_CALLS),
        ("holds", facts.holds.len(), 1),
    ];
    let short = counts.into_iter().filter(|(_, count, least)| count < least);
    short
        .map(|(what, count, least)| Violation {
            what: format!("{count} {what}, of at least {least}"),
            suspect: "Held".to_owned(),
        })
        .collect()
}
