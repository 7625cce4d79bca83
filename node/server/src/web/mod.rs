//! What the client port serves besides gRPC: the console, its calls, the metrics and the health checks.

mod calls;
mod guard;
mod lists;
mod scrape;

use axum::Router;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};
use tonic_types::StatusExt;
use tower::{Layer, Service};

use crate::api::Api;
use crate::net::is_grpc;

/// Keeps everything that a browser can send away from the gRPC services, which would take any POST for a call.
pub(crate) fn layer(api: Api) -> impl Layer<Routes, Service = BesideGrpc> + Clone {
    let web = Routes::from(router(api));
    tower::layer::layer_fn(move |grpc| BesideGrpc { grpc, web: web.clone() })
}

#[derive(Clone)]
pub(crate) struct BesideGrpc {
    grpc: Routes,
    web: Routes,
}

impl Service<http::Request<Body>> for BesideGrpc {
    type Response = http::Response<Body>;
    type Error = std::convert::Infallible;
    type Future = <Routes as Service<http::Request<Body>>>::Future;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), Self::Error>> {
        Ok(()).into()
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        if is_grpc(&request) {
            self.grpc.call(request)
        } else {
            self.web.call(request)
        }
    }
}

fn router(api: Api) -> Router {
    Router::new()
        .route("/", get(async || file("index.html")))
        .route("/console/{name}", get(async |Path(name): Path<String>| file(&name)))
        .route("/api/{call}", post(calls::answer))
        .route("/metrics", get(scrape::answer))
        .layer(axum::middleware::from_fn_with_state(api.clone(), guard::same_site))
        .route("/healthz", get(async || "alive\n"))
        .route("/readyz", get(readiness))
        .with_state(api)
}

fn file(name: &str) -> Response {
    match latchq_console::Assets::get(name) {
        Some(file) => ([(CONTENT_TYPE, file.metadata.mimetype().to_owned())], file.data).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

async fn readiness(State(api): State<Api>) -> (StatusCode, &'static str) {
    match api.node.group.is_ready() {
        true => (StatusCode::OK, "ready\n"),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            "not a caught-up voter that knows a leader\n",
        ),
    }
}

/// A gRPC request with an HTTP request's token.
fn as_call<T>(headers: &http::HeaderMap, message: T) -> tonic::Request<T> {
    tonic::Request::from_parts(
        tonic::metadata::MetadataMap::from_headers(headers.clone()),
        Default::default(),
        message,
    )
}

/// A gRPC status, as an HTTP one with a JSON body.
struct Failure(Status);

impl From<Status> for Failure {
    fn from(status: Status) -> Failure {
        Failure(status)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let code = match self.0.code() {
            Code::InvalidArgument | Code::OutOfRange => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::CONFLICT,
        };
        let reason = self.0.get_details_error_info().map(|info| info.reason);
        (
            code,
            json(serde_json::json!({ "error": self.0.message(), "reason": reason })),
        )
            .into_response()
    }
}

fn json(value: serde_json::Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}
