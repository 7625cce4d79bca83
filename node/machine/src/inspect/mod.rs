//! Read-only views of the machine, for senders and for operators.
//!
//! `apply` waits while a view is taken. So whatever there may be very many of is read a page at a time: each such view
//! starts after a given name.

mod latches;
mod messages;
mod queues;
mod workers;

pub use latches::*;
pub use messages::*;
pub use queues::*;
pub use workers::*;
