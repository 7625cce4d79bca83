//! Rust functions as handlers.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use async_trait::async_trait;
use futures::executor::block_on;

use super::instance_handle::{ExternalHandler, InstanceHandle};
use super::{Delivery, Handler, Instance, Outcome};

/// The outcome of a handler that panicked.
pub(super) fn panicked(panic: Box<dyn Any + Send>) -> Outcome {
    let text = if let Some(formatted) = panic.downcast_ref::<String>() {
        formatted.as_str()
    } else if let Some(&literal) = panic.downcast_ref::<&str>() {
        literal
    } else {
        "with no message"
    };
    Outcome::retry(format_args!("the handler panicked: {text}"))
}

/// An async function. It has no state, so it serves as both the handler and its instances.
pub(super) struct Async<F>(pub Arc<F>);

#[async_trait]
impl<F, R> Handler for Async<F>
where
    F: Fn(Delivery) -> R + Send + Sync + 'static,
    R: Future<Output: Into<Outcome>> + Send + 'static,
{
    async fn start(&self) -> Result<Box<dyn Instance>, String> {
        Ok(Box::new(Async(self.0.clone())))
    }
}

#[async_trait]
impl<F, R> Instance for Async<F>
where
    F: Fn(Delivery) -> R + Send + Sync + 'static,
    R: Future<Output: Into<Outcome>> + Send + 'static,
{
    async fn handle(&mut self, delivery: Delivery) -> Outcome {
        let stop = delivery.stop.clone();
        tokio::select! {
            biased;
            outcome = async { (self.0)(delivery).await.into() } => outcome,
            () = stop.cancelled() => Outcome::give_back(),
        }
    }
}

/// A handler that runs a blocking function, on a thread for each instance.
pub(super) fn on_threads(function: impl Fn(Delivery) -> Outcome + Send + Sync + 'static) -> impl Handler {
    let function = Arc::new(function);
    ExternalHandler(move |handle: InstanceHandle| {
        let function = function.clone();
        let thread = std::thread::Builder::new().name("latchq-handler".to_owned());
        match thread.spawn(move || serve_on_this_thread(&handle, &*function)) {
            Ok(_) => Ok(()),
            Err(error) => Err(error.to_string()),
        }
    })
}

fn serve_on_this_thread(handle: &InstanceHandle, function: &impl Fn(Delivery) -> Outcome) {
    while let Some((delivery, span)) = block_on(poll_fn(|context| handle.poll_next(context))) {
        let ended = span.in_scope(|| catch_unwind(AssertUnwindSafe(|| function(delivery))));
        handle.finish(ended.unwrap_or_else(panicked));
    }
}
