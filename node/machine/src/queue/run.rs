//! Runs: messages with consecutive ids that are alike, and so share one record.

use std::num::NonZeroU64;
use std::ops::Range;
use std::time::Duration;

use minicbor::{Decode, Encode};

use crate::{MessageId, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum DeadReason {
    #[n(0)]
    Exhausted,
    #[n(1)]
    Rejected,
    #[n(2)]
    Expired,
    #[n(3)]
    WorkerLost,
}

impl DeadReason {
    /// A job's filter matches these words, so they are part of the rules.
    pub fn word(self) -> &'static str {
        match self {
            DeadReason::Exhausted => "exhausted",
            DeadReason::Rejected => "rejected",
            DeadReason::Expired => "expired",
            DeadReason::WorkerLost => "worker_lost",
        }
    }
}

/// Messages with consecutive ids, in one segment, that are alike in all that the machine knows of them.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub(crate) struct Run {
    #[n(0)]
    pub count: u16,
    /// The attempts that have failed.
    #[n(1)]
    pub attempts: u16,
    #[n(2)]
    pub priority: u8,
    #[n(3)]
    pub losses: u8,
    /// When it is or was due; for a dead letter, when it died.
    #[n(4)]
    pub since: Time,
    /// How long after `since` it expires. A retry moves `since` and not the expiry, so it shortens this.
    #[n(5)]
    pub ttl: Ttl,
    #[n(6)]
    pub key: Option<NonZeroU64>,
    #[n(7)]
    pub dead: Option<DeadReason>,
}

impl Run {
    pub fn with_count(self, count: u16) -> Run {
        Run { count, ..self }
    }

    pub fn expires(&self) -> Option<Time> {
        let has_ttl = self.ttl.whole != Coarse(0);
        has_ttl.then(|| self.since + Duration::from_millis(self.ttl.left.ms()))
    }

    /// Makes the run due at `due`, or at its expiry if that comes first.
    pub fn postpone(&mut self, due: Time) {
        match self.expires() {
            Some(expires) => {
                self.since = due.min(expires);
                self.ttl.left = Coarse::from_ms(expires.0 - self.since.0);
            }
            None => self.since = due,
        }
    }
}

/// A TTL and how much of it is left, packed, since there may be millions. Zero is no TTL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) struct Ttl {
    #[n(0)]
    pub whole: Coarse,
    #[n(1)]
    pub left: Coarse,
}

impl Ttl {
    pub fn from_ms(ms: u64) -> Ttl {
        let whole = Coarse::from_ms(ms);
        Ttl { whole, left: whole }
    }

    pub fn renewed(self) -> Ttl {
        Ttl {
            left: self.whole,
            ..self
        }
    }
}

/// Milliseconds up to 24 days, and seconds beyond, rounded up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct Coarse(pub u32);

impl Coarse {
    const IN_SECONDS: u32 = 1 << 31;

    fn from_ms(ms: u64) -> Coarse {
        if ms < Self::IN_SECONDS.into() {
            Coarse(ms as u32)
        } else {
            Coarse(Self::IN_SECONDS | ms.div_ceil(1000) as u32)
        }
    }

    fn ms(self) -> u64 {
        match self.0.checked_sub(Self::IN_SECONDS) {
            Some(seconds) => u64::from(seconds) * 1000,
            None => self.0.into(),
        }
    }
}

/// A run with its ids.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub(crate) struct Span {
    #[n(0)]
    pub last: MessageId,
    #[n(1)]
    pub run: Run,
}

impl Span {
    pub fn new(last: MessageId, run: Run) -> Span {
        Span { last, run }
    }

    pub fn count(&self) -> u64 {
        self.run.count.into()
    }

    pub fn first(&self) -> MessageId {
        self.last + 1 - self.count()
    }

    pub fn ids(&self) -> Range<MessageId> {
        self.first()..self.last + 1
    }

    /// The `count` messages that follow the first `skip`.
    pub fn part(&self, skip: u64, count: u64) -> Span {
        assert!(count > 0, "a run is never empty");
        assert!(skip + count <= self.count(), "a part must lie within its run");
        Span::new(self.first() + skip + count - 1, self.run.with_count(count as u16))
    }

    pub fn singles(self) -> impl Iterator<Item = Span> {
        (0..self.count()).map(move |skip| self.part(skip, 1))
    }
}
