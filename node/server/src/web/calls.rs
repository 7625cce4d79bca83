//! The console's calls: gRPC's own where they serve, as JSON, so that they have its tokens, roles and checks.

use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::TryStreamExt;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use latchq_limits as limits;
use latchq_proto::Word;
use latchq_proto::v1::cluster_service_server::ClusterService;
use latchq_proto::v1::latch_service_server::LatchService;
use latchq_proto::v1::queue_service_server::QueueService;
use latchq_proto::v1::{ListDeadResponse, StoredMessage};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tonic::{Code, Request, Status};

use super::{Failure, as_call, lists};
use crate::api::Api;
use crate::api::access::WhoAmI;
use crate::api::status::{invalid, with_reason};
use crate::peer::release::RELEASE;

const UPLOAD: Duration = Duration::from_secs(10);
const SHOWN_BODY_BYTES: usize = 16 << 10;

pub(super) async fn answer(
    State(api): State<Api>,
    Path(call): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    // No form can send this type.
    if !headers
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
    {
        Err(invalid("the Content-Type must be application/json"))?;
    }
    let (caller, _) = api.admit(as_call(&headers, WhoAmI))?;
    let body = tokio::time::timeout(UPLOAD, axum::body::to_bytes(body, limits::MAX_ADMIN_REQUEST_BYTES)).await;
    let body = body
        .ok()
        .and_then(Result::ok)
        .ok_or_else(|| invalid("the request is over 256 KiB, or came too slowly"))?;
    let http = HttpCall { headers, body };

    macro_rules! grpc {
        ($method:ident) => {
            json!(api.$method(http.request()?).await?.into_inner())
        };
    }
    Ok(super::json(match call.as_str() {
        "GetStatus" => grpc!(get_status),
        "Diagnose" => grpc!(diagnose),
        "GetQueue" => grpc!(get_queue),
        "GetLatch" => grpc!(get_latch),
        "GetHistory" => grpc!(get_history),
        "SummarizeDead" => grpc!(summarize_dead),
        "Pause" => grpc!(pause),
        "Resume" => grpc!(resume),
        "OpenLatch" => grpc!(open_latch),
        "SetPool" => grpc!(set_pool),
        "StartJob" => grpc!(start_job),
        "WaitJob" => grpc!(wait_job),
        "Drain" => {
            // It is asked long after the pause, when a node that is cut off could have missed the hold's release.
            api.node.group.catch_up().await.map_err(Status::from)?;
            json!(api.watch_drain(http.request()?).await?.into_inner().try_next().await?)
        }
        "DeadLetters" => dead_letters(api.list_dead(http.request()?).await?.into_inner()),
        "Queues" => lists::queues(&api, &http.headers, http.request()?.into_inner()).await?,
        "Latches" => lists::latches(&api, &http.headers, http.request()?.into_inner()).await?,
        "Pools" => lists::pools(&api, &http.headers, http.request()?.into_inner()).await?,
        "Session" => json!({
            "node": api.node.config.name,
            "version": RELEASE,
            "now_unix_ms": api.node.clock.now().0,
            "token": caller.0.map(|it| json!({ "name": it.name, "roles": it.roles, "prefixes": it.prefixes })),
        }),
        _ => Err(with_reason(
            Code::NotFound,
            "UNKNOWN_NAME",
            "the console has no such call",
        ))?,
    }))
}

struct HttpCall {
    headers: HeaderMap,
    body: bytes::Bytes,
}

impl HttpCall {
    fn request<T: DeserializeOwned>(&self) -> Result<Request<T>, Status> {
        let message = serde_json::from_slice(&self.body).map_err(|error| invalid(error.to_string()))?;
        Ok(as_call(&self.headers, message))
    }
}

fn dead_letters(
    ListDeadResponse {
        messages,
        next_after_id,
    }: ListDeadResponse,
) -> Value {
    let letters = messages.into_iter().map(|stored| {
        let reason = stored.reason().word();
        let StoredMessage {
            id,
            message,
            attempts,
            losses,
            since_unix_ms,
            error,
            ..
        } = stored;
        let message = message.unwrap_or_default();
        let text = str::from_utf8(&message.body)
            .ok()
            .map(|text| &text[..text.floor_char_boundary(SHOWN_BODY_BYTES)]);
        let start = &message.body[..message.body.len().min(SHOWN_BODY_BYTES)];
        json!({
            "id": id,
            "attempts": attempts,
            "losses": losses,
            "since_unix_ms": since_unix_ms,
            "reason": reason,
            "error": error,
            "key": message.key,
            "headers": message.headers,
            "body_bytes": message.body.len(),
            "body": text,
            "body_base64": text.is_none().then(|| BASE64_STANDARD.encode(start)),
        })
    });
    json!({ "messages": letters.collect::<Vec<_>>(), "next_after_id": next_after_id })
}
