use anyhow::Result;
use latchq_client::api::{Pool, PoolLimits, PoolOverride, PoolUse};
use serde::Serialize;
use serde_json::json;

use crate::exit::usage;
use crate::output::{advise, say, span, table};
use crate::{Global, values};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List every worker's pool and handlers, with their limits and use
    List,
    /// Change a pool's limits while it runs; the change outlasts restarts
    Set {
        /// The worker's name, or the node's
        worker: String,
        /// Change this consumer's limits within the pool
        #[arg(long, value_name = "C")]
        consumer: Option<String>,
        /// Instances to keep ready
        #[arg(long, value_name = "N")]
        min: Option<u32>,
        /// The most handlers at once
        #[arg(long, value_name = "N")]
        max: Option<u32>,
        /// Retire an instance that is idle this long; 0s never does
        #[arg(long, value_name = "D", value_parser = values::duration_ms)]
        idle_timeout: Option<u64>,
        /// Go back to the worker's own limits
        #[arg(long)]
        reset: bool,
    },
}

pub async fn run(global: &Global, command: Command) -> Result<()> {
    let client = global.client()?;
    let Command::Set {
        worker,
        consumer,
        min,
        max,
        idle_timeout,
        reset,
    } = command
    else {
        return list(global, client.pools().await?.into_iter().map(PoolRow::from).collect());
    };
    if min.is_none() && max.is_none() && idle_timeout.is_none() && !reset {
        return Err(usage("give --min, --max, --idle-timeout or --reset"));
    }
    let change = PoolOverride {
        consumer: consumer.unwrap_or_default(),
        min,
        max,
        idle_timeout_ms: idle_timeout,
    };
    client.set_pool(&worker, change, reset).await?;
    let pools: Vec<_> = client
        .pools()
        .await?
        .into_iter()
        .filter(|pool| pool.name == worker)
        .map(PoolRow::from)
        .collect();
    if pools.is_empty() {
        return global.print(&json!([]), || {
            say!("stored; it applies when worker {worker} next starts")
        });
    }
    list(global, pools)
}

#[derive(Serialize)]
struct PoolRow {
    name: String,
    attached: bool,
    #[serde(flatten)]
    figures: Figures,
    handlers: Vec<HandlerRow>,
    warning: Option<String>,
}

#[derive(Serialize)]
struct HandlerRow {
    consumer: String,
    queue: String,
    latches: Vec<String>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Figures {
    size: u32,
    busy: u32,
    min: u32,
    max: u32,
    idle_timeout_ms: u64,
    sources: Sources,
    peak: u32,
    peak_busy: u32,
    waits: u64,
    wait_time_ms: u64,
    created: u64,
    idle_timeouts: u64,
    handled: u64,
    handler_time_ms: u64,
}

#[derive(Serialize)]
struct Sources {
    min: Source,
    max: Source,
    idle_timeout: Source,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Source {
    /// The worker's flags, config file or code.
    Worker,
    PoolSet,
    /// A handler takes it from its pool.
    Pool,
}

impl Figures {
    fn new(used: Option<PoolUse>, set: Option<PoolOverride>, limits: Option<PoolLimits>, is_handler: bool) -> Figures {
        let used = used.unwrap_or_default();
        let set = set.unwrap_or_default();
        let PoolLimits {
            min,
            max,
            idle_timeout_ms,
        } = limits.unwrap_or_default();
        let has_own_max = used
            .configured
            .is_none_or(|own| own.max != latchq_limits::MAX_POOL_SIZE);
        let source = |is_set: bool, inherits: bool| {
            if is_set {
                Source::PoolSet
            } else if is_handler && inherits {
                Source::Pool
            } else {
                Source::Worker
            }
        };
        Figures {
            size: used.size,
            busy: used.busy,
            min,
            max,
            idle_timeout_ms,
            sources: Sources {
                min: source(set.min.is_some(), false),
                max: source(set.max.is_some(), !has_own_max),
                idle_timeout: source(set.idle_timeout_ms.is_some(), true),
            },
            peak: used.peak,
            peak_busy: used.peak_busy,
            waits: used.waits,
            wait_time_ms: used.wait_time_us / 1000,
            created: used.created,
            idle_timeouts: used.idle_timeouts,
            handled: used.handled,
            handler_time_ms: used.handler_time_us / 1000,
        }
    }

    fn cells(&self, name: String) -> [String; 12] {
        let marked = |value: String, source| if source == Source::PoolSet { value + "*" } else { value };
        let mean = |total_ms: u64, count: u64| {
            if count == 0 {
                "-".to_owned()
            } else {
                format!("{:.1}ms", total_ms as f64 / count as f64)
            }
        };
        [
            name,
            self.size.to_string(),
            self.busy.to_string(),
            marked(self.min.to_string(), self.sources.min),
            marked(self.max.to_string(), self.sources.max),
            marked(span(self.idle_timeout_ms), self.sources.idle_timeout),
            self.peak.to_string(),
            self.waits.to_string(),
            mean(self.wait_time_ms, self.waits),
            self.created.to_string(),
            self.idle_timeouts.to_string(),
            mean(self.handler_time_ms, self.handled),
        ]
    }
}

impl From<Pool> for PoolRow {
    fn from(pool: Pool) -> PoolRow {
        let figures = Figures::new(pool.r#use, pool.r#override, pool.limits, false);
        let handlers = pool.handlers.into_iter().map(|handler| HandlerRow {
            figures: Figures::new(handler.r#use, handler.r#override, handler.limits, true),
            consumer: handler.consumer,
            queue: handler.queue,
            latches: handler.latches,
        });
        let handlers: Vec<_> = handlers.collect();
        let wanted: u64 = handlers.iter().map(|handler| u64::from(handler.figures.min)).sum();
        let warning = (wanted > figures.max.into()).then(|| {
            let fix = format!("to fit them: latchq pool set {} --max {wanted}", pool.name);
            format!(
                "the handlers' minimums add up to {wanted}, above the max of {}, which holds; {fix}",
                figures.max
            )
        });
        PoolRow {
            name: pool.name,
            attached: pool.attached,
            figures,
            handlers,
            warning,
        }
    }
}

fn list(global: &Global, pools: Vec<PoolRow>) -> Result<()> {
    let mut rows = Vec::new();
    for pool in &pools {
        let detached = if pool.attached { "" } else { " (detached)" };
        rows.push(pool.figures.cells(format!("{}{detached}", pool.name)));
        for handler in &pool.handlers {
            rows.push(handler.figures.cells(format!("  {}", handler.consumer)));
        }
    }
    let header = [
        "POOL",
        "SIZE",
        "BUSY",
        "MIN",
        "MAX",
        "IDLE",
        "PEAK",
        "WAITS",
        "MEAN WAIT",
        "CREATED",
        "IDLE TIMEOUTS",
        "MEAN RUN",
    ];
    global.print(&pools, || {
        table(
            header,
            rows,
            "No worker is registered. `latchq work QUEUE -- COMMAND` starts one.",
        );
        if !pools.is_empty() {
            advise!("A limit with * is from `pool set`; the others are the worker's own.");
        }
        for pool in &pools {
            if let Some(warning) = &pool.warning {
                advise!("{}: {warning}", pool.name);
            }
        }
    })
}
