//! The longest gap between confirms that a publisher sees when the queue's leader fails.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::time::{sleep, timeout};

use super::bodies::{Bodies, Tally};
use super::rows::{Fault, LONGEST_GAP_SECONDS};
use super::systems::{Publisher, Publishing, Queue, System};
use crate::rig::SMALL;

pub const LONGEST_RUN: Duration = Duration::from_secs(40);
const LONGEST_GAP: Duration = Duration::from_secs(LONGEST_GAP_SECONDS);
/// How long a client that does not retry by itself waits for a confirm before it publishes again.
const ATTEMPT: Duration = Duration::from_millis(25);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(2);
/// So many confirms in turn show that a cluster is serving, before the fault and after it.
const STEADY_CONFIRMS: usize = 200;

/// In seconds; infinite if it passes the longest gap. The cluster is healthy again afterwards.
pub async fn longest_gap(system: &mut dyn System, queue: &Queue, fault: Fault) -> Result<f64> {
    let mut probe = Probe {
        publisher: system.publisher(queue, Publishing::ThroughFollower).await?,
        bodies: Bodies::new(SMALL),
        last_confirm: Instant::now(),
    };
    for _ in 0..STEADY_CONFIRMS {
        probe
            .next_gap(system, queue)
            .await?
            .context("nothing was confirmed before the fault")?;
    }

    let leader = *system
        .nodes()
        .process_ids()
        .get(queue.leader)
        .context("the leader is not running")?;
    let leader = Pid::from_raw(leader as i32);
    let signal = match fault {
        Fault::Killed => Signal::SIGKILL,
        Fault::Frozen => Signal::SIGSTOP,
        Fault::Stopped => system.graceful_stop(),
    };
    kill(leader, signal)?;
    let gap = probe.ride_out(system, queue, leader).await;

    match fault {
        Fault::Frozen => kill(leader, Signal::SIGCONT)?,
        Fault::Killed | Fault::Stopped => system.nodes().restart(queue.leader).await?,
    }
    system.healthy().await?;
    let Some(gap) = gap? else { return Ok(f64::INFINITY) };

    // Where this harness does the retrying, it leaves attempts behind that were never confirmed.
    if system.retries_publishes() {
        let tally = Tally::new(SMALL, Duration::from_secs(1));
        system.consume(queue, 1, tally.clone()).await?;
        tally.all_arrived(probe.bodies.made()).await?;
    }
    Ok(gap.as_secs_f64())
}

/// Publishes one message at a time.
struct Probe {
    publisher: Box<dyn Publisher>,
    bodies: Bodies,
    last_confirm: Instant,
}

impl Probe {
    /// A graceful stop may serve for a while first, so only the confirms after the leader is gone end the run.
    async fn ride_out(&mut self, system: &dyn System, queue: &Queue, leader: Pid) -> Result<Option<Duration>> {
        let started = Instant::now();
        let mut longest = Duration::ZERO;
        let mut confirms_without_leader = 0;
        while confirms_without_leader < STEADY_CONFIRMS {
            ensure!(started.elapsed() < LONGEST_RUN, "the leader did not stop");
            confirms_without_leader += usize::from(is_halted(leader));
            let Some(gap) = self.next_gap(system, queue).await? else {
                return Ok(None);
            };
            longest = longest.max(gap);
        }
        Ok(Some(longest))
    }

    /// Gets one more confirm, and returns the time since the last, unless that passes the longest gap.
    async fn next_gap(&mut self, system: &dyn System, queue: &Queue) -> Result<Option<Duration>> {
        let patience = if system.retries_publishes() {
            LONGEST_GAP
        } else {
            ATTEMPT
        };
        while self.last_confirm.elapsed() < LONGEST_GAP {
            match timeout(patience, self.attempt()).await {
                Ok(Ok(())) => {
                    let before = std::mem::replace(&mut self.last_confirm, Instant::now());
                    return Ok(Some(self.last_confirm - before));
                }
                Ok(Err(error)) if system.retries_publishes() => return Err(error),
                Ok(Err(_)) if self.publisher.is_closed() => {
                    self.publisher = system.publisher(queue, Publishing::ThroughFollower).await?;
                }
                Ok(Err(_)) => sleep(PAUSE_AFTER_REFUSAL).await,
                Err(_) => {}
            }
        }
        Ok(None)
    }

    /// A late confirm of an earlier attempt counts too.
    async fn attempt(&mut self) -> Result<()> {
        self.publisher.send(&mut self.bodies, 1).await?;
        poll_fn(|context| self.publisher.poll_confirmed(context))
            .await
            .map(drop)
    }
}

/// Whether a child process has exited or is frozen.
fn is_halted(process: Pid) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    stat.rsplit_once(") ")
        .is_none_or(|(_, fields)| fields.starts_with(['Z', 'T']))
}
