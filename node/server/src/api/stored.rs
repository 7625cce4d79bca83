//! Reading stored messages. A search lets go of the replica between stretches, so that it delays no entry for long.

use std::collections::BTreeMap;

use latchq_limits as limits;
use latchq_machine::{DeadFilter, MessageId, MessagesView, headline};
use latchq_proto::packed;
use latchq_proto::v1::{DeadGroup, DeadReason, ListDeadResponse, Message, StoredMessage};
use tonic::Status;

use super::{Api, render};
use crate::group::Group;

/// A page is closed at this size, unless one message is larger.
const PAGE_BYTES: usize = 2 << 20;

pub struct Page {
    pub messages: Vec<StoredMessage>,
    /// Whether it had room for all that were asked for.
    is_whole: bool,
}

pub async fn with_bodies(group: &Group, views: &[MessagesView]) -> Result<Page, Status> {
    let mut messages = Vec::new();
    let mut bytes = 0;
    for view in views {
        for id in MessageId::each(view.ids.clone()) {
            let body = group.read_body(view.queue, id).await?;
            bytes += body.len();
            if bytes > PAGE_BYTES && !messages.is_empty() {
                let is_whole = false;
                return Ok(Page { messages, is_whole });
            }
            // One that has been finished since the view was taken is left out.
            if let Some(encoded) = packed::contents(body)
                && let Ok(message) = Message::from_bytes(encoded)
            {
                messages.push(render::stored_message(view, id, message));
            }
        }
    }
    let is_whole = true;
    Ok(Page { messages, is_whole })
}

pub async fn list_dead(
    api: &Api,
    queue: &str,
    mut filter: DeadFilter,
    mut after: MessageId,
) -> Result<ListDeadResponse, Status> {
    api.node.group.catch_up().await?;
    filter.limit = Some(filter.limit.unwrap_or(u64::MAX).min(limits::MAX_PAGE_ITEMS as u64));
    // Goes on until a stretch has a match, or the search is over.
    let scan = loop {
        let now = api.node.clock.now();
        let scan = api
            .read_local(|machine| machine.scan_dead(queue, &filter, after, now))
            .await?;
        match scan.resume_after {
            Some(further) if scan.found.is_empty() && further > after => after = further,
            _ => break scan,
        }
        tokio::task::yield_now().await;
    };
    let Page { messages, is_whole } = with_bodies(&api.node.group, &scan.found).await?;
    let next_after_id = if !is_whole {
        messages.last().map(|message| message.id)
    } else if filter.limit == Some(0) {
        None
    } else {
        scan.resume_after.map(|id| id.0)
    };
    Ok(ListDeadResponse {
        messages,
        next_after_id,
    })
}

pub async fn summarize_dead(api: &Api, queue: &str) -> Result<Vec<DeadGroup>, Status> {
    api.node.group.catch_up().await?;
    let mut counts = BTreeMap::<(DeadReason, String), u64>::new();
    let mut next = Some(MessageId::MIN);
    while let Some(after) = next {
        let now = api.node.clock.now();
        let scan = api
            .read_local(|machine| machine.scan_dead(queue, &DeadFilter::default(), after, now))
            .await?;
        for view in scan.found {
            let reason = render::dead_reason(view.reason);
            let mut group = (reason, headline(&view.error).to_owned());
            if counts.len() >= limits::MAX_PAGE_ITEMS && !counts.contains_key(&group) {
                group = (reason, "(other errors)".to_owned());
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
