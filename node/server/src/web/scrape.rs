//! Serves `/metrics`.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use latchq_limits as limits;
use latchq_proto::v1::ListPoolsRequest;
use prometheus_client::encoding::prometheus_text;
use tokio::sync::Semaphore;

use super::{Failure, as_call};
use crate::api::{Api, status};
use crate::observe::metrics;

const PIECE_BYTES: usize = 256 << 10;

/// A permit for each byte of the scrapes that are being sent.
static UNREAD: Semaphore = Semaphore::const_new(limits::MAX_TRANSIT_BYTES);

pub(super) async fn answer(State(api): State<Api>, headers: HeaderMap) -> Result<impl IntoResponse, Failure> {
    // They show as much as the list of pools does.
    api.admit(as_call(&headers, ListPoolsRequest {}))?;
    let text = Bytes::from(api.observer.report(|observer| metrics::encode(&observer.node)).await);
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
