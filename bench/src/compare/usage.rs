//! The CPU and memory that a cluster's servers use.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use crate::process::{cpu_time, memory, reset_peak_memory};

const QUIET_INTERVAL: Duration = Duration::from_millis(100);
/// The most CPU time that a quiet cluster uses in that interval: one tick of the kernel's count.
const QUIET_CPU: Duration = Duration::from_millis(10);
const QUIET_TRIES: usize = 30;

#[derive(Clone, Copy)]
pub struct Usage {
    /// Of all nodes together.
    pub cpu_micros_per_message: f64,
    /// Of the largest node.
    pub peak_resident_bytes: u64,
}

pub struct Meter {
    process_ids: Vec<u32>,
    cpu_before: Duration,
}

impl Meter {
    pub fn start(process_ids: Vec<u32>) -> Result<Meter> {
        process_ids.iter().try_for_each(|&id| reset_peak_memory(id))?;
        Ok(Meter {
            cpu_before: total_cpu(&process_ids)?,
            process_ids,
        })
    }

    pub fn finish(self, messages: u64) -> Result<Usage> {
        let cpu = total_cpu(&self.process_ids)?.saturating_sub(self.cpu_before);
        let mut peak_resident_bytes = 0;
        for &id in &self.process_ids {
            peak_resident_bytes = memory(id, "VmHWM")?.max(peak_resident_bytes);
        }
        Ok(Usage {
            cpu_micros_per_message: cpu.as_secs_f64() * 1e6 / messages as f64,
            peak_resident_bytes,
        })
    }
}

/// Waits a few seconds at most for background work to end, so that the next run does not pay for it.
pub async fn quiet(process_ids: Vec<u32>) -> Result<()> {
    for _ in 0..QUIET_TRIES {
        let before = total_cpu(&process_ids)?;
        sleep(QUIET_INTERVAL).await;
        if total_cpu(&process_ids)?.saturating_sub(before) <= QUIET_CPU {
            break;
        }
    }
    Ok(())
}

fn total_cpu(process_ids: &[u32]) -> Result<Duration> {
    process_ids.iter().map(|&id| cpu_time(id)).sum()
}
