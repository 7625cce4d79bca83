//! Rust functions as handlers.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use async_trait::async_trait;
use futures::executor::block_on;

use super::desk::{Desk, Desks};
use super::{Delivery, Handler, Instance, Outcome};

pub(super) fn panicked(panic: Box<dyn Any + Send>) -> Outcome {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or_else(|| panic.downcast_ref::<&str>().copied());
    Outcome::retry(format_args!(
        "the handler panicked: {}",
        text.unwrap_or("with no message")
    ))
}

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

/// Each instance is a thread.
pub(super) fn on_threads(function: impl Fn(Delivery) -> Outcome + Send + Sync + 'static) -> impl Handler {
    let function = Arc::new(function);
    Desks(move |desk: Desk| {
        let function = function.clone();
        let serve = move || {
            while let Some((delivery, span)) = block_on(poll_fn(|context| desk.poll_next(context))) {
                let ended = span.in_scope(|| catch_unwind(AssertUnwindSafe(|| function(delivery))));
                desk.finish(ended.unwrap_or_else(panicked));
            }
        };
        let thread = std::thread::Builder::new()
            .name("latchq-handler".to_owned())
            .spawn(serve);
        thread.map(drop).map_err(|error| error.to_string())
    })
}
