//! Getting messages to workers, and what becomes of them there.
//!
//! A `worker` registers its subscriptions, and each goes behind its `gates`. Its `report`s give it `credit`. The end of
//! an entry makes a `grant`, after which the messages are `held`. They leave the worker's hands when it `settle`s or
//! recalls them, or as a `loss` when its lease ends.

mod credit;
mod gates;
mod grant;
mod held;
mod loss;
mod pool;
mod receive;
mod report;
mod settle;
mod worker;

pub(crate) use held::Delivery;
pub use loss::Loss;
pub use pool::{PoolConfig, PoolLimits, PoolOverride};
pub use report::{Credit, Recall, Report};
pub use settle::{Outcome, Settlement};
pub use worker::{Attach, Subscribe};
pub(crate) use worker::{Subscription, Worker};
