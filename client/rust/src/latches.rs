//! Named latches, and looking at any latch.

use std::collections::VecDeque;
use std::time::Duration;

use latchq_proto::millis;
use latchq_proto::v1::latch_service_client::LatchServiceClient;
use latchq_proto::v1::*;

use crate::client::{call, request_id};
use crate::connection::{Resumable, service};
use crate::{Client, Error};

impl Client {
    /// Makes a named latch, closed. With `parties` it opens when the last of them arrives, and with `open_after` it
    /// opens then at the latest. Safe to repeat: it never closes a latch that has been opened.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let node = latchq_node::Node::throwaway().await?;
    /// # let client = node.client();
    /// client.create_latch("ready", &["web-1", "web-2"], None).await?;
    /// assert!(!client.arrive("ready", "web-1").await?.open);
    /// assert!(client.arrive("ready", "web-2").await?.open);
    /// # Ok(node.stop().await?) }
    /// ```
    pub async fn create_latch(
        &self,
        name: &str,
        parties: &[&str],
        open_after: Option<Duration>,
    ) -> Result<Latch, Error> {
        let request = CreateLatchRequest {
            request_id: request_id(),
            latch: name.to_owned(),
            parties: parties.iter().map(ToString::to_string).collect(),
            open_after_ms: open_after.map(millis),
            owner: self.owner.clone(),
        };
        let response = call!(self, LatchServiceClient::create_latch, request).await?;
        Ok(response.latch.unwrap_or_default())
    }

    /// Releases the start and party holds of a named latch or of the cluster. Other holds stay.
    pub async fn open_latch(&self, target: Target) -> Result<Latch, Error> {
        let request = OpenLatchRequest {
            request_id: request_id(),
            target: Some(target),
            owner: self.owner.clone(),
        };
        let response = call!(self, LatchServiceClient::open_latch, request).await?;
        Ok(response.latch.unwrap_or_default())
    }

    /// Releases one party's hold. Safe to repeat.
    pub async fn arrive(&self, latch: &str, party: &str) -> Result<Latch, Error> {
        let request = ArriveRequest {
            request_id: request_id(),
            latch: latch.to_owned(),
            party: party.to_owned(),
            owner: self.owner.clone(),
        };
        let response = call!(self, LatchServiceClient::arrive, request).await?;
        Ok(response.latch.unwrap_or_default())
    }

    /// Closes a named latch again, with the holds and the timer that it was created with. It does not drain.
    pub async fn reset_latch(&self, name: &str) -> Result<Latch, Error> {
        let request = ResetLatchRequest {
            request_id: request_id(),
            latch: name.to_owned(),
            owner: self.owner.clone(),
        };
        let response = call!(self, LatchServiceClient::reset_latch, request).await?;
        Ok(response.latch.unwrap_or_default())
    }

    /// Deletes a named latch that no subscription declares.
    pub async fn delete_latch(&self, name: &str) -> Result<(), Error> {
        let request = DeleteLatchRequest {
            request_id: request_id(),
            latch: name.to_owned(),
            owner: self.owner.clone(),
        };
        call!(self, LatchServiceClient::delete_latch, request).await?;
        Ok(())
    }

    /// A latch as it is now.
    pub async fn latch(&self, target: Target) -> Result<Latch, Error> {
        let (latch, _watch) = self.watch_latch(target).await?;
        Ok(latch)
    }

    /// Every named latch, and every other latch that is closed.
    pub async fn latches(&self) -> Result<Vec<Latch>, Error> {
        let response = call!(self, LatchServiceClient::list_latches, ListLatchesRequest {}).await?;
        Ok(response.latches)
    }

    /// The last `limit` changes to one latch or to all, oldest first. Zero is all that are kept.
    pub async fn latch_history(&self, target: Option<Target>, limit: u32) -> Result<Vec<LatchEvent>, Error> {
        let request = GetHistoryRequest { target, limit };
        let response = call!(self, LatchServiceClient::get_history, request).await?;
        Ok(response.events)
    }

    /// A latch as it is now, and a watch on every later change.
    pub async fn watch_latch(&self, target: Target) -> Result<(Latch, LatchWatch), Error> {
        let request = GetLatchRequest {
            target: Some(target.clone()),
        };
        let response = call!(self, LatchServiceClient::get_latch, request).await?;
        let watch = LatchWatch::new(self, target, response.revision);
        Ok((response.latch.unwrap_or_default(), watch))
    }

    /// Returns once the latch is open, or has been since the call. It outlasts any outage; bound it with a timeout.
    pub async fn wait_until_open(&self, target: Target) -> Result<(), Error> {
        let (latch, mut watch) = self.watch_latch(target.clone()).await?;
        if latch.open {
            return Ok(());
        }
        let opens_or_deletes = |event: &LatchEvent| event.open || event.kind() == LatchEventKind::Deleted;
        let event = watch.until(opens_or_deletes).await?;
        if event.open {
            Ok(())
        } else {
            Err(Error::NotFound(format!("{target} was deleted by {}", event.by)))
        }
    }
}

/// The changes to one latch, in order, with none missed or repeated across failover.
///
/// ```
/// use latchq_client::Target;
/// use latchq_client::api::LatchEventKind;
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let node = latchq_node::Node::throwaway().await?;
/// # let client = node.client();
/// client.create_latch("ready", &[], None).await?;
/// let (latch, mut watch) = client.watch_latch(Target::latch("ready")).await?;
/// assert!(!latch.open);
///
/// client.open_latch(Target::latch("ready")).await?;
/// let event = watch.next().await?;
/// assert_eq!((event.kind(), event.hold.as_str()), (LatchEventKind::Released, "start"));
/// assert!(event.open);
/// # Ok(node.stop().await?) }
/// ```
pub struct LatchWatch {
    request: WatchLatchRequest,
    stream: Resumable<WatchLatchResponse>,
    unread: VecDeque<LatchEvent>,
}

impl LatchWatch {
    pub(crate) fn new(client: &Client, target: Target, after_revision: u64) -> LatchWatch {
        let request = WatchLatchRequest {
            target: Some(target),
            after_revision,
        };
        LatchWatch {
            request,
            stream: Resumable::new(&client.connection),
            unread: VecDeque::new(),
        }
    }

    /// The next change. After [`Error::Unavailable`], or if the future is dropped, the next call loses nothing.
    pub async fn next(&mut self) -> Result<LatchEvent, Error> {
        loop {
            if let Some(event) = self.unread.pop_front() {
                return Ok(event);
            }
            let request = &self.request;
            let open =
                |channel| async move { service!(LatchServiceClient, channel).watch_latch(request.clone()).await };
            let response = self.stream.next(open).await?;
            self.request.after_revision = response.revision;
            self.unread = response.events.into();
        }
    }

    /// The next change that is `wanted`, however long the cluster is unavailable.
    pub(crate) async fn until(&mut self, wanted: impl Fn(&LatchEvent) -> bool) -> Result<LatchEvent, Error> {
        loop {
            match self.next().await {
                Ok(event) if wanted(&event) => return Ok(event),
                Ok(_) => {}
                Err(Error::Unavailable(cause)) => tracing::warn!("still watching a latch: {cause}"),
                Err(error) => return Err(error),
            }
        }
    }
}
