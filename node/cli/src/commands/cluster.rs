use anyhow::{Result, ensure};
use serde_json::json;

use crate::Global;
use crate::output::{Consent, say};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a node out of the cluster for good; it then exits
    Remove {
        node: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Hand the leadership to a node, or to the follower that is furthest along
    TransferLeader { node: Option<String> },
    /// Exit with 0 only if a majority would be up and caught up without this node
    CanStop { node: String },
    /// Exit with 0 only if the node at --server is a caught-up voter that knows a leader; it needs no token
    Ready,
}

pub async fn run(global: &Global, command: Command) -> Result<()> {
    let client = global.client()?;
    match command {
        Command::Remove { node, consent } => {
            consent.ask(format_args!("Remove {node} from the cluster for good?"))?;
            client.remove_node(&node).await?;
            global.print(&json!({ "removed": node }), || say!("removed {node}"))
        }
        Command::TransferLeader { node } => {
            let leader = client.transfer_leader(node.as_deref()).await?;
            global.print(&json!({ "leader": leader }), || say!("{leader} leads"))
        }
        Command::CanStop { node } => {
            client.can_stop(&node).await?;
            global.print(&json!({ "can_stop": node }), || {
                say!("{node} can stop; the rest keep a quorum")
            })
        }
        Command::Ready => {
            ensure!(
                client.is_ready().await?,
                "the node is not ready: it has no leader, is catching up, or is not a voter yet"
            );
            global.print(&json!({ "ready": true }), || say!("ready"))
        }
    }
}
