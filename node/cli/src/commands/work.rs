use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use latchq_client::{Error, Subscription, WorkerBuilder};
use latchq_handlers::{Command, Resident};

use crate::exit::usage;
use crate::output::blockers;
use crate::signals::Interrupts;
use crate::{Global, values};

const HELP: &str = "COMMAND gets the body on stdin, and LATCHQ_QUEUE, LATCHQ_MESSAGE_ID, LATCHQ_ATTEMPT, LATCHQ_KEY, \
    LATCHQ_FENCE and LATCHQ_HEADERS. Exit 0 is done, 65 rejects, 75 snoozes, and anything else retries.";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Arguments {
    /// The queue, which is made if need be
    queue: String,
    /// The worker's name, for `pause --worker` and `pool set` [default: HOST-PID]
    #[arg(long, value_name = "WORKER")]
    name: Option<String>,
    /// The name of this kind of handler [default: the queue's]
    #[arg(long, value_name = "C")]
    consumer: Option<String>,
    /// Get nothing while this named latch is closed; a new one starts closed
    #[arg(long = "latch", value_name = "L")]
    latches: Vec<String>,
    /// Instances to keep ready
    #[arg(long, default_value_t = 0)]
    min: u32,
    /// The most handlers at once; 1 runs them in queue order
    #[arg(long, default_value_t = WorkerBuilder::DEFAULT_MAX)]
    max: u32,
    /// Retire an instance that is idle this long; 0s never does
    #[arg(long, value_name = "D", default_value = "10m", value_parser = values::duration)]
    idle_timeout: Duration,
    /// Kill a handler that runs longer, and retry its message
    #[arg(long, value_name = "D", value_parser = values::limit(values::duration))]
    timeout: Option<Duration>,
    /// How long the worker may be out of touch before its messages go to others
    #[arg(long, value_name = "D", default_value = "10s", value_parser = values::duration)]
    lease: Duration,
    /// How long running handlers may take after Ctrl-C or SIGTERM
    #[arg(long, value_name = "D", default_value = "30s", value_parser = values::duration)]
    grace: Duration,
    /// Keep COMMAND alive: it reads JSON lines on stdin, and answers each on descriptor 3
    #[arg(long)]
    resident: bool,
    /// The program and its arguments; no shell runs it
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Arguments {
    fn subscription(&self) -> Subscription {
        let mut subscription = Subscription::new(&self.queue);
        for latch in &self.latches {
            subscription = subscription.latch(latch);
        }
        if let Some(consumer) = &self.consumer {
            subscription = subscription.consumer(consumer);
        }
        // `--timeout none` is parsed as zero.
        if let Some(timeout) = self.timeout
            && !timeout.is_zero()
        {
            subscription = subscription.timeout(timeout);
        }
        subscription
    }
}

pub async fn run(global: &Global, arguments: Arguments) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let client = global.client()?;
    let mut worker = client.worker();
    if let Some(name) = &arguments.name {
        worker = worker.name(name);
    }
    worker = worker
        .min(arguments.min)
        .max(arguments.max)
        .idle_timeout(arguments.idle_timeout)
        .lease(arguments.lease)
        .grace(arguments.grace);
    worker = if arguments.resident {
        let handler = Resident::new(&arguments.command).map_err(anyhow::Error::msg)?;
        worker.handle_with(arguments.subscription(), handler)
    } else {
        let handler = Command::new(&arguments.command).map_err(anyhow::Error::msg)?;
        worker.handle_with(arguments.subscription(), handler)
    };
    let worker = worker.spawn().await.map_err(|error| {
        if let Error::Invalid(_) = error {
            usage(error)
        } else {
            error.into()
        }
    })?;

    let announce = async {
        worker.registered().await;
        match client.queue(&arguments.queue).await {
            Ok(queue) if queue.blocked_by.iter().any(|blocker| blocker.hold.is_some()) => {
                tracing::info!(
                    "attached to {}, which is blocked by {}",
                    queue.name,
                    blockers(&queue.blocked_by)
                );
            }
            _ => tracing::info!("attached to {}", arguments.queue),
        }
        std::future::pending().await
    };
    tokio::select! {
        ended = worker.stopped() => return Ok(ended?),
        () = interrupts.next() => {}
        () = announce => {}
    }
    tracing::info!(
        "stopping; running handlers have {:?}, and a second signal ends them now",
        arguments.grace
    );
    tokio::select! {
        stopped = worker.stop() => Ok(stopped?),
        () = interrupts.next() => interrupts.unless(worker.stop_now()).await,
    }
}
