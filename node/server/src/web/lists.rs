//! The console's lists. They are filtered, sorted and paged here, so that a browser gets only what it shows.

use std::cmp::Reverse;

use http::HeaderMap;
use latchq_machine::{QueueCounts, QueueId};
use latchq_proto::v1::cluster_service_server::ClusterService;
use latchq_proto::v1::latch_service_server::LatchService;
use latchq_proto::v1::{ListLatchesRequest, ListPoolsRequest, ListQueuesRequest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tonic::Status;

use super::as_call;
use crate::api::access::Caller;
use crate::api::{Api, render};
use crate::observe::Observer;
use crate::observe::trends::{Flow, KEPT, Second, Trends};

const USUAL_ROWS: usize = 50;
const MOST_ROWS: usize = 200;
const RATE_SECONDS: Second = 5;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Page {
    filter: String,
    sort: Sort,
    offset: usize,
    limit: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Sort {
    #[default]
    Name,
    Ready,
    Dead,
    Arrivals,
}

impl Page {
    /// How many of the items match the filter, and this page of those.
    fn of<T>(&self, mut items: Vec<T>, name: impl Fn(&T) -> &str) -> (usize, Vec<T>) {
        let filter = self.filter.trim().to_ascii_lowercase();
        items.retain(|item| filter.is_empty() || name(item).to_ascii_lowercase().contains(&filter));
        (
            items.len(),
            items
                .into_iter()
                .skip(self.offset)
                .take(self.limit.unwrap_or(USUAL_ROWS).min(MOST_ROWS))
                .collect(),
        )
    }
}

pub(super) async fn latches(api: &Api, headers: &HeaderMap, page: Page) -> Result<Value, Status> {
    let mut latches = api
        .list_latches(as_call(headers, ListLatchesRequest {}))
        .await?
        .into_inner()
        .latches;
    latches.sort_by_key(|latch| latch.open);
    let closed = latches.partition_point(|latch| !latch.open);
    let (total, items) = page.of(latches, |latch| latch.target.as_ref().map_or("", |target| &target.name));
    Ok(json!({ "total": total, "closed": closed, "items": items, "now_unix_ms": api.node.clock.now().0 }))
}

pub(super) async fn pools(api: &Api, headers: &HeaderMap, page: Page) -> Result<Value, Status> {
    let pools = api
        .list_pools(as_call(headers, ListPoolsRequest {}))
        .await?
        .into_inner()
        .pools;
    let (total, items) = page.of(pools, |pool| &pool.name);
    Ok(json!({ "total": total, "items": items }))
}

pub(super) async fn queues(api: &Api, headers: &HeaderMap, page: Page) -> Result<Value, Status> {
    let (caller, _) = api.admit(as_call(headers, ListQueuesRequest::default()))?;
    api.node.group.catch_up().await?;
    Ok(api
        .observer
        .report(move |observer| page_of_queues(observer, &caller, &page))
        .await)
}

fn page_of_queues(observer: &Observer, caller: &Caller, page: &Page) -> Value {
    let group = &observer.node.group;
    let mut rows: Vec<_> = group.queue_summaries(String::new()).collect();
    rows.retain(|row| caller.sees(&row.name));
    let trends = observer.trends.lock();
    let now = observer.node.clock.now();
    let sum = |count: fn(&QueueCounts) -> u64| rows.iter().map(|row| count(&row.counts)).sum::<u64>();
    let totals = json!({
        "queues": rows.len(),
        "ready": sum(|counts| counts.ready),
        "in_flight": sum(|counts| counts.in_flight),
        "delayed": sum(|counts| counts.delayed),
        "dead": sum(|counts| counts.dead),
        "trend": Trend::of(&trends, rows.iter().map(|row| row.id)),
    });
    // They come in order of name, which decides a tie.
    rows.sort_by_cached_key(|row| {
        Reverse(match page.sort {
            Sort::Name => u64::from(row.name == page.filter),
            Sort::Ready => row.counts.ready,
            Sort::Dead => row.counts.dead,
            Sort::Arrivals => (trends.rate(row.id, RATE_SECONDS, |flow| flow.published) * 1000.0) as u64,
        })
    });
    let (total, rows) = page.of(rows, |row| &row.name);
    let items = rows.into_iter().filter_map(|row| {
        let queue = group.view(|machine| machine.queue(&row.name)).ok()?;
        let mut item = json!(render::queue(queue, now));
        item["trend"] = json!(Trend::of(&trends, [row.id]));
        Some(item)
    });
    json!({ "total": total, "items": items.collect::<Vec<_>>(), "totals": totals, "now_unix_ms": now.0 })
}

/// The series have a point a second, oldest first.
#[derive(Default, Serialize)]
struct Trend {
    arrivals_per_second: f64,
    done_per_second: f64,
    ready: Vec<u64>,
    arrivals: Vec<u64>,
    done: Vec<u64>,
}

impl Trend {
    /// Of all these queues together.
    fn of(trends: &Trends, queues: impl IntoIterator<Item = QueueId>) -> Trend {
        let first = trends.ago(KEPT).max(trends.began.unwrap_or(trends.now));
        let zeros = vec![0; (trends.now - first) as usize];
        let mut sum = Trend {
            ready: zeros.clone(),
            arrivals: zeros.clone(),
            done: zeros,
            ..Trend::default()
        };
        for (id, flows) in queues.into_iter().filter_map(|id| Some((id, trends.queues.get(&id)?))) {
            sum.arrivals_per_second += trends.rate(id, RATE_SECONDS, |flow| flow.published);
            sum.done_per_second += trends.rate(id, RATE_SECONDS, |flow| flow.done);
            let mut before = flows.at(first);
            for (index, second) in (first + 1..=trends.now).enumerate() {
                let Some(flow) = flows.at(second) else { continue };
                let Flow { published, done, .. } = before.replace(flow).unwrap_or(flow);
                sum.ready[index] += flow.ready;
                sum.arrivals[index] += flow.published.saturating_sub(published);
                sum.done[index] += flow.done.saturating_sub(done);
            }
        }
        sum
    }
}
