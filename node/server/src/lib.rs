//! A latchq node: Raft, the peer and client services, the console, and the node's own pool. `latchq node` runs one,
//! and so can your program.
//!
//! ```no_run
//! use latchq_node::{Config, Node};
//!
//! # async fn embed() -> Result<(), Box<dyn std::error::Error>> {
//! let mut node = Node::start(Config::new("n1", "data")).await?;
//! node.host(node.worker().handle("orders", async |message| println!("{message:?}"))).await?;
//! node.client().publish("orders", "order 1").await?;
//! node.stop().await?;
//! # Ok(())
//! # }
//! ```
//!
//! # The path of a command
//!
//! An `api` service checks a request and turns it into a command. The `group`'s relay sends it to whichever node is
//! the leader, again if need be, since every command is safe to repeat. There the proposer packs it with others into
//! one Raft entry. Each node applies the entry, and the work streams that it woke read their grants from the local
//! replica.
//!
//! # Folders
//!
//! Each uses only those above it in this list.
//!
//! | Folder | What it holds |
//! |---|---|
//! | `net` | The listener, limits on bytes in transit, and credentials |
//! | `config` | A node's settings, and their file |
//! | `peer` | What nodes say to each other, and the connections that they say it on |
//! | `group` | One Raft group: its log, its state, and committing and reading through its leader |
//! | `cluster` | This node among the others: formation, membership, the clock, disks, upgrades and telemetry |
//! | `observe` | Status, the doctor, trends and metrics |
//! | `api` | The gRPC services |
//! | `web` | The console and the other HTTP paths |

#![warn(missing_docs)]

#[allow(missing_docs, reason = "`internals` shows parts of it")]
mod api;
mod cluster;
mod config;
mod error;
#[allow(missing_docs, reason = "`internals` shows parts of it")]
mod group;
mod net;
mod node;
mod observe;
mod peer;
mod runtime;
mod text_file;
mod web;
#[doc(hidden)]
pub mod wording;

pub use config::{Config, ConfigFile, LogFormat, Peers};
pub use error::{Error, ErrorKind};
pub use latchq_store::{restore_backup, restore_survivor, unpack as check_backup};
pub use net::credentials;
pub use node::Node;
pub use text_file::read_text;

/// The parts that do no I/O, for latchq's own simulation. They may change in any release.
#[doc(hidden)]
pub mod internals {
    pub use crate::api::parse::{attach, parts, report, settlements};
    pub use crate::api::sender::SenderState;
    pub use crate::group::LeaseWatch;
}
