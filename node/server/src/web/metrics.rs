//! Prometheus metrics, read afresh for each scrape. `docs/monitoring.md` lists them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use latchq_limits as limits;
use latchq_machine::{PoolLimits, PoolUse, Time};
use latchq_proto::Word;
use latchq_proto::v1::{ListPoolsRequest, Queue};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;

use super::{Failure, as_call};
use crate::api::{Api, render, status};
use crate::cluster::Cluster;
use crate::disk;

const PIECE_BYTES: usize = 256 << 10;

/// A permit for each byte of the scrapes that are being sent.
static UNREAD: Semaphore = Semaphore::const_new(limits::MAX_TRANSIT_BYTES);

pub(super) async fn scrape(State(api): State<Api>, headers: HeaderMap) -> Result<impl IntoResponse, Failure> {
    // They show as much as the list of pools does.
    api.admit(as_call(&headers, ListPoolsRequest {}))?;
    let text = Bytes::from(api.0.aside(encode).await);
    let unread = UNREAD.try_acquire_many(text.len().min(limits::MAX_TRANSIT_BYTES) as u32);
    let unread = unread.map_err(|_| status::unavailable("earlier scrapes have not been read yet"))?;
    // In pieces, since the whole may be more than one connection may have in transit.
    let pieces = (0..text.len()).step_by(PIECE_BYTES).map(move |start| {
        let _until_the_last = &unread;
        Ok::<_, Infallible>(text.slice(start..text.len().min(start + PIECE_BYTES)))
    });
    Ok((
        [(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)],
        Body::from_stream(futures::stream::iter(pieces)),
    ))
}

fn encode(cluster: &Cluster) -> String {
    let (mut registry, mut text) = (Registry::with_prefix("latchq"), String::new());
    registry.register(
        "fsync_duration_seconds",
        "How long a write of the log took",
        cluster.log.fsync_seconds(),
    );
    let (mut families, is_ready) = (Families::default(), cluster.is_ready());
    families.node(cluster, is_ready);
    // A replica that may be old would contradict the others.
    if is_ready {
        let now = cluster.clock.now();
        families.queues(cluster, now);
        families.latches(cluster, now);
        families.pools(cluster);
    }
    registry.register_collector(Box::new(families));
    prometheus_text::encode(&mut text, &registry).expect("a string takes any write");
    text
}

/// A queue's ten samples share its name.
type Labels = Vec<(&'static str, Arc<str>)>;

#[derive(Debug, Default)]
struct Families(BTreeMap<&'static str, Family>);

#[derive(Debug)]
struct Family {
    help: &'static str,
    samples: BTreeMap<Labels, f64>,
}

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        for (name, Family { help, samples }) in &self.0 {
            let counter = name.strip_suffix("_total");
            let kind = if counter.is_some() {
                MetricType::Counter
            } else {
                MetricType::Gauge
            };
            let mut family = encoder.encode_descriptor(counter.unwrap_or(name), help, None, kind)?;
            for (labels, value) in samples {
                let mut sample = family.encode_family(labels)?;
                match counter {
                    Some(_) => sample.encode_counter::<NoLabelSet, _, f64>(value, None)?,
                    None => sample.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}

/// `add!(families, [label = text, …]; name, help => value; …)`. Samples with the same labels add up, since workers
/// may share a name.
macro_rules! add {
    ($families:expr, $labels:tt; $($name:literal, $help:literal => $value:expr;)*) => {{$(
        let family = $families.0.entry($name).or_insert_with(|| Family { help: $help, samples: BTreeMap::new() });
        *family.samples.entry(add!(@labels $labels)).or_default() += $value as f64;
    )*}};
    (@labels [$($label:ident = $text:expr),*]) => { vec![$((stringify!($label), $text.to_owned().into())),*] };
}

impl Families {
    fn node(&mut self, cluster: &Cluster, is_ready: bool) {
        let (raft, leader, room) = (cluster.metrics(), cluster.leader.borrow().clone(), disk::room(cluster));
        let index = |id: Option<latchq_store::LogId>| id.map_or(0, |id| id.index);
        add!(self, [version = env!("CARGO_PKG_VERSION"), node = cluster.config.name];
            "build_info", "The node's name and version." => 1;
        );
        add!(self, [];
            "node_ready", "Whether it is a caught-up voter that knows a leader." => u8::from(is_ready);
            "raft_is_leader", "Whether it leads a quorum." => u8::from(cluster.own_term(&leader).is_some());
            "raft_has_leader", "Whether it knows a leader that has a quorum." => u8::from(leader.is_some());
            "raft_term", "The current term. Each election raises it." => raft.current_term;
            "raft_voters", "How many members vote." => raft.membership_config.voter_ids().count();
            "raft_last_log_index", "The last entry in its log." => raft.last_log_index.unwrap_or(0);
            "raft_committed_index", "The last entry that it knows to be committed." => index(raft.cluster_committed);
            "raft_applied_index", "The last entry that it has applied." => index(raft.last_applied);
            "disk_free_bytes", "Free space under its data directory." => room.free_bytes;
            "disk_reserve_bytes", "Publishes are refused while less than this is free." => room.reserve_bytes;
            "state_size_bytes", "The size of its state on disk." => cluster.state.file_bytes().unwrap_or(0);
        );
        for (id, lag) in cluster.lags(&raft).into_iter().filter(|(id, _)| *id != cluster.id) {
            let Some(member) = raft.membership_config.get_node(&id) else {
                continue;
            };
            add!(self, [follower = member.name];
                "raft_follower_lag_entries", "How many of the leader's entries a member has yet to store." => lag;
            );
        }
        if let Some(Time(unix_ms)) = cluster.certificate_expires() {
            add!(self, [];
                "certificate_expiry_timestamp_seconds", "When its certificate, or the CA, expires." => unix_ms / 1000;
            );
        }
    }

    fn queues(&mut self, cluster: &Cluster, now: Time) {
        let blocked = cluster.state.lock().machine().disk_low().is_some();
        add!(self, []; "publishes_blocked", "Whether a disk is down to its reserve." => u8::from(blocked););
        let mut after = String::new();
        loop {
            // A page at a time, so that no entry waits long for the replica.
            let page: Vec<_> = cluster
                .state
                .lock()
                .machine()
                .queues_after(&after)
                .take(limits::MAX_PAGE_ITEMS)
                .collect();
            let Some(last) = page.last() else { return };
            after = last.name.clone();
            page.into_iter().for_each(|queue| self.queue(render::queue(queue, now)));
        }
    }

    fn queue(&mut self, queue: Queue) {
        let Queue {
            name,
            ready,
            in_flight,
            delayed,
            behind_key,
            dead,
            ..
        } = queue;
        let name: Arc<str> = name.into();
        let states = ["ready", "in_flight", "delayed", "behind_key", "dead"];
        for (state, count) in states.into_iter().zip([ready, in_flight, delayed, behind_key, dead]) {
            add!(self, [queue = name, state = state]; "queue_messages", "The messages in each state." => count;);
        }
        let oldest_age = queue.oldest_age_ms.unwrap_or(0) as f64 / 1000.0;
        add!(self, [queue = name];
            "queue_size_bytes", "The size of its messages." => queue.bytes;
            "queue_oldest_age_seconds", "How long its oldest ready message has waited." => oldest_age;
            "queue_published_total", "Messages that arrived." => queue.published;
            "queue_done_total", "Messages that were settled as done." => queue.done;
        );
        let mut causes: Vec<_> = queue.blocked_by.iter().map(|blocker| blocker.kind()).collect();
        causes.dedup();
        for cause in causes {
            add!(self, [queue = name, by = cause.word()]; "queue_blocked", "Why nothing would be granted now." => 1;);
        }
    }

    fn latches(&mut self, cluster: &Cluster, now: Time) {
        let latches: Vec<_> = cluster.state.lock().machine().latches().collect();
        for latch in latches {
            let target = render::target(&latch.target).unwrap_or_default();
            let closed = latch
                .holds
                .iter()
                .map(|(_, hold)| now.since(hold.since))
                .max()
                .unwrap_or_default();
            add!(self, [kind = target.kind().word(), latch = target.name];
                "latch_holds", "The holds that keep it closed." => latch.holds.len();
                "latch_closed_seconds", "The age of its oldest hold." => closed.as_secs_f64();
            );
        }
    }

    fn pools(&mut self, cluster: &Cluster) {
        let workers: Vec<_> = cluster.state.lock().machine().workers().collect();
        for worker in &workers {
            let Some((stats, PoolLimits { min, max, .. })) = worker.stats.as_ref().zip(worker.limits(None)) else {
                continue;
            };
            let PoolUse {
                size,
                busy,
                waits,
                wait_time,
                created,
                idle_timeouts,
                ..
            } = stats.pool;
            add!(self, [worker = worker.name];
                "pool_instances", "The instances alive." => size;
                "pool_busy_instances", "The instances that are handling a message." => busy;
                "pool_min_instances", "The min in force." => min;
                "pool_max_instances", "The max in force." => max;
                "pool_waits_total", "Messages that had to wait for a busy instance." => waits;
                "pool_wait_seconds_total", "How long those waited." => wait_time.as_secs_f64();
                "pool_instances_created_total", "Instances that were started." => created;
                "pool_idle_timeouts_total", "Instances that were retired for being idle." => idle_timeouts;
            );
            for (used, of) in stats.handlers.iter().zip(&worker.subscriptions) {
                add!(self, [worker = worker.name, consumer = of.consumer, queue = of.queue];
                    "handler_runs_total", "Messages handled, whatever the outcome." => used.handled;
                    "handler_run_seconds_total", "How long those took." => used.handler_time.as_secs_f64();
                    "handler_busy_instances", "The instances that are handling a message." => used.busy;
                );
            }
        }
    }
}
