//! What clients and handlers saw. Every process appends to one file, by the machine's monotonic clock.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::traffic::Plan;

const FILE: &str = "history.jsonl";

/// Microseconds on the monotonic clock.
pub type Moment = u64;
/// A hash of a body. No two bodies are alike.
pub type Name = u64;

pub fn now() -> Moment {
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has it");
    std::time::Duration::from(time).as_micros() as u64
}

pub fn name_of(body: &[u8]) -> Name {
    let mut hasher = DefaultHasher::new();
    hasher.write(body);
    hasher.finish()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// With neither of the next two events after it, its outcome is unknown.
    Publishing(Publish),
    Confirmed {
        name: Name,
        id: u64,
    },
    Refused {
        name: Name,
        why: String,
    },
    Started(Start),
    Ended {
        fence: u64,
        ending: Ending,
    },
    SettleConfirmed {
        fence: u64,
    },
    /// The hold is committed, and its timer cannot release it before `until`.
    Held {
        hold: String,
        gate: Gate,
        until: Moment,
    },
    Drained {
        hold: String,
        lost_workers: Vec<String>,
    },
    InFlightAfterDrain {
        hold: String,
        count: u64,
    },
    Releasing {
        hold: String,
    },
    LatchCall(LatchCall),
    Frozen {
        worker: String,
    },
    Thawed {
        worker: String,
    },
    Fault(String),
    /// A queue's counts at the end.
    Counted {
        queue: String,
        published: u64,
        done: u64,
    },
    Remaining(Remaining),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Publish {
    pub name: Name,
    pub producer: usize,
    pub queues: Vec<String>,
    pub key: Option<String>,
    pub plan: Plan,
    pub may_expire: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub worker: String,
    pub queue: String,
    pub id: u64,
    pub attempt: u32,
    pub fence: u64,
    pub name: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Done,
    Failed,
    Rejected,
    Snoozed,
    Aborted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Gate {
    Cluster,
    Queue(String),
    Worker(String),
    NamedLatch,
}

/// A call on a latch that several operators share. It is recorded when it returns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LatchCall {
    pub latch: String,
    pub called: Moment,
    pub operation: Operation,
    /// `None` if the outcome is unknown.
    pub result: Option<LatchResult>,
}

/// Each hold is one bit.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Operation {
    Take(u8),
    Release(u8),
    Read,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LatchResult {
    Taken,
    Released,
    AlreadyOpen,
    HeldByOthers,
    Holds(u8),
}

/// A message that is still in its queue at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remaining {
    pub queue: String,
    pub id: u64,
    pub name: Name,
    /// Why it is a dead letter, if it is one.
    pub reason: Option<String>,
    pub attempts: u32,
    pub losses: u32,
}

#[derive(Clone)]
pub struct Recorder(Arc<File>);

impl Recorder {
    pub fn open(dir: &Path) -> Result<Recorder> {
        let file = File::options().create(true).append(true).open(dir.join(FILE))?;
        Ok(Recorder(Arc::new(file)))
    }

    /// One write, so that lines never mix. It starts a line, in case a kill cut the last one short.
    pub fn record(&self, event: Event) {
        let json = serde_json::to_string(&(now(), event)).expect("it is plain data");
        let line = format!("\n{json}");
        (&*self.0)
            .write_all(line.as_bytes())
            .expect("the history can be written");
    }
}

pub fn read(dir: &Path) -> Result<Vec<(Moment, Event)>> {
    let mut events = Vec::new();
    for line in std::fs::read_to_string(dir.join(FILE))?.lines() {
        match serde_json::from_str::<(Moment, Event)>(line) {
            Err(error) if error.is_eof() => {}
            event => events.push(event?),
        }
    }
    events.sort_by_key(|(at, _)| *at);
    Ok(events)
}

/// Faults and holds in order, with a line for each second of traffic, and every event that mentions a suspect.
pub fn timeline(events: &[(Moment, Event)], suspects: &[String]) -> String {
    let first = events.first().map_or(0, |(at, _)| *at);
    let mut lines = String::new();
    let seconds = |at: Moment| (at - first) as f64 / 1e6;
    for second in events.chunk_by(|(a, _), (b, _)| seconds(*a) as u64 == seconds(*b) as u64) {
        for (at, event) in second {
            let shown = format!("{event:?}");
            let is_landmark = matches!(
                event,
                Event::Held { .. } | Event::Drained { .. } | Event::Releasing { .. }
            );
            match event {
                Event::Fault(what) => lines += &format!("{:9.3}  ** {what}\n", seconds(*at)),
                _ if suspects.iter().any(|it| shown.contains(it)) => {
                    lines += &format!("{:9.3}  !! {shown}\n", seconds(*at))
                }
                _ if is_landmark => lines += &format!("{:9.3}     {shown}\n", seconds(*at)),
                _ => {}
            }
        }
        let confirmed = second
            .iter()
            .filter(|(_, event)| matches!(event, Event::Confirmed { .. }))
            .count();
        let started = second
            .iter()
            .filter(|(_, event)| matches!(event, Event::Started(_)))
            .count();
        lines += &format!(
            "{:9}     in that second, {confirmed} publishes confirmed and {started} handlers started\n",
            ""
        );
    }
    lines
}
