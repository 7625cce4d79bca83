//! The numbers that name things. Each has a type of its own, so that none can be taken for another.

use std::fmt;
use std::ops::{Add, AddAssign, Range, Sub};

use minicbor::{Decode, Encode};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($number:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
        #[cbor(transparent)]
        pub struct $name(pub $number);

        impl $name {
            pub const MIN: $name = $name(0);
            pub const MAX: $name = $name(<$number>::MAX);
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

ids! {
    /// A deleted queue's id is never used again, though its name may be.
    QueueId(u32);
    /// Counts the messages of one queue.
    MessageId(u64);
    /// Names one delivery of one message. Tokens rise across the cluster, so a handler can fence with them.
    Token(u64);
    /// Counts the changes to all latches, from 1.
    Revision(u64);
    /// Counts the recalls of one subscription.
    Epoch(u64);
    /// Chosen at random by the worker, for one lease.
    WorkerId(u64);
    /// Random, so that no client can guess another's.
    ProducerId(u64);
    /// Counts purges, redrives and deletions.
    JobId(u64);
}

/// Arithmetic for the ids that are handed out in sequence. The difference of two is a count.
macro_rules! sequences {
    ($($name:ident),*) => {$(
        impl $name {
            /// For a number that a caller gave, which may be anything.
            pub fn saturating_add(self, count: u64) -> $name {
                $name(self.0.saturating_add(count))
            }

            /// Each id in a range.
            pub fn each(range: Range<$name>) -> impl Iterator<Item = $name> {
                (range.start.0..range.end.0).map($name)
            }
        }

        impl Add<u64> for $name {
            type Output = $name;

            #[inline]
            fn add(self, count: u64) -> $name {
                $name(self.0 + count)
            }
        }

        impl AddAssign<u64> for $name {
            #[inline]
            fn add_assign(&mut self, count: u64) {
                self.0 += count;
            }
        }

        impl Sub<u64> for $name {
            type Output = $name;

            #[inline]
            fn sub(self, count: u64) -> $name {
                $name(self.0 - count)
            }
        }

        impl Sub for $name {
            type Output = u64;

            #[inline]
            fn sub(self, earlier: $name) -> u64 {
                self.0 - earlier.0
            }
        }
    )*};
}

sequences!(MessageId, Token, Revision);

/// One of a worker's subscriptions, by its place in the worker's `Attach`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) struct SubscriptionId {
    #[n(0)]
    pub worker: WorkerId,
    #[n(1)]
    pub index: u16,
}

impl SubscriptionId {
    pub const MIN: SubscriptionId = SubscriptionId::new(WorkerId::MIN, 0);
    pub const MAX: SubscriptionId = SubscriptionId::new(WorkerId::MAX, u16::MAX);

    pub const fn new(worker: WorkerId, index: u16) -> SubscriptionId {
        SubscriptionId { worker, index }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(flat)]
pub(crate) enum LossId {
    /// Its lease ran out with deliveries in its hands. It may return to say that they have ended.
    #[n(0)]
    Worker(#[n(0)] WorkerId),
    /// It gave up on work that it cannot stop, such as a request to a URL.
    #[n(1)]
    Abandoned(#[n(0)] WorkerId),
}
