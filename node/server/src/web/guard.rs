//! Keeps other sites' pages from using, reading or framing the console.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderName, HeaderValue};
use tonic::Code;

use super::Failure;
use crate::api::Api;
use crate::api::status::with_reason;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", POLICY),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) async fn same_site(State(api): State<Api>, request: Request, next: Next) -> Result<Response, Failure> {
    check(&request, api.node.credentials.is_some())
        .map_err(|why| with_reason(Code::PermissionDenied, "CROSS_SITE", why))?;
    let mut response = next.run(request).await;
    let headers = HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    Ok(response)
}

fn check(request: &Request, has_tokens: bool) -> Result<(), &'static str> {
    let header = |name: &str| {
        request
            .headers()
            .get(name)
            .map(|value| value.to_str().unwrap_or_default())
    };
    let host = request
        .uri()
        .authority()
        .cloned()
        .or_else(|| header(HOST.as_str())?.parse::<Authority>().ok());
    // Whoever owns any other name can point it here, and their page would then be this node's own.
    if !has_tokens && !host.as_ref().is_some_and(is_loopback) {
        return Err("a node without credentials answers only to localhost or a loopback address");
    }
    let is_own = |origin: &str| {
        origin
            .split_once("://")
            .is_some_and(|(_, from)| host.as_ref().is_some_and(|it| it == from))
    };
    // Behind a proxy that rewrites Host, only the browser knows that the page is this node's.
    if header(ORIGIN.as_str()).is_some_and(|origin| !is_own(origin)) && header("sec-fetch-site") != Some("same-origin")
    {
        return Err("the request comes from another site's page");
    }
    Ok(())
}

fn is_loopback(host: &Authority) -> bool {
    let name = host.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
