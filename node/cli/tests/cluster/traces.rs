//! A publisher's trace goes on in the handler.

use latchq_client::Message;
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::harness::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

#[tokio::test(flavor = "multi_thread")]
async fn a_trace_context_in_the_headers_is_the_parent_of_the_handlers_span() {
    opentelemetry::global::set_text_map_propagator(TraceContextPropagator::new());
    let spans = tracing_opentelemetry::layer().with_tracer(SdkTracerProvider::builder().build().tracer("test"));
    let own = Targets::new().with_target("latchq_client", tracing::Level::INFO);
    tracing_subscriber::registry().with(spans).with(own).init();

    let cluster = Cluster::of(1).await;
    let (seen, mut traces) = tokio::sync::mpsc::unbounded_channel();
    let note = move |_| {
        let span = tracing::Span::current();
        let trace = span.context().span().span_context().trace_id().to_string();
        seen.send(span.metadata().map(|span| (span.name(), trace))).unwrap();
    };
    let client = cluster.client();
    let note_later = note.clone();
    let worker = client
        .worker()
        .handle_blocking("threads", note)
        .handle("tasks", move |delivery| {
            let note = note_later.clone();
            async move {
                tokio::task::yield_now().await;
                note(delivery)
            }
        });
    let _worker = worker.start().await.unwrap();
    for queue in ["threads", "tasks"] {
        let traced = Message::new("m").header("traceparent", format!("00-{TRACE}-00f067aa0ba902b7-01"));
        client.publish(queue, traced).await.unwrap();
        assert_eq!(soon(traces.recv()).await.unwrap(), Some(("handle", TRACE.to_owned())));
        client.publish(queue, "untraced").await.unwrap();
        assert_eq!(soon(traces.recv()).await.unwrap(), None);
    }
}
