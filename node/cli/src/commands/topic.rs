use anyhow::Result;
use serde_json::json;

use crate::Global;
use crate::output::{Consent, say, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the topics and their queues
    List,
    /// Send a topic's later messages to a queue too; makes either if need be
    Subscribe { topic: String, queue: String },
    /// Stop sending a topic's messages to a queue
    Unsubscribe { topic: String, queue: String },
    /// End all of a topic's subscriptions; its queues stay
    Delete {
        topic: String,
        #[command(flatten)]
        consent: Consent,
    },
}

pub async fn run(global: &Global, command: Command) -> Result<()> {
    let client = global.client()?;
    match command {
        Command::List => {
            let topics = client.topics().await?;
            let rows = topics.iter().map(|topic| [topic.name.clone(), topic.queues.join(", ")]);
            global.print(&topics, || {
                table(
                    ["TOPIC", "QUEUES"],
                    rows,
                    "No topics yet. `latchq topic subscribe TOPIC QUEUE` makes one.",
                )
            })
        }
        Command::Subscribe { topic, queue } => {
            client.subscribe(&topic, &queue).await?;
            global.print(&json!({ "topic": topic, "subscribed": queue }), || {
                say!("{queue} is subscribed to {topic}")
            })
        }
        Command::Unsubscribe { topic, queue } => {
            client.unsubscribe(&topic, &queue).await?;
            global.print(&json!({ "topic": topic, "unsubscribed": queue }), || {
                say!("{queue} is unsubscribed from {topic}")
            })
        }
        Command::Delete { topic, consent } => {
            consent.ask(format_args!("Delete topic {topic}, so that publishing to it fails?"))?;
            client.delete_topic(&topic).await?;
            global.print(&json!({ "deleted": topic }), || say!("deleted topic {topic}"))
        }
    }
}
