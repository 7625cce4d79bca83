//! What a publish carries, and what it is answered.

use std::num::NonZeroU64;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::queue::{Run, Ttl};
use crate::{Chunk, DedupId, MessageId, Refusal, Time};

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum Destination {
    #[n(0)]
    Queue(#[n(0)] String),
    #[n(1)]
    Topic(#[n(0)] String),
}

/// Messages for one destination.
#[derive(Clone, Debug, Encode, Decode)]
#[cbor(map)]
pub struct Part {
    #[n(0)]
    pub destination: Destination,
    #[n(1)]
    pub chunk: Chunk,
    /// One for each message, or empty if all are [`Options::PLAIN`].
    #[n(2)]
    pub options: Vec<Options>,
}

/// What the machine must know of a message. Keys and dedup ids arrive as hashes.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Options {
    #[n(0)]
    pub priority: u8,
    #[n(1)]
    pub delay_ms: u64,
    /// Zero takes the queue's.
    #[n(2)]
    pub ttl_ms: u64,
    /// Two keys with one hash only lose their parallelism.
    #[n(3)]
    pub key: Option<NonZeroU64>,
    #[n(4)]
    pub dedup: Option<DedupId>,
}

impl Options {
    /// What a part with no options means. That is in stored logs, so it does not follow the API's defaults.
    pub const PLAIN: Options = Options {
        priority: 4,
        delay_ms: 0,
        ttl_ms: 0,
        key: None,
        dedup: None,
    };

    pub fn hash_key(key: &str) -> Option<NonZeroU64> {
        (!key.is_empty()).then(|| NonZeroU64::MIN | xxh3_64(key.as_bytes()))
    }

    pub fn hash_dedup_id(id: &str) -> Option<DedupId> {
        (!id.is_empty()).then(|| DedupId(xxh3_128(id.as_bytes()).to_le_bytes()))
    }

    /// One new message with these options.
    pub(super) fn run(&self, now: Time, queue_ttl: Option<Duration>) -> Run {
        let ttl_ms = match self.ttl_ms {
            0 => queue_ttl.unwrap_or_default().as_millis() as u64,
            own => own,
        };
        Run {
            count: 1,
            attempts: 0,
            priority: self.priority,
            losses: 0,
            since: Time(now.0.saturating_add(self.delay_ms)),
            ttl: Ttl::from_ms(ttl_ms),
            key: self.key,
            dead: None,
        }
    }
}

const _: () = assert!(
    Options::PLAIN.priority == latchq_limits::DEFAULT_PRIORITY,
    "a node leaves out the options of a message that has the default priority"
);

/// What became of a part. A queue with too little room takes the first `accepted` messages and refuses the rest.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct PartReply {
    #[n(0)]
    pub accepted: u32,
    #[n(1)]
    pub placements: Vec<Placement>,
    #[n(2)]
    pub refusal: Option<Refusal>,
}

/// Where messages went. Message `i` has the id `first_id + i`, unless it is among the duplicates.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Placement {
    #[n(0)]
    pub queue: String,
    #[n(1)]
    pub created: bool,
    #[n(2)]
    pub first_id: MessageId,
    /// The index of each duplicate, and the id of the message that it repeats.
    #[n(3)]
    pub duplicates: Vec<(u32, MessageId)>,
}

/// One for each part. The answer and the record that is kept for a retry share them.
#[derive(Clone, Debug, PartialEq)]
pub struct PartReplies(Arc<[PartReply]>);

impl Deref for PartReplies {
    type Target = [PartReply];

    fn deref(&self) -> &[PartReply] {
        &self.0
    }
}

impl FromIterator<PartReply> for PartReplies {
    fn from_iter<I: IntoIterator<Item = PartReply>>(replies: I) -> Self {
        PartReplies(replies.into_iter().collect())
    }
}

impl<C> Encode<C> for PartReplies {
    fn encode<W: encode::Write>(&self, to: &mut Encoder<W>, context: &mut C) -> Result<(), encode::Error<W::Error>> {
        self.0.encode(to, context)
    }
}

impl<'b, C> Decode<'b, C> for PartReplies {
    fn decode(from: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        from.array_iter_with(context)?.collect()
    }
}
