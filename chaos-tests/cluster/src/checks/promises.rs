//! One checker for each promise in `docs/guarantees.md`.

use std::collections::{BTreeMap, BTreeSet};

use super::{Facts, Hold, Run, Violation};
use crate::history::{Ending, Gate, Moment, Name};
use crate::traffic::*;

/// A message is a dead letter at this many losses, and each loss may take a failure with it uncounted. A worker that
/// stops may take one too.
const FATAL_LOSSES: u32 = 4;
const UNCOUNTED_FAILURES: u32 = 2 * FATAL_LOSSES;

fn about(name: Name, what: impl std::fmt::Display) -> Violation {
    Violation {
        what: format!("message {name} {what}"),
        suspect: name.to_string(),
    }
}

fn grouped<'a, K: Ord>(
    runs: impl Iterator<Item = &'a Run>,
    key: impl Fn(&'a Run) -> Option<K>,
) -> BTreeMap<K, Vec<&'a Run>> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    for run in runs {
        if let Some(key) = key(run) {
            groups.entry(key).or_default().push(run);
        }
    }
    groups
}

/// A run that started while `most` others were running.
fn overflow<'a>(runs: impl IntoIterator<Item = &'a Run>, most: u32) -> Option<&'a Run> {
    struct Edge<'r> {
        at: Moment,
        /// To the number that are running.
        change: i32,
        run: &'r Run,
    }
    let mut edges = Vec::new();
    for run in runs {
        edges.push(Edge {
            at: run.time.start,
            change: 1,
            run,
        });
        edges.push(Edge {
            at: run.end_after_start(),
            change: -1,
            run,
        });
    }
    // At the same moment, ends come before starts.
    edges.sort_by_key(|edge| (edge.at, edge.change));
    let mut running = 0;
    for edge in edges {
        running += edge.change;
        if running > most as i32 {
            return Some(edge.run);
        }
    }
    None
}

impl Hold {
    fn gates(&self, run: &Run) -> bool {
        match &self.gate {
            Gate::Cluster => true,
            Gate::Queue(queue) => run.start.queue == *queue,
            Gate::Worker(worker) => run.start.worker == *worker,
            Gate::NamedLatch => run.start.queue == COPIES[0],
        }
    }
}

/// A message that a handler ran, or that remained in a queue at the end.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Sighting<'a> {
    queue: &'a str,
    name: Name,
    id: u64,
}

impl Facts {
    /// Each message's runs in one queue, in the order of their grants.
    fn by_message(&self) -> BTreeMap<(&str, Name), Vec<&Run>> {
        grouped(self.runs.values(), |run| {
            Some((run.start.queue.as_str(), run.start.name))
        })
    }

    fn awake<'a>(&self, runs: &[&'a Run]) -> Vec<&'a Run> {
        runs.iter().copied().filter(|run| !self.was_frozen(run)).collect()
    }

    fn sightings(&self) -> impl Iterator<Item = Sighting<'_>> {
        let handled = self.runs.values().map(|run| Sighting {
            queue: run.start.queue.as_str(),
            name: run.start.name,
            id: run.start.id,
        });
        let remaining = self.remaining.iter().map(|it| Sighting {
            queue: it.queue.as_str(),
            name: it.name,
            id: it.id,
        });
        handled.chain(remaining)
    }
}

/// A confirmed publish is seen again. Confirmed pauses and resumes are the linearizability check's.
pub fn durable(facts: &Facts) -> Vec<Violation> {
    let seen: BTreeSet<_> = facts.sightings().map(|it| (it.queue, it.name)).collect();
    let confirmed = facts
        .messages
        .values()
        .filter(|message| message.confirmed_id.is_some())
        .map(|it| &it.publish);
    let copies = confirmed.flat_map(|publish| publish.queues.iter().map(|queue| (queue.as_str(), publish.name)));
    copies
        .filter(|copy| !seen.contains(copy))
        .map(|(queue, name)| about(name, format_args!("was confirmed, and never seen in {queue}")))
        .collect()
}

pub fn once_in_at_least_once_out(facts: &Facts) -> Vec<Violation> {
    [
        enqueued_once_in_order(facts),
        one_delivery_at_a_time(facts),
        keys_run_in_turn(facts),
    ]
    .concat()
}

fn enqueued_once_in_order(facts: &Facts) -> Vec<Violation> {
    let mut found = Vec::new();
    let mut ids = BTreeMap::new();
    let mut last_ids = BTreeMap::new();
    for message in facts.sent.iter().map(|name| &facts.messages[name]) {
        let Some(id) = message.confirmed_id else {
            continue;
        };
        let publish = &message.publish;
        ids.insert((publish.queues[0].as_str(), publish.name), id);
        let previous = last_ids.insert((publish.producer, &publish.queues[0]), id);
        if previous.is_some_and(|previous| previous >= id) {
            found.push(about(publish.name, "overtook one that its producer sent earlier"));
        }
    }
    for Sighting { queue, name, id } in facts.sightings() {
        if *ids.entry((queue, name)).or_insert(id) != id {
            found.push(about(name, format_args!("was enqueued twice in {queue}")));
        }
    }
    found
}

/// Only the handlers behind `Receive` learn that their settle was confirmed.
fn one_delivery_at_a_time(facts: &Facts) -> Vec<Violation> {
    let mut found = Vec::new();
    for fence in &facts.repeated_fences {
        found.push(Violation {
            what: format!("fence {fence} was given twice"),
            suspect: format!("fence: {fence},"),
        });
    }
    for ((_, name), runs) in facts.by_message() {
        if overflow(facts.awake(&runs), 1).is_some() {
            found.push(about(name, "ran in two places at once"));
        }
        let mut all_but_last = runs.iter().rev().skip(1);
        if all_but_last.any(|run| run.settled && matches!(run.ending, Some(Ending::Done | Ending::Rejected))) {
            found.push(about(name, "ran again after its settle was confirmed"));
        }
    }
    found
}

fn keys_run_in_turn(facts: &Facts) -> Vec<Violation> {
    let mut found = Vec::new();
    for (key, runs) in grouped(facts.runs.values(), |run| {
        facts.messages.get(&run.start.name)?.publish.key.as_ref()
    }) {
        if let Some(run) = overflow(facts.awake(&runs), 1) {
            found.push(about(run.start.name, format_args!("ran beside another of {key}")));
        }
        let overtaken = runs.windows(2).filter(|pair| pair[0].start.id > pair[1].start.id);
        found.extend(overtaken.map(|pair| about(pair[1].start.name, format_args!("ran after a later one of {key}"))));
    }
    found
}

/// A grant cannot be seen, but it comes after the publish and after the failure before it.
pub fn closed_means_closed(facts: &Facts) -> Vec<Violation> {
    let mut found = Vec::new();
    for ((_, name), runs) in facts.by_message() {
        for run in &runs {
            let failures = runs
                .iter()
                .filter(|it| it.start.attempt + 1 == run.start.attempt && it.ending == Some(Ending::Failed));
            let granted_after = failures
                .map(|it| it.time.end)
                .min()
                .or(facts.messages.get(&name).map(|it| it.sent));
            let passed = |hold: &Hold| {
                granted_after > Some(hold.time.start) && run.time.start < hold.time.end && hold.gates(run)
            };
            for (hold_name, hold) in &facts.holds {
                if passed(hold) {
                    found.push(about(name, format_args!("was granted past {hold_name}")));
                }
            }
        }
    }
    found
}

pub fn drained_means_drained(facts: &Facts) -> Vec<Violation> {
    let mut found = Vec::new();
    for (name, hold) in &facts.holds {
        let Some(drained) = hold.drained.as_ref().filter(|drained| drained.at < hold.time.end) else {
            continue;
        };
        let late = facts
            .runs
            .values()
            .filter(|run| run.time.end > drained.at && run.time.start < hold.time.end && hold.gates(run));
        let unreported =
            late.filter(|run| !(drained.lost_workers.contains(&run.start.worker) && facts.was_frozen(run)));
        found.extend(unreported.map(|run| about(run.start.name, format_args!("was running after {name} drained"))));
    }
    found
}

pub fn bounded(facts: &Facts) -> Vec<Violation> {
    let mut found = Vec::new();
    for (worker, runs) in grouped(facts.runs.values(), |run| Some(&run.start.worker)) {
        if let Some(run) = overflow(runs, POOL_MAX) {
            found.push(about(run.start.name, format_args!("took {worker} past its max")));
        }
    }
    let slow = facts
        .runs
        .values()
        .filter(|run| run.start.queue == SLOW && !facts.was_frozen(run));
    if let Some(run) = overflow(slow, SLOW_IN_FLIGHT) {
        found.push(about(run.start.name, "took its queue past max_in_flight"));
    }
    for (name, hold) in &facts.holds {
        if let Some(in_flight) = &hold.in_flight_after_drain
            && in_flight.at < hold.time.end
            && in_flight.count > 0
        {
            found.push(Violation {
                what: format!("{name} had drained, and its queue held {} in flight", in_flight.count),
                suspect: name.clone(),
            });
        }
    }
    found
}

pub fn fair_counting(facts: &Facts) -> Vec<Violation> {
    let mut found = Vec::new();
    for ((_, name), runs) in facts.by_message() {
        let mut failures = 0;
        let mut least = 1;
        for run in runs {
            let attempt = run.start.attempt;
            if attempt > MAX_ATTEMPTS.min(failures + 1) || attempt < least || attempt + UNCOUNTED_FAILURES <= failures {
                found.push(about(
                    name,
                    format_args!("ran as attempt {attempt} after {failures} failures"),
                ));
                break;
            }
            let failed = run.ending == Some(Ending::Failed);
            failures += u32::from(failed);
            least = attempt + u32::from(failed && run.settled);
        }
    }
    for letter in &facts.remaining {
        let Some((reason, message)) = letter.reason.as_deref().zip(facts.messages.get(&letter.name)) else {
            continue;
        };
        let is_deserved = match reason {
            "exhausted" => message.publish.plan == Plan::FailAlways && letter.attempts == MAX_ATTEMPTS,
            "rejected" => message.publish.plan == Plan::Reject,
            "expired" => message.publish.may_expire,
            _ => letter.losses == FATAL_LOSSES,
        };
        if !is_deserved {
            found.push(about(letter.name, format_args!("did not deserve to die: {letter:?}")));
        }
    }
    found
}

pub fn nothing_dropped_silently(facts: &Facts) -> Vec<Violation> {
    let mut found = Vec::new();
    let remaining: BTreeSet<_> = facts.remaining.iter().map(|it| (it.queue.as_str(), it.id)).collect();
    let done = facts.runs.values().filter(|run| run.ending == Some(Ending::Done));
    let done = &done
        .map(|run| (run.start.queue.as_str(), run.start.id))
        .collect::<BTreeSet<_>>()
        - &remaining;
    let seen: BTreeSet<_> = facts.sightings().collect();
    let copies: BTreeSet<_> = seen.iter().map(|it| (it.queue, it.name)).collect();
    for Sighting { queue, name, id } in seen {
        let fault = match facts.messages.get(&name) {
            None => Some("was never published, or its body changed"),
            Some(message) if message.refused => Some("was refused, and enqueued all the same"),
            Some(message) if message.publish.queues.iter().any(|it| !copies.contains(&(it, name))) => {
                Some("reached only some of its topic's queues")
            }
            Some(_) if !done.contains(&(queue, id)) && !remaining.contains(&(queue, id)) => {
                Some("is neither done nor a dead letter")
            }
            Some(_) => None,
        };
        if let Some(what) = fault {
            found.push(about(name, what));
        }
    }
    for (queue, counts) in &facts.counts {
        let counted = (counts.published, counts.done);
        let [done, remaining] = [&done, &remaining].map(|ids| ids.iter().filter(|(of, _)| of == queue).count() as u64);
        if counted != (done + remaining, done) {
            let what =
                format!("{queue} counts {counted:?} published and done, but {done} were done and {remaining} remain");
            found.push(Violation {
                what,
                suspect: "Counted".to_owned(),
            });
        }
    }
    found
}
