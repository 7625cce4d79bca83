//! Reading stored messages. A search lets go of the replica between stretches, so that it delays no entry for long.

use std::collections::BTreeMap;

use latchq_limits as limits;
use latchq_machine::{DeadFilter, MessagesView, headline};
use latchq_proto::packed;
use latchq_proto::v1::{DeadGroup, DeadReason, ListDeadResponse, Message, StoredMessage};
use tonic::Status;

use super::render;
use crate::cluster::Cluster;

/// A page is closed at this size, unless one message is larger.
const PAGE_BYTES: usize = 2 << 20;

/// The messages with their bodies, and whether the page had room for them all.
pub async fn with_bodies(cluster: &Cluster, views: &[MessagesView]) -> Result<(Vec<StoredMessage>, bool), Status> {
    let (mut messages, mut bytes) = (Vec::new(), 0);
    for (view, id) in views
        .iter()
        .flat_map(|view| view.ids.clone().map(move |id| (view, id)))
        .collect::<Vec<_>>()
    {
        let read = cluster.state.lock().read_bodies([(view.queue, id..id + 1)]);
        let body = read.finish().await.map_err(|error| cluster.fail(error))?.remove(0);
        bytes += body.len();
        if bytes > PAGE_BYTES && !messages.is_empty() {
            return Ok((messages, false));
        }
        // One that has been finished since the view was taken is left out.
        let message = packed::contents(body).and_then(|encoded| Message::from_bytes(encoded).ok());
        messages.extend(message.map(|message| render::stored_message(view, id, message)));
    }
    Ok((messages, true))
}

pub async fn list_dead(
    cluster: &Cluster,
    queue: &str,
    mut filter: DeadFilter,
    mut after: u64,
) -> Result<ListDeadResponse, Status> {
    cluster.catch_up().await?;
    filter.limit = Some(filter.limit.unwrap_or(u64::MAX).min(limits::MAX_PAGE_ITEMS as u64));
    loop {
        let scan = cluster.read_local(|machine| machine.scan_dead(queue, &filter, after, cluster.clock.now()))?;
        match scan.resume_after {
            Some(further) if scan.found.is_empty() && further > after => after = further,
            resume_after => {
                let (messages, whole) = with_bodies(cluster, &scan.found).await?;
                let resume_after = resume_after.filter(|_| filter.limit != Some(0));
                let next_after_id = if whole {
                    resume_after
                } else {
                    messages.last().map(|message| message.id)
                };
                return Ok(ListDeadResponse {
                    messages,
                    next_after_id,
                });
            }
        }
        tokio::task::yield_now().await;
    }
}

pub async fn summarize_dead(cluster: &Cluster, queue: &str) -> Result<Vec<DeadGroup>, Status> {
    cluster.catch_up().await?;
    let (mut counts, mut next) = (BTreeMap::<(DeadReason, String), u64>::new(), Some(0));
    while let Some(after) = next {
        let scan = cluster
            .read_local(|machine| machine.scan_dead(queue, &DeadFilter::default(), after, cluster.clock.now()))?;
        for view in scan.found {
            let mut group = (render::dead_reason(view.reason), headline(&view.error).to_owned());
            if counts.len() >= limits::MAX_PAGE_ITEMS && !counts.contains_key(&group) {
                group.1 = "(other errors)".to_owned();
            }
            *counts.entry(group).or_default() += view.ids.end - view.ids.start;
        }
        next = scan.resume_after;
        tokio::task::yield_now().await;
    }
    let mut groups: Vec<_> = counts
        .into_iter()
        .map(|((reason, error), count)| DeadGroup {
            reason: reason.into(),
            error,
            count,
        })
        .collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.count));
    Ok(groups)
}
