//! Callers side by side, each with one call in flight.

use std::time::Instant;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use tokio::task::JoinSet;

use super::RUN;
use crate::rig::SMALL;

#[async_trait]
pub trait Caller: Send + 'static {
    /// Returns how many messages the call moved. Zero ends this caller's run.
    async fn call(&mut self) -> Result<u64>;
}

/// Has them all call for the length of a run, and returns how many messages they moved.
pub async fn keep_calling<C: Caller>(callers: Vec<C>) -> Result<u64> {
    let deadline = Instant::now() + RUN;
    let mut running = JoinSet::new();
    for caller in callers {
        running.spawn(call_until(caller, deadline));
    }
    let mut messages = 0;
    while let Some(moved) = running.join_next().await {
        messages += moved??;
    }
    Ok(messages)
}

async fn call_until<C: Caller>(mut caller: C, deadline: Instant) -> Result<u64> {
    let mut messages = 0;
    while Instant::now() < deadline {
        match caller.call().await? {
            0 => break,
            moved => messages += moved,
        }
    }
    Ok(messages)
}

pub fn random_body() -> Bytes {
    rand::random_iter::<u8>().take(SMALL).collect()
}
