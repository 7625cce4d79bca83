//! The numbers that name things. Each has a type of its own, so that none can be taken for another.
//!
//! They are plain `u64` in the protobuf messages and in the public `Delivery`.

use std::fmt;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, f)
            }
        }
    )*};
}

ids! {
    /// Names one delivery of one message. Tokens rise across the cluster, so a handler can fence with them.
    Token;
    /// Counts the messages of one queue.
    MessageId;
    /// Counts the recalls of one subscription.
    Epoch;
}
