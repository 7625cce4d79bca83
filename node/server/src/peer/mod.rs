//! What nodes say to each other, and the connections that they say it on.
//!
//! Every call names its caller's release. Every call but `Probe` and `Accept` also names the cluster, the Raft id of
//! the node that it is for, and the group. Nodes one release apart talk, so the messages change only as
//! [`latchq_machine::encoding`] allows.

mod codec;
mod error;
mod gathering;
mod link;
mod links;
mod messages;
mod pipeline;
mod raft_messages;
pub(crate) mod release;
mod replication;
pub(crate) mod snapshot;

use codec::Cbor;
pub(crate) use error::PeerError;
use latchq_store::{GroupId, NodeId};
pub(crate) use link::GroupLinks;
pub(crate) use links::{Links, LinksSetup};
pub(crate) use messages::*;
pub(crate) use raft_messages::*;

include!(concat!(env!("OUT_DIR"), "/latchq.peer.v2.Peer.rs"));

/// The header that says who a call is for.
pub(crate) const ADDRESSEE: &str = "latchq-to";
/// Well above an entry of two largest commands.
pub(crate) const MESSAGE_BYTES: usize = 64 << 20;

pub(crate) fn addressee(cluster: u64, node: NodeId, group: GroupId) -> String {
    format!("{cluster:x}/{node:x}/{}", group.0)
}
