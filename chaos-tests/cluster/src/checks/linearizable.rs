//! Whether the calls on each shared latch could have taken effect one at a time, each between its call and its return.
//!
//! It sweeps through time with every state that the latch could be in. When a call returns, only the states in which it
//! has taken effect, with its result, are kept. A call with an unknown outcome never returns.

use std::collections::{BTreeMap, BTreeSet};

use super::Violation;
use crate::history::{LatchCall, LatchResult, Moment, Operation};

/// One way that things could stand.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Clone)]
struct State {
    /// The latch's holds, a bit for each.
    holds: u8,
    /// Which of the calls under way have taken effect.
    effective: BTreeSet<usize>,
}

/// The start or the return of a call. They sort by time, and starts come first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    at: Moment,
    is_return: bool,
    call: usize,
}

fn apply(holds: u8, operation: Operation) -> (u8, LatchResult) {
    match operation {
        Operation::Take(bit) => (holds | bit, LatchResult::Taken),
        Operation::Release(bit) if holds & bit != 0 => (holds & !bit, LatchResult::Released),
        Operation::Release(_) if holds == 0 => (holds, LatchResult::AlreadyOpen),
        Operation::Release(_) => (holds, LatchResult::HeldByOthers),
        Operation::Read => (holds, LatchResult::Holds(holds)),
    }
}

pub fn check(calls: &[(Moment, LatchCall)]) -> Vec<Violation> {
    let mut by_latch = BTreeMap::<&str, Vec<_>>::new();
    for (returned, call) in calls {
        by_latch.entry(&call.latch).or_default().push((*returned, call));
    }
    let mut found = Vec::new();
    for calls in by_latch.into_values() {
        if let Some(call) = first_impossible(&calls) {
            found.push(Violation {
                what: format!("no order of the calls explains {call:?}"),
                suspect: format!("{:?}", call.latch),
            });
        }
    }
    found
}

/// Each call comes with the moment of its return.
fn first_impossible<'a>(calls: &[(Moment, &'a LatchCall)]) -> Option<&'a LatchCall> {
    let mut edges = Vec::new();
    for (nth, (returned, call)) in calls.iter().enumerate() {
        edges.push(Edge {
            at: call.called,
            is_return: false,
            call: nth,
        });
        if call.result.is_some() {
            edges.push(Edge {
                at: *returned,
                is_return: true,
                call: nth,
            });
        }
    }
    edges.sort_unstable();

    let calls: Vec<&LatchCall> = calls.iter().map(|(_, call)| *call).collect();
    let mut states = BTreeSet::from([State::default()]);
    let mut under_way = BTreeSet::new();
    for edge in edges {
        if !edge.is_return {
            under_way.insert(edge.call);
            continue;
        }
        states = states_after_return(states, edge.call, &under_way, &calls);
        under_way.remove(&edge.call);
        if states.is_empty() {
            return Some(calls[edge.call]);
        }
    }
    None
}

/// Lets the calls under way take effect in every order that fits their results, until the `returning` one has.
fn states_after_return(
    before: BTreeSet<State>,
    returning: usize,
    under_way: &BTreeSet<usize>,
    calls: &[&LatchCall],
) -> BTreeSet<State> {
    let mut after = BTreeSet::new();
    let mut unexplored = Vec::from_iter(before);
    let mut seen = BTreeSet::new();
    while let Some(mut state) = unexplored.pop() {
        if state.effective.remove(&returning) {
            after.insert(state);
            continue;
        }
        for &next in under_way.difference(&state.effective) {
            let call = calls[next];
            let (holds, result) = apply(state.holds, call.operation);
            let mut effective = state.effective.clone();
            effective.insert(next);
            let successor = State { holds, effective };
            let fits = call.result.is_none_or(|recorded| recorded == result);
            if fits && seen.insert(successor.clone()) {
                unexplored.push(successor);
            }
        }
    }
    after
}
