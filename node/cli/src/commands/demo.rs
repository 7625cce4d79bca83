use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use latchq::{LocalCluster, Signal};
use latchq_client::{Client, Delivery, Subscription, Target};
use tokio::time::sleep;

use crate::output::{blockers, say};
use crate::signals::Interrupts;

const QUEUE: &str = "orders";
const LATCH: &str = "app-ready";
const SLOTS: u32 = 8;
const HANDLER_TIME: Duration = Duration::from_millis(20);
/// How long the demo watches to show that nothing happens.
const WATCH: Duration = Duration::from_secs(1);

/// What the handlers have really done. Every figure in the narration comes from here or from the cluster.
#[derive(Default)]
struct Seen {
    started: usize,
    running: usize,
    handled: HashSet<u64>,
}

impl Seen {
    fn note_start(&mut self) {
        self.started += 1;
        self.running += 1;
    }

    fn note_end(&mut self, id: u64) {
        self.running -= 1;
        self.handled.insert(id);
    }
}

struct Demo {
    client: Client,
    seen: Arc<Mutex<Seen>>,
    published: usize,
}

pub async fn run() -> Result<()> {
    let dir = tempfile::Builder::new().prefix("latchq-demo-").tempdir()?;
    let mut cluster = LocalCluster::plan(&std::env::current_exe()?, dir.path(), 3, LocalCluster::free_address(3)?);
    Interrupts::catch()?.unless(narrate(&mut cluster)).await
}

async fn narrate(cluster: &mut LocalCluster) -> Result<()> {
    say!("1. Start three nodes.");
    cluster.start().await?;
    say!(
        "   {} leads. Every confirmed change is fsynced on two of the three.",
        cluster.nodes[cluster.leader().await?].name
    );
    let mut demo = Demo {
        client: cluster.client().with_owner("demo"),
        seen: Arc::default(),
        published: 0,
    };

    say!("\n2. Attach three workers of {SLOTS} slots behind a start latch, and publish.");
    say!("   $ latchq work {QUEUE} --latch {LATCH} --max {SLOTS} -- ./bill");
    let workers = try_join_all((1..=3).map(|number| demo.start_worker(number))).await?;
    demo.publish(3000).await?;
    demo.show_that_nothing_starts().await?;

    say!("\n3. The application is ready, so one call releases them all.\n   $ latchq latch open {LATCH}");
    demo.client.open_latch(Target::latch(LATCH)).await?;
    sleep(WATCH).await;
    demo.with_seen(|seen| {
        say!(
            "   After a second, {} are handled and {} handlers are running.",
            seen.handled.len(),
            seen.running
        )
    });

    say!("\n4. Pause. It returns when no handler runs anywhere.\n   $ latchq pause {QUEUE} --reason 'schema change'");
    let asked = Instant::now();
    demo.client
        .pause([Target::queue(QUEUE)])
        .reason("schema change")
        .await?;
    let running = demo.with_seen(|seen| seen.running);
    say!(
        "   Drained in {} ms, with {running} handlers running. Publishing goes on.",
        asked.elapsed().as_millis()
    );
    ensure!(running == 0, "a handler was running after the pause");
    demo.publish(1000).await?;

    let leader = cluster.leader().await?;
    say!("\n5. Kill the leader, {}, with SIGKILL.", cluster.nodes[leader].name);
    cluster.nodes[leader].end(Signal::SIGKILL).await?;
    let killed = Instant::now();
    demo.publish(1000).await?;
    say!(
        "   That was {} ms after the kill. {} leads now.",
        killed.elapsed().as_millis(),
        cluster.nodes[cluster.leader().await?].name
    );
    demo.show_that_nothing_starts().await?;

    say!("\n6. Resume.\n   $ latchq resume {QUEUE}");
    demo.client.resume([Target::queue(QUEUE)], &[]).await?;
    while demo.client.queue(QUEUE).await?.done < demo.published as u64 {
        sleep(HANDLER_TIME).await;
    }
    try_join_all(workers.iter().map(|worker| worker.stop())).await?;
    let (handled, started) = demo.with_seen(|seen| (seen.handled.len(), seen.started));
    say!(
        "   {handled} of {} messages are handled, in {started} handler runs.",
        demo.published
    );
    ensure!(handled == demo.published, "a message was not handled");
    say!("\nFor a cluster of your own, run `latchq dev`.");
    Ok(())
}

impl Demo {
    fn with_seen<T>(&self, read: impl FnOnce(&Seen) -> T) -> T {
        read(&self.seen.lock().expect("no handler panics"))
    }

    async fn start_worker(&self, number: u32) -> Result<latchq_client::Worker, latchq_client::Error> {
        let seen = self.seen.clone();
        let bill = move |order: Delivery| {
            let seen = seen.clone();
            async move {
                seen.lock().expect("no handler panics").note_start();
                sleep(HANDLER_TIME).await;
                seen.lock().expect("no handler panics").note_end(order.id);
            }
        };
        self.client
            .worker()
            .name(format!("app-{number}"))
            .max(SLOTS)
            .handle(Subscription::new(QUEUE).latch(LATCH), bill)
            .start()
            .await
    }

    async fn publish(&mut self, count: usize) -> Result<()> {
        let orders = self.published + 1..=self.published + count;
        let publishes = orders.map(|order| self.client.publish(QUEUE, format!("order {order}")));
        try_join_all(publishes).await?;
        self.published += count;
        say!("   {count} messages are published and confirmed.");
        Ok(())
    }

    async fn show_that_nothing_starts(&self) -> Result<()> {
        let before = self.with_seen(|seen| seen.started);
        sleep(WATCH).await;
        let started = self.with_seen(|seen| seen.started) - before;
        let queue = self.client.queue(QUEUE).await?;
        say!(
            "   In a second, {started} handlers started. {} messages wait, blocked by {}.",
            queue.ready,
            blockers(&queue.blocked_by)
        );
        ensure!(started == 0, "a handler started behind a closed latch");
        Ok(())
    }
}
