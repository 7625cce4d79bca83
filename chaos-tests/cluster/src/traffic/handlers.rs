//! One handler, run three ways: in a client's worker, as a node's resident process, and with plain calls.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use latchq_client::api::work_service_client::WorkServiceClient;
use latchq_client::{Client, Delivery, Outcome, Subscription, api};
use serde::Deserialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::*;
use crate::history::{Ending, Event, Start, name_of};

/// Once this file exists, slow handlers finish early.
pub const HURRY: &str = "hurry";
pub const UNARY_WORKER: &str = "caller";
const SNOOZE_MS: u64 = 30;

struct Handler {
    worker: String,
    history: Recorder,
    hurry: PathBuf,
}

/// Records the end of a handler, even one that is dropped.
struct Running<'a> {
    history: &'a Recorder,
    fence: u64,
    ending: Ending,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.history.record(Event::Ended {
            fence: self.fence,
            ending: self.ending,
        });
    }
}

impl Handler {
    fn new(dir: &Path, worker: &str) -> Result<Handler> {
        Ok(Handler {
            worker: worker.to_owned(),
            history: Recorder::open(dir)?,
            hurry: dir.join(HURRY),
        })
    }

    async fn run(&self, queue: &str, id: u64, attempt: u32, fence: u64, body: &[u8]) -> Ending {
        self.history.record(Event::Started(Start {
            worker: self.worker.clone(),
            queue: queue.to_owned(),
            id,
            attempt,
            fence,
            name: name_of(body),
        }));
        let mut running = Running {
            history: &self.history,
            fence,
            ending: Ending::Aborted,
        };
        // The checks find a body that was never published.
        let (plan, millis) = match serde_json::from_slice::<Body>(body) {
            Ok(body) => (body.plan, body.millis),
            Err(_) => (Plan::Reject, 0),
        };
        let end = Instant::now() + Duration::from_millis(millis);
        while let Some(left) = end.checked_duration_since(Instant::now())
            && !self.hurry.exists()
        {
            sleep(left.min(Duration::from_millis(100))).await;
        }
        running.ending = match plan {
            Plan::FailAlways => Ending::Failed,
            Plan::FailOnce if attempt == 1 => Ending::Failed,
            Plan::Reject => Ending::Rejected,
            Plan::SnoozeAtTimes if rand::random() => Ending::Snoozed,
            _ => Ending::Done,
        };
        running.ending
    }
}

pub async fn client_worker(dir: &Path, name: &str, servers: &str) -> Result<()> {
    tracing_subscriber::fmt().with_ansi(false).init();
    let handler = Arc::new(Handler::new(dir, name)?);
    let mut terminations = signal(SignalKind::terminate())?;
    let mut worker = Client::new(servers)?
        .worker()
        .name(name)
        .max(POOL_MAX)
        .lease(LEASE)
        .grace(LEASE / 3);
    let gated = Subscription::new(COPIES[0]).latch(NAMED_LATCH);
    for subscription in [PLAIN.into(), KEYED.into(), Subscription::new(SLOW).max(2), gated] {
        let handler = handler.clone();
        worker = worker.handle(subscription, move |delivery: Delivery| {
            let handler = handler.clone();
            async move {
                match handler
                    .run(
                        &delivery.queue,
                        delivery.id,
                        delivery.attempt,
                        delivery.fence,
                        &delivery.body,
                    )
                    .await
                {
                    Ending::Done => Outcome::DONE,
                    Ending::Rejected => Outcome::reject("as planned"),
                    Ending::Snoozed => Outcome::snooze().after(Duration::from_millis(SNOOZE_MS)),
                    _ => Outcome::retry("as planned"),
                }
            }
        });
    }
    let worker = worker.spawn().await?;
    tokio::select! {
        stopped = worker.stopped() => Ok(stopped?),
        // It may well be out of touch, and unable to say goodbye.
        _ = terminations.recv() => worker.stop().await.or(Ok(())),
    }
}

/// The config file that gives a node its own pool.
pub fn node_pool(dir: &Path, node: &str) -> Result<String> {
    let command = serde_json::json!([std::env::current_exe()?, "resident", dir, node]);
    let handlers = [KEYED, COPIES[1]]
        .map(|queue| format!("[[handler]]\nqueue = '{queue}'\nresident = true\ncommand = {command}\n"));
    Ok(format!(
        "[pool]\nmax = {POOL_MAX}\nlease = '{}ms'\ngrace = '500ms'\n{}",
        LEASE.as_millis(),
        handlers.concat()
    ))
}

pub async fn resident(dir: &Path, node: &str) -> Result<()> {
    #[derive(Deserialize)]
    struct Request {
        queue: String,
        id: u64,
        attempt: u32,
        fence: u64,
        body: String,
    }
    let handler = Handler::new(dir, node)?;
    let mut replies = std::fs::File::options().write(true).open("/dev/fd/3")?;
    for line in std::io::stdin().lines() {
        let Request {
            queue,
            id,
            attempt,
            fence,
            body,
        } = serde_json::from_str(&line?)?;
        let reply = match handler.run(&queue, id, attempt, fence, body.as_bytes()).await {
            Ending::Done => r#"{"outcome": "done"}"#.to_owned(),
            Ending::Rejected => r#"{"outcome": "reject"}"#.to_owned(),
            Ending::Snoozed => format!(r#"{{"outcome": "snooze", "delay": "{SNOOZE_MS}ms"}}"#),
            _ => r#"{"outcome": "retry"}"#.to_owned(),
        };
        replies.write_all((reply + "\n").as_bytes())?;
    }
    Ok(())
}

pub(super) async fn receive_unary(dir: PathBuf, addresses: Vec<String>) {
    let handler = Handler::new(&dir, UNARY_WORKER).expect("the run has it open");
    for address in addresses.iter().cycle() {
        let _ = receive_from(address, &handler).await;
        sleep(Duration::from_millis(20)).await;
    }
}

async fn receive_from(address: &str, handler: &Handler) -> Result<()> {
    let mut node = timeout(LEASE, WorkServiceClient::connect(format!("http://{address}"))).await??;
    let request = api::ReceiveRequest {
        subscription: Some(api::Subscription {
            queue: UNARY.to_owned(),
            ..Default::default()
        }),
        worker: UNARY_WORKER.to_owned(),
        max_messages: 3,
        wait_ms: 200,
        lease_ms: LEASE.as_millis() as u64,
    };
    loop {
        // The lease runs from the grant, which is after this. So whatever ends in time was within it.
        let handling = async {
            for delivery in node.receive(request.clone()).await?.into_inner().messages {
                let body = delivery.message.unwrap_or_default().body;
                let outcome = match handler
                    .run(UNARY, delivery.id, delivery.attempt, delivery.fence, &body)
                    .await
                {
                    Ending::Done => api::Outcome::Done,
                    Ending::Rejected => api::Outcome::Reject,
                    Ending::Snoozed => api::Outcome::Snooze,
                    _ => api::Outcome::Retry,
                };
                let settle = api::SettleRequest {
                    receipts: vec![delivery.receipt],
                    outcome: outcome.into(),
                    delay_ms: Some(SNOOZE_MS),
                    ..Default::default()
                };
                if node.settle(settle).await?.into_inner().settled {
                    handler.history.record(Event::SettleConfirmed { fence: delivery.fence });
                }
            }
            anyhow::Ok(())
        };
        timeout(LEASE, handling).await??;
    }
}
