//! Prometheus metrics, read afresh for each scrape. `docs/monitoring.md` lists them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use latchq_machine::{PoolLimits, QueueView, Time};
use latchq_proto::Word;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::render;
use crate::cluster::telemetry::Pool;
use crate::cluster::{ThisNode, disk};
use crate::group::Group;
use crate::peer::release::RELEASE;

pub(crate) fn encode(node: &ThisNode) -> String {
    let mut families = Families::default();
    let is_ready = node.group.is_ready();
    families.node(node, is_ready);
    // A replica that may be old would contradict the others.
    if is_ready {
        let now = node.clock.now();
        families.queues(&node.group, now);
        families.latches(&node.group, now);
        for pool in node.pools() {
            families.pool(pool);
        }
    }

    let mut registry = Registry::with_prefix("latchq");
    let fsyncs = node.group.fsync_seconds();
    registry.register("fsync_duration_seconds", "How long a write of the log took", fsyncs);
    registry.register_collector(Box::new(families));
    let mut text = String::new();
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
    fn node(&mut self, node: &ThisNode, is_ready: bool) {
        let group = &node.group;
        let raft = group.metrics();
        let leader = group.leader();
        let room = disk::room(node);
        let index = |id: Option<latchq_store::LogId>| id.map_or(0, |id| id.index);
        add!(self, [version = RELEASE, node = node.config.name];
            "build_info", "The node's name and version." => 1;
        );
        add!(self, [];
            "node_ready", "Whether it is a caught-up voter that knows a leader." => u8::from(is_ready);
            "rules", "The number of the rules in force." => group.rules().0;
            "raft_is_leader", "Whether it leads a quorum." => u8::from(group.own_term(&leader).is_some());
            "raft_has_leader", "Whether it knows a leader that has a quorum." => u8::from(leader.is_some());
            "raft_term", "The current term. Each election raises it." => raft.current_term;
            "raft_voters", "How many members vote." => raft.membership_config.voter_ids().count();
            "raft_last_log_index", "The last entry in its log." => raft.last_log_index.unwrap_or(0);
            "raft_committed_index", "The last entry that it knows to be committed." => index(raft.cluster_committed);
            "raft_applied_index", "The last entry that it has applied." => index(raft.last_applied);
            "disk_free_bytes", "Free space under its data directory." => room.free_bytes;
            "disk_reserve_bytes", "Publishes are refused while less than this is free." => room.reserve_bytes;
            "state_size_bytes", "The size of its state on disk." => group.state_bytes();
        );
        for (id, lag) in group.lags(&raft).into_iter().filter(|(id, _)| *id != node.id) {
            let Some(member) = raft.membership_config.get_node(&id) else {
                continue;
            };
            add!(self, [follower = member.name];
                "raft_follower_lag_entries", "How many of the leader's entries a member has yet to store." => lag;
            );
        }
        if let Some(Time(unix_ms)) = node.certificate_expires() {
            add!(self, [];
                "certificate_expiry_timestamp_seconds", "When its certificate, or the CA, expires." => unix_ms / 1000;
            );
        }
    }

    fn queues(&mut self, group: &Group, now: Time) {
        let blocked = group.view(|machine| machine.disk_low().is_some());
        add!(self, []; "publishes_blocked", "Whether a disk is down to its reserve." => u8::from(blocked););
        for queue in group.queues() {
            self.queue(queue, now);
        }
    }

    fn queue(&mut self, queue: QueueView, now: Time) {
        let name: Arc<str> = queue.name.into();
        let states = [
            ("ready", queue.ready),
            ("in_flight", queue.in_flight),
            ("delayed", queue.delayed),
            ("behind_key", queue.behind_key),
            ("dead", queue.dead),
        ];
        for (state, count) in states {
            add!(self, [queue = name, state = state]; "queue_messages", "The messages in each state." => count;);
        }
        let oldest_age = queue.oldest.map_or(0.0, |since| now.since(since).as_secs_f64());
        add!(self, [queue = name];
            "queue_size_bytes", "The size of its messages." => queue.bytes;
            "queue_oldest_age_seconds", "How long its oldest ready message has waited." => oldest_age;
            "queue_published_total", "Messages that arrived." => queue.published;
            "queue_done_total", "Messages that were settled as done." => queue.done;
        );
        let mut causes: Vec<_> = queue.blocked_by.iter().map(render::blocker_kind).collect();
        causes.dedup();
        for cause in causes {
            add!(self, [queue = name, by = cause.word()]; "queue_blocked", "Why nothing would be granted now." => 1;);
        }
    }

    fn latches(&mut self, group: &Group, now: Time) {
        for latch in group.latches() {
            let target = render::target(&latch.target);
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

    fn pool(&mut self, Pool { worker, stats }: Pool) {
        let (Some(stats), Some(PoolLimits { min, max, .. })) = (stats, worker.limits(None)) else {
            return;
        };
        let seconds = |micros| Duration::from_micros(micros).as_secs_f64();
        let pool = stats.pool.unwrap_or_default();
        add!(self, [worker = worker.name];
            "pool_instances", "The instances alive." => pool.size;
            "pool_busy_instances", "The instances that are handling a message." => pool.busy;
            "pool_min_instances", "The min in force." => min;
            "pool_max_instances", "The max in force." => max;
            "pool_waits_total", "Messages that had to wait for a busy instance." => pool.waits;
            "pool_wait_seconds_total", "How long those waited." => seconds(pool.wait_time_us);
            "pool_instances_created_total", "Instances that were started." => pool.created;
            "pool_idle_timeouts_total", "Instances that were retired for being idle." => pool.idle_timeouts;
        );
        for (used, of) in stats.handlers.iter().zip(&worker.subscriptions) {
            add!(self, [worker = worker.name, consumer = of.consumer, queue = of.queue];
                "handler_runs_total", "Messages handled, whatever the outcome." => used.handled;
                "handler_run_seconds_total", "How long those took." => seconds(used.handler_time_us);
                "handler_busy_instances", "The instances that are handling a message." => used.busy;
            );
        }
    }
}
