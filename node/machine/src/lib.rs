//! The rules of latchq: queues, workers and latches, as one deterministic state machine.
//!
//! Every replica feeds the same [`Entry`]s to [`Machine::apply`] and reaches the same state. So this crate has no
//! I/O, clock or async code, and never iterates a hash map.
//!
//! # One entry
//!
//! 1. Cluster time moves to the entry's time, and timers that are due take a bounded step.
//! 2. Each command runs, and gets a [`Reply`] or a [`Refusal`]. Every command is safe to apply twice.
//! 3. Each queue that the entry touched grants its ready messages to subscriptions whose latches are all open.
//!
//! Grants are derived in step 3 and never logged. That is why a delivery costs no log entry and survives failover,
//! and why nothing can be granted after a hold's commit: the hold and the grants are in one order.
//!
//! # State
//!
//! Messages are kept as *runs* of consecutive ids, so plain backlog costs a record per segment. The machine never
//! keeps bodies. It hands them to the store as [`BodyChange`]s, and says when they are no longer needed.
//!
//! Stored state lives in tables that remember what changed, so [`Machine::take_changes`] costs what the traffic
//! since the last checkpoint cost. Everything in `Indexes` is derived, and rebuilt by [`Machine::restore`].
//!
//! # Changing a rule
//!
//! Replicas of two releases apply one log, so what `apply` does depends only on the entry and the state. The state
//! has a [`Rules`] number and the [`Limits`], and only [`Command::Upgrade`] changes them. See [`Rules`].
//!
//! # Folders
//!
//! Each adds its methods to [`Machine`], and calls only those above it in this list.
//!
//! | Folder | What it holds |
//! |---|---|
//! | `tables` | Ordered maps that remember what changed |
//! | `queue` | Waiting messages, their bodies' segments, settings, topics and jobs |
//! | `publish` | Taking messages in |
//! | `latch` | Holds and their history |
//! | `delivery` | Workers, grants, outcomes and losses |
//! | `inspect` | Read-only views |
//! | `apply` | The commands, and the steps of one entry |
//! | `v1` | The decoders of stored format 1 |

mod apply;
mod checkpoint;
mod delivery;
mod digest;
pub mod encoding;
mod entry;
mod ids;
mod inspect;
mod latch;
mod limits;
mod machine;
mod publish;
mod queue;
mod refusal;
mod rules;
mod tables;
mod target;
mod time;
mod timer;
pub mod v1;

pub use apply::{Action, Answer, Command, Reply, RequestId};
pub use checkpoint::Change;
pub use delivery::{
    Attach, Credit, Loss, Outcome, PoolConfig, PoolLimits, PoolOverride, Recall, Report, Settlement, Subscribe,
};
pub use digest::StateDigest;
pub use entry::Entry;
pub use ids::{Epoch, JobId, MessageId, ProducerId, QueueId, Revision, Token, WorkerId};
pub use inspect::*;
pub use latch::{Arming, Event, EventKind, Hold, Pause};
pub use limits::Limits;
pub use machine::{Effects, Machine};
pub use publish::{Destination, Options, Part, PartReplies, PartReply, Placement};
pub use queue::{
    BodyChange, Chunk, DeadFilter, DeadReason, DedupId, JobKind, JobProgress, MessageState, Rate, Setting, Settings,
    Survivors, headline,
};
pub use refusal::{Counted, Fault, QueueLimit, Refusal};
pub use rules::Rules;
pub use tables::Value;
pub use target::{Target, TargetKind};
pub use time::Time;
