use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use latchq::{Noise, publish_windowed};
use latchq_client::{Client, Delivery, Destination};
use serde_json::json;

use crate::output::{blockers, counted, say};
use crate::signals::Interrupts;
use crate::{Global, values};

#[derive(Clone, Copy, clap::Args)]
pub struct Arguments {
    /// How many messages [default: 2,000,000, or 1 GiB of larger ones]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    messages: Option<u64>,
    /// The size of each body
    #[arg(long, default_value = "128", value_parser = values::size)]
    size: u64,
    /// The most publishes that are unconfirmed at once
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u64).range(1..))]
    window: u64,
}

pub async fn run(global: &Global, arguments: Arguments) -> Result<()> {
    latchq_limits::check_length("--size", arguments.size as usize, latchq_limits::MAX_BODY_BYTES)
        .map_err(crate::exit::usage)?;
    let messages = arguments
        .messages
        .unwrap_or(((1 << 30) / arguments.size.max(1)).min(2_000_000));
    let client = global.client()?;
    let queue = format!("bench-{:08x}", rand::random::<u32>());
    let mut interrupts = Interrupts::catch()?;
    let handled = Arc::new(AtomicU64::new(0));
    let counter = handled.clone();
    let count = move |_: Delivery| {
        counter.fetch_add(1, Relaxed);
        std::future::ready(())
    };
    let worker = client.worker().handle(&queue, count).start().await?;

    let started = Instant::now();
    let publishing = tokio::spawn(publish(client.clone(), queue.clone(), messages, arguments));
    let abort = publishing.abort_handle();
    let measuring = async {
        publishing.await??;
        settled(&client, &queue, messages).await?;
        anyhow::Ok(started.elapsed().as_secs_f64())
    };
    let measured = interrupts.unless(measuring).await;
    abort.abort();
    worker.stop().await?;
    client.delete_queue(&queue).await?.finish(|_| {}).await?;

    let seconds = measured?;
    let handled = handled.load(Relaxed);
    ensure!(
        handled >= messages,
        "only {handled} of {messages} messages were handled"
    );
    let rate = (messages as f64 / seconds) as u64;
    let report = json!({
        "messages_per_second": rate,
        "messages": messages,
        "size": arguments.size,
        "window": arguments.window,
        "seconds": seconds,
        "handled": handled,
    });
    global.print(&report, || {
        say!(
            "{} of {} bytes published, handled and settled in {seconds:.2} s: {} a second",
            counted(messages, "message"),
            arguments.size,
            indicatif::HumanCount(rate)
        );
    })
}

async fn publish(client: Client, queue: String, messages: u64, arguments: Arguments) -> Result<()> {
    let noise = Noise::new(arguments.size as usize);
    let messages = (0..messages).map(|nth| (Destination::Queue(&queue), noise.message(nth)));
    Ok(publish_windowed(&client, arguments.window as usize, messages).await?)
}

async fn settled(client: &Client, queue: &str, messages: u64) -> Result<()> {
    loop {
        match client.queue(queue).await? {
            queue if queue.done == messages => return Ok(()),
            queue if queue.blocked_by.iter().any(|blocker| blocker.hold.is_some()) => {
                bail!("the benchmark is blocked by {}", blockers(&queue.blocked_by))
            }
            _ => tokio::time::sleep(Duration::from_millis(2)).await,
        }
    }
}
