//! Carries a publisher's trace into the handler.

use tracing::Span;

use super::Delivery;

/// Only a message with a W3C trace context gets a span, since one costs as much as the rest of a delivery.
pub(super) fn span(delivery: &Delivery) -> Span {
    let Some(traceparent) = delivery.headers.get("traceparent") else {
        return Span::none();
    };
    let Delivery { queue, id, attempt, .. } = delivery;
    let span = tracing::info_span!(parent: None, "handle", queue = &**queue, id, attempt, traceparent);
    #[cfg(feature = "opentelemetry")]
    {
        use tracing_opentelemetry::OpenTelemetrySpanExt;
        let headers: std::collections::HashMap<_, _> = delivery.headers.clone().into_iter().collect();
        // It fails only if the subscriber has no OpenTelemetry layer.
        let _ = span.set_parent(opentelemetry::global::get_text_map_propagator(|context| {
            context.extract(&headers)
        }));
    }
    span
}
