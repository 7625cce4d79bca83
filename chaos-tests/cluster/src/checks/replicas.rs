//! Whether the nodes' directories hold the same state at the same index.

use std::io::ErrorKind;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use latchq_client::api::Message;
use latchq_proto::packed;
use latchq_store::{Directory, GroupId, Log, State};

use crate::history::{Event, Remaining, name_of};
use crate::testbed::Testbed;
use crate::traffic::PARKED;

const TRIES: usize = 5;

struct Contents {
    /// A digest of each.
    tables: Vec<u64>,
    /// By id.
    parked: Vec<(u64, Bytes)>,
}

/// Kills the nodes, compares them, and adds the parked messages to the history.
pub async fn compare_replicas(testbed: &mut Testbed) -> Result<()> {
    for _ in 0..TRIES {
        let nodes = testbed.cluster.client().status().await?.nodes;
        testbed.kill(&Vec::from_iter(0..testbed.machines.len())).await?;
        let Some(replicas) = read_all(testbed, nodes.iter().filter_map(|node| node.applied).max().unwrap_or(0)).await?
        else {
            testbed.heal().await?;
            continue;
        };
        let Contents { tables, parked } = &replicas[0];
        for (other, nth) in replicas.iter().zip(1..) {
            ensure!(
                other.tables == *tables,
                "replicas disagree: the tables of n1 are {tables:x?}, and of n{nth} {:x?}",
                other.tables
            );
            ensure!(
                other.parked == *parked,
                "replicas disagree: n1 and n{nth} have different bodies"
            );
        }
        for (id, encoded) in parked.iter().cloned() {
            let message = Message::from_bytes(packed::contents(encoded).context("a body is missing")?)?;
            let queue = PARKED.to_owned();
            let name = name_of(&message.body);
            let remaining = Remaining {
                queue,
                id,
                name,
                reason: None,
                attempts: 0,
                losses: 0,
            };
            testbed.history.record(Event::Remaining(remaining));
        }
        return Ok(());
    }
    bail!("the nodes' logs never reached one index")
}

/// Replays each to the latest index that any is known to have applied. `None` if a log was killed short of that.
async fn read_all(testbed: &Testbed, mut index: u64) -> Result<Option<Vec<Contents>>> {
    let mut states = Vec::new();
    let mut replicas = Vec::new();
    for node in &testbed.cluster.nodes {
        let group = Directory::open(&node.dir, &node.name)?.group(GroupId::FIRST);
        let state = State::open(&group, Log::open(&group, 1 << 19)?, 1 << 30)?;
        index = index.max(*state.watch_applied().borrow());
        states.push(state);
    }
    for mut state in states {
        match state.replay(index + 1).await {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
            replayed => replayed?,
        }
        let parked = state.lock().machine().peek(PARKED, u64::MAX)?;
        let bodies = state
            .lock()
            .read_bodies(parked.iter().map(|view| (view.queue, view.ids.clone())));
        let parked = parked
            .into_iter()
            .flat_map(|view| view.ids.start.0..view.ids.end.0)
            .zip(bodies.finish().await?)
            .collect();
        replicas.push(Contents {
            tables: state.lock().fingerprint(),
            parked,
        });
    }
    Ok(Some(replicas))
}
