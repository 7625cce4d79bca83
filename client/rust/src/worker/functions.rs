//! Rust functions as handlers.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use async_trait::async_trait;
use tokio::sync::oneshot;

use super::{Delivery, Handler, Instance, Outcome};

pub(super) fn panicked(panic: Box<dyn Any + Send>) -> Outcome {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    Outcome::retry(format_args!("the handler panicked: {}", text.unwrap_or("with no message")))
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

pub(super) struct Blocking(pub Arc<dyn Fn(Delivery) -> Outcome + Send + Sync>);

/// The thread ends when this is dropped.
struct Thread(mpsc::Sender<(Delivery, oneshot::Sender<Outcome>)>);

#[async_trait]
impl Handler for Blocking {
    async fn start(&self) -> Result<Box<dyn Instance>, String> {
        let (function, (thread, deliveries)) =
            (self.0.clone(), mpsc::channel::<(Delivery, oneshot::Sender<Outcome>)>());
        let serve = move || {
            for (delivery, answer) in deliveries {
                let _ = answer.send(catch_unwind(AssertUnwindSafe(|| function(delivery))).unwrap_or_else(panicked));
            }
        };
        std::thread::Builder::new()
            .name("latchq-handler".to_owned())
            .spawn(serve)
            .map_err(|error| error.to_string())?;
        Ok(Box::new(Thread(thread)))
    }
}

#[async_trait]
impl Instance for Thread {
    async fn handle(&mut self, delivery: Delivery) -> Outcome {
        let (answer, outcome) = oneshot::channel();
        // If the thread is gone, so is `answer`.
        let _ = self.0.send((delivery, answer));
        outcome.await.into()
    }
}
