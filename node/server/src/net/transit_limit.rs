//! Bounds the memory that clients hold with requests that they never finish, and responses that they never read.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures::TryFutureExt;
use futures::future::BoxFuture;
use http_body::Frame;
use latchq_limits as limits;
use tonic::Status;
use tonic::body::Body;
use tower::Service;

use super::{is_grpc, status};

/// A connection that holds no more than this is served, whatever the others hold.
const ASSURED_BYTES: usize = 1 << 20;
/// A gRPC message starts with a flag and its length.
const PREFIX_BYTES: usize = 5;

/// The bytes in transit on one connection, and on all of them.
#[derive(Clone, Default)]
pub(crate) struct TransitLimit {
    own: Arc<AtomicUsize>,
    all: Arc<AtomicUsize>,
}

impl TransitLimit {
    pub fn for_another_connection(&self) -> TransitLimit {
        TransitLimit {
            own: Arc::default(),
            all: self.all.clone(),
        }
    }

    /// Whether a response of this size would be let through now.
    pub fn check_room(&self, bytes: usize) -> Result<(), Status> {
        Charge {
            limit: self.clone(),
            bytes: 0,
        }
        .add(bytes)
    }
}

struct Charge {
    limit: TransitLimit,
    bytes: usize,
}

impl Charge {
    fn add(&mut self, bytes: usize) -> Result<(), Status> {
        self.bytes += bytes;
        let own = self.limit.own.fetch_add(bytes, Relaxed) + bytes;
        let all = self.limit.all.fetch_add(bytes, Relaxed) + bytes;
        if own > limits::MAX_CONNECTION_TRANSIT_BYTES || (all > limits::MAX_TRANSIT_BYTES && own > ASSURED_BYTES) {
            return Err(status::unavailable(
                "too many bytes are in unfinished requests and unread responses",
            ));
        }
        Ok(())
    }

    fn clear(&mut self) {
        let bytes = std::mem::take(&mut self.bytes);
        for held in [&self.limit.own, &self.limit.all] {
            held.fetch_sub(bytes, Relaxed);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.clear();
    }
}

type Polled = Poll<Option<Result<Frame<Bytes>, Status>>>;

/// Charged for the message that it is in the middle of.
struct Incoming {
    body: Body,
    /// Any other body is charged for all that has arrived of it.
    is_grpc: bool,
    charge: Charge,
    prefix: Vec<u8>,
    bytes_left: usize,
}

impl Incoming {
    /// A message is charged in full once its length is known. One that will not fit is then refused before it has
    /// filled a buffer, and one that is let in can always finish.
    fn follow(&mut self, mut data: &[u8]) -> Result<(), Status> {
        if !self.is_grpc {
            return self.charge.add(data.len());
        }
        while !data.is_empty() {
            if self.bytes_left > 0 {
                let arrived = self.bytes_left.min(data.len());
                data.advance(arrived);
                self.bytes_left -= arrived;
                if self.bytes_left == 0 {
                    self.charge.clear();
                }
                continue;
            }
            self.prefix.push(data.get_u8());
            if self.prefix.len() == PREFIX_BYTES {
                self.bytes_left = (&self.prefix[1..]).get_u32() as usize;
                self.prefix.clear();
                let is_unfinished = data.len() < self.bytes_left;
                if is_unfinished {
                    // A longer one is refused for its length, and never buffered.
                    self.charge.add(self.bytes_left.min(limits::MAX_REQUEST_BYTES))?;
                }
            }
        }
        Ok(())
    }
}

impl http_body::Body for Incoming {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context)?);
        if let Some(data) = frame.as_ref().and_then(Frame::data_ref) {
            self.follow(data)?;
        }
        Poll::Ready(frame.map(Ok))
    }
}

/// Charged for each piece until HTTP/2 has written it.
struct Outgoing {
    body: Body,
    limit: TransitLimit,
}

struct Unwritten(Bytes, #[expect(dead_code, reason = "dropping it is its use")] Charge);

impl AsRef<[u8]> for Unwritten {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl http_body::Body for Outgoing {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context)?);
        let Some(data) = frame.as_ref().and_then(Frame::data_ref) else {
            return Poll::Ready(frame.map(Ok));
        };
        let mut charge = Charge {
            limit: self.limit.clone(),
            bytes: 0,
        };
        Poll::Ready(Some(Ok(match charge.add(data.len()) {
            Ok(()) => Frame::data(Bytes::from_owner(Unwritten(data.clone(), charge))),
            Err(refusal) => {
                self.body = Body::empty();
                let mut trailers = http::HeaderMap::new();
                refusal.add_header(&mut trailers)?;
                Frame::trailers(trailers)
            }
        })))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

#[derive(Clone)]
pub(crate) struct WithTransitLimit<S>(pub S);

impl<S> Service<http::Request<Body>> for WithTransitLimit<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let limit = request
            .extensions()
            .get::<TransitLimit>()
            .expect("each connection has one")
            .clone();
        let charge = Charge {
            limit: limit.clone(),
            bytes: 0,
        };
        let is_grpc = is_grpc(&request);
        let request = request.map(|body| {
            Body::new(Incoming {
                body,
                is_grpc,
                charge,
                prefix: Vec::new(),
                bytes_left: 0,
            })
        });
        Box::pin(
            self.0
                .call(request)
                .map_ok(|response| response.map(|body| Body::new(Outgoing { body, limit }))),
        )
    }
}
