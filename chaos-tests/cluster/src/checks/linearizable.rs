//! Whether the calls on each shared latch could have taken effect one at a time, each between its call and its return.
//!
//! It sweeps through time with every state that the latch could be in. When a call returns, only the states in which it
//! has taken effect, with its result, are kept. A call with an unknown outcome never returns.

use std::collections::{BTreeMap, BTreeSet};

use super::Violation;
use crate::history::{LatchCall, LatchResult, Moment, Operation};

/// The latch's holds, and which of the calls under way have taken effect.
type State = (u8, BTreeSet<usize>);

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
    calls
        .iter()
        .for_each(|call| by_latch.entry(&call.1.latch).or_default().push(call));
    let impossible = by_latch.into_values().filter_map(|calls| first_impossible(&calls));
    impossible
        .map(|call| {
            (
                format!("no order of the calls explains {call:?}"),
                format!("{:?}", call.latch),
            )
        })
        .collect()
}

fn first_impossible<'a>(calls: &[&'a (Moment, LatchCall)]) -> Option<&'a LatchCall> {
    let mut edges = Vec::new();
    for (nth, (returned, call)) in calls.iter().enumerate() {
        edges.push((call.called, false, nth));
        edges.extend(call.result.map(|_| (*returned, true, nth)));
    }
    edges.sort_unstable();
    let (mut states, mut under_way) = (BTreeSet::from([State::default()]), BTreeSet::new());
    for (_, is_return, nth) in edges {
        if !is_return {
            under_way.insert(nth);
            continue;
        }
        let (mut unexplored, mut seen) = (Vec::from_iter(std::mem::take(&mut states)), BTreeSet::new());
        while let Some((holds, mut effective)) = unexplored.pop() {
            if effective.remove(&nth) {
                states.insert((holds, effective));
                continue;
            }
            for next in under_way.difference(&effective) {
                let (call, mut effective) = (&calls[*next].1, effective.clone());
                let (holds, result) = apply(holds, call.operation);
                effective.insert(*next);
                if call.result.is_none_or(|seen| seen == result) && seen.insert((holds, effective.clone())) {
                    unexplored.push((holds, effective));
                }
            }
        }
        under_way.remove(&nth);
        if states.is_empty() {
            return Some(&calls[nth].1);
        }
    }
    None
}
