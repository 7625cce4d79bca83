//! How flags' values are written.

use std::time::Duration;

use bytesize::ByteSize;
use latchq_client::api::Rate;
use latchq_client::{Target, millis};

use crate::exit::usage;

pub fn duration(text: &str) -> Result<Duration, String> {
    let duration =
        humantime::parse_duration(text).map_err(|_| "write a duration with its unit, as in 500ms, 30s, 10m or 2h")?;
    latchq_limits::check_duration("duration", duration)?;
    Ok(duration)
}

pub fn duration_ms(text: &str) -> Result<u64, String> {
    duration(text).map(millis)
}

pub fn size(text: &str) -> Result<u64, String> {
    text.parse::<ByteSize>()
        .map(|size| size.0)
        .map_err(|_| "write a size, as in 128, 64KiB or 1GB".to_owned())
}

pub fn count<N: std::str::FromStr>(text: &str) -> Result<N, String> {
    text.parse()
        .map_err(|_| "write a whole number that is not too large".to_owned())
}

/// A limit, or `none`, which the API takes as zero. A typed zero is refused: it might mean "nothing" or "no limit".
pub fn limit<T: Default + PartialEq>(
    parse: fn(&str) -> Result<T, String>,
) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| {
        if text == "none" {
            return Ok(T::default());
        }
        let value = parse(text)?;
        if value == T::default() {
            return Err("a limit cannot be zero; write none for no limit".to_owned());
        }
        Ok(value)
    }
}

pub fn rate(text: &str) -> Result<Rate, String> {
    let (count, period) = text.split_once('/').unwrap_or((text, "s"));
    // A bare unit means one of it: 30/m is 30/1m.
    let period = duration_ms(period).or_else(|_| duration_ms(&format!("1{period}")));
    match (count.parse(), period) {
        (Ok(count @ 1..), Ok(per_ms @ 1..)) => Ok(Rate { count, per_ms }),
        _ => Err("write a rate with a whole count above zero, as in 100/s, 30/m or 1/10s".to_owned()),
    }
}

pub fn header(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or_else(|| "write NAME=VALUE".to_owned())
}

/// What to pause or resume. Several change in one atomic step.
#[derive(clap::Args)]
pub struct Targets {
    /// Every handler of this queue
    #[arg(value_name = "QUEUE")]
    queues: Vec<String>,
    /// The handlers with this consumer name
    #[arg(long = "consumer", value_name = "C")]
    consumers: Vec<String>,
    /// Every handler in this worker, or in this node's own pool
    #[arg(long = "worker", value_name = "W")]
    workers: Vec<String>,
    /// The handlers that wait on this named latch
    #[arg(long = "latch", value_name = "L")]
    latches: Vec<String>,
    /// Every handler in the cluster
    #[arg(long)]
    cluster: bool,
}

impl Targets {
    pub fn list(&self) -> anyhow::Result<Vec<Target>> {
        let mut targets: Vec<Target> = Vec::new();
        targets.extend(self.queues.iter().map(Target::queue));
        targets.extend(self.consumers.iter().map(Target::consumer));
        targets.extend(self.workers.iter().map(Target::worker));
        targets.extend(self.latches.iter().map(Target::latch));
        if self.cluster {
            targets.push(Target::cluster());
        }
        if targets.is_empty() {
            Err(usage(
                "name a QUEUE, or give --consumer, --worker, --latch or --cluster",
            ))
        } else {
            Ok(targets)
        }
    }
}
