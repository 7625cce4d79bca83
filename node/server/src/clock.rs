//! This node's reading of cluster time.
//!
//! It runs on the monotonic clock, and steps forward only to a time that an entry carries or that a majority's wall
//! clocks have reached. So one wrong clock opens no hold early and stalls no timer.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use latchq_machine::Time;
use parking_lot::Mutex;

use crate::cluster::Cluster;
use crate::{Error, peer};

const AGREEMENT_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Clock(Mutex<(Time, Instant)>);

impl Clock {
    pub fn starting_at(time: Time) -> Clock {
        Clock(Mutex::new((time, Instant::now())))
    }

    pub fn now(&self) -> Time {
        let (time, at) = *self.0.lock();
        time + at.elapsed()
    }

    pub fn advance_to(&self, time: Time) {
        let mut base = self.0.lock();
        if time > base.0 + base.1.elapsed() {
            *base = (time, Instant::now());
        }
    }
}

pub(crate) fn wall_time() -> Time {
    Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Reads the voters' wall clocks, and returns whether a majority answered. With `thorough` it waits for the rest too.
pub(crate) async fn agree(cluster: &Cluster, thorough: bool) -> bool {
    let membership = cluster.metrics().membership_config;
    let majority = membership.voter_ids().count() / 2 + 1;
    let voters = membership
        .voter_ids()
        .filter_map(|id| Some((id, membership.get_node(&id)?)));
    let mut readings: FuturesUnordered<_> = voters.map(|voter| peer::probe(cluster, voter)).collect();
    let mut times = Vec::new();
    // If the first to answer differ, one may be behind, and the rest would step the clock after holds were timed by it.
    let differ = |times: &[Time]| {
        times
            .iter()
            .any(|a| times.iter().any(|b| a.since(*b) > AGREEMENT_INTERVAL))
    };
    while (thorough || times.len() < majority || differ(&times))
        && let Some(reading) = readings.next().await
    {
        times.extend(reading.map(|probed| probed.wall_time));
    }
    times.sort_unstable();
    times
        .iter()
        .nth_back(majority - 1)
        .inspect(|reached| cluster.clock.advance_to(**reached))
        .is_some()
}

/// It also keeps the connections between followers open, ready for an election.
pub(crate) async fn keep_agreeing(cluster: Arc<Cluster>) -> Result<(), Error> {
    loop {
        agree(&cluster, true).await;
        tokio::time::sleep(AGREEMENT_INTERVAL).await;
    }
}
