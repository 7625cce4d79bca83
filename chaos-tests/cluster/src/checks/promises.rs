//! One checker for each promise in `docs/guarantees.md`.

use std::collections::{BTreeMap, BTreeSet};

use super::{Facts, Hold, Run, Violation};
use crate::history::{Ending, Gate, Name};
use crate::traffic::*;

/// A message is a dead letter at this many losses, and each loss may take a failure with it uncounted. A worker that
/// stops may take one too.
const FATAL_LOSSES: u32 = 4;
const UNCOUNTED_FAILURES: u32 = 2 * FATAL_LOSSES;

fn about(name: Name, what: impl std::fmt::Display) -> Violation {
    (format!("message {name} {what}"), name.to_string())
}

fn grouped<'a, K: Ord>(
    runs: impl Iterator<Item = &'a Run>,
    key: impl Fn(&'a Run) -> Option<K>,
) -> BTreeMap<K, Vec<&'a Run>> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    runs.filter_map(|run| Some((key(run)?, run)))
        .for_each(|(key, run)| groups.entry(key).or_default().push(run));
    groups
}

/// A run that started while `most` others were running.
fn overflow<'a>(runs: impl IntoIterator<Item = &'a Run>, most: u32) -> Option<&'a Run> {
    let mut edges: Vec<_> = runs
        .into_iter()
        .flat_map(|run| {
            [
                (run.time.start, 1, run),
                (run.time.end.max(run.time.start + 1), -1, run),
            ]
        })
        .collect();
    edges.sort_by_key(|(at, step, _)| (*at, *step));
    let mut running = 0;
    edges.into_iter().find_map(|(_, step, run)| {
        running += step;
        (running > most as i32).then_some(run)
    })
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

    /// Every sighting of a message, with its queue and id.
    fn sightings(&self) -> impl Iterator<Item = (&str, Name, u64)> {
        let run = self
            .runs
            .values()
            .map(|run| (run.start.queue.as_str(), run.start.name, run.start.id));
        run.chain(self.remaining.iter().map(|it| (it.queue.as_str(), it.name, it.id)))
    }
}

/// A confirmed publish is seen again. Confirmed pauses and resumes are the linearizability check's.
pub fn durable(facts: &Facts) -> Vec<Violation> {
    let seen: BTreeSet<_> = facts.sightings().map(|(queue, name, _)| (queue, name)).collect();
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
    let (mut ids, mut last_ids) = (BTreeMap::new(), BTreeMap::new());
    for message in facts.sent.iter().map(|name| &facts.messages[name]) {
        let (Some(id), publish) = (message.confirmed_id, &message.publish) else {
            continue;
        };
        ids.insert((publish.queues[0].as_str(), publish.name), id);
        if last_ids.insert((publish.producer, &publish.queues[0]), id) >= Some(id) {
            found.push(about(publish.name, "overtook one that its producer sent earlier"));
        }
    }
    for (queue, name, id) in facts.sightings() {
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
        found.push((format!("fence {fence} was given twice"), format!("fence: {fence},")));
    }
    for ((_, name), runs) in facts.by_message() {
        found.extend(overflow(facts.awake(&runs), 1).map(|_| about(name, "ran in two places at once")));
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
        found.extend(
            overflow(facts.awake(&runs), 1)
                .map(|run| about(run.start.name, format_args!("ran beside another of {key}"))),
        );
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
            found.extend(
                facts
                    .holds
                    .iter()
                    .filter(|(_, hold)| passed(hold))
                    .map(|(hold, _)| about(name, format_args!("was granted past {hold}"))),
            );
        }
    }
    found
}

pub fn drained_means_drained(facts: &Facts) -> Vec<Violation> {
    let mut found = Vec::new();
    for (name, hold) in &facts.holds {
        let Some((at, lost)) = hold.drained.as_ref().filter(|(at, _)| *at < hold.time.end) else {
            continue;
        };
        let late = facts
            .runs
            .values()
            .filter(|run| run.time.end > *at && run.time.start < hold.time.end && hold.gates(run));
        let unreported = late.filter(|run| !(lost.contains(&run.start.worker) && facts.was_frozen(run)));
        found.extend(unreported.map(|run| about(run.start.name, format_args!("was running after {name} drained"))));
    }
    found
}

pub fn bounded(facts: &Facts) -> Vec<Violation> {
    let mut found = Vec::new();
    for (worker, runs) in grouped(facts.runs.values(), |run| Some(&run.start.worker)) {
        found.extend(
            overflow(runs, POOL_MAX).map(|run| about(run.start.name, format_args!("took {worker} past its max"))),
        );
    }
    let slow = facts
        .runs
        .values()
        .filter(|run| run.start.queue == SLOW && !facts.was_frozen(run));
    found.extend(overflow(slow, SLOW_IN_FLIGHT).map(|run| about(run.start.name, "took its queue past max_in_flight")));
    for (name, hold) in &facts.holds {
        if let Some((_, count @ 1..)) = hold.in_flight_after_drain.filter(|(at, _)| *at < hold.time.end) {
            found.push((
                format!("{name} had drained, and its queue held {count} in flight"),
                name.clone(),
            ));
        }
    }
    found
}

pub fn fair_counting(facts: &Facts) -> Vec<Violation> {
    let mut found = Vec::new();
    for ((_, name), runs) in facts.by_message() {
        let (mut failures, mut least) = (0, 1);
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
            (failures, least) = (failures + u32::from(failed), attempt + u32::from(failed && run.settled));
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
        found.extend((!is_deserved).then(|| about(letter.name, format_args!("did not deserve to die: {letter:?}"))));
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
    let copies: BTreeSet<_> = seen.iter().map(|(queue, name, _)| (*queue, *name)).collect();
    for (queue, name, id) in seen {
        found.extend(
            match facts.messages.get(&name) {
                None => Some("was never published, or its body changed"),
                Some(message) if message.refused => Some("was refused, and enqueued all the same"),
                Some(message) if message.publish.queues.iter().any(|it| !copies.contains(&(it, name))) => {
                    Some("reached only some of its topic's queues")
                }
                Some(_) if !done.contains(&(queue, id)) && !remaining.contains(&(queue, id)) => {
                    Some("is neither done nor a dead letter")
                }
                Some(_) => None,
            }
            .map(|what| about(name, what)),
        );
    }
    for (queue, counted) in &facts.counts {
        let [done, remaining] = [&done, &remaining].map(|ids| ids.iter().filter(|(of, _)| of == queue).count() as u64);
        if *counted != (done + remaining, done) {
            found.push((
                format!("{queue} counts {counted:?} published and done, but {done} were done and {remaining} remain"),
                "Counted".to_owned(),
            ));
        }
    }
    found
}
