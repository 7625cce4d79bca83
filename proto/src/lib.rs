//! The public gRPC API of latchq. The `.proto` files in `latchq/v1` are its reference.

mod check;
mod codec;
pub mod packed;
pub mod release;
mod settings;
mod target;
mod words;

pub use words::Word;

/// The generated messages, clients and servers.
pub mod v1 {
    pub use crate::packed::{Deliveries, ProduceRequest};

    tonic::include_proto!("latchq.v1");
}

/// The API's encoded descriptors, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The domain of the `ErrorInfo` in every error from a node.
pub const ERROR_DOMAIN: &str = "latchq";

/// The `ErrorInfo` reasons that clients act on.
pub mod reason {
    /// The worker's lease has run out.
    pub const WORKER_GONE: &str = "WORKER_GONE";
    /// The producer's id is no longer known.
    pub const PRODUCER_FORGOTTEN: &str = "PRODUCER_FORGOTTEN";
    /// A hold expired or was released before its renewal.
    pub const HOLD_LOST: &str = "HOLD_LOST";
    /// The caller's release and the node's cannot work together.
    pub const RELEASE_MISMATCH: &str = "RELEASE_MISMATCH";
}

/// HTTP/2 flow control. The defaults stall batches of a few MiB, and close a connection with many small acks unread.
pub mod window {
    pub const STREAM_BYTES: u32 = 8 << 20;
    pub const CONNECTION_BYTES: u32 = 32 << 20;
    pub const FRAME_BYTES: u32 = 1 << 20;

    pub fn widen(endpoint: tonic::transport::Endpoint) -> tonic::transport::Endpoint {
        endpoint
            .initial_stream_window_size(STREAM_BYTES)
            .initial_connection_window_size(CONNECTION_BYTES)
            .max_frame_size(FRAME_BYTES)
    }
}

/// A duration as the API's `_ms` fields give it. It rounds up, so that a short one does not turn into "none".
pub fn millis(duration: std::time::Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

/// The innermost cause of a status, which for a connection that failed is the only telling part.
pub fn root_cause(status: &tonic::Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |error| (*error).source());
    causes
        .last()
        .map_or_else(|| status.message().to_owned(), ToString::to_string)
}
