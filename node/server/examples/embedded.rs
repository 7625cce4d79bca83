//! A node inside your own program, with an async and a blocking Rust function as its handlers.
//! The same `worker()` calls work on a `Client` of a cluster that runs elsewhere.
//!
//!     cargo run -p latchq-node --example embedded

use latchq_client::{Delivery, Outcome, Subscription, Target};
use latchq_node::{Config, Node};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let dir = tempfile::tempdir()?;
    let mut config = Config::new("app", dir.path());
    (config.listen, config.peer_listen) = ("127.0.0.1:0".parse()?, "127.0.0.1:0".parse()?);
    let mut node = Node::start(config).await?;

    let (printed, mut invoices) = tokio::sync::mpsc::unbounded_channel();
    let bill = async |order: Delivery| Outcome::DONE.publish("invoices", format!("invoice for order {}", order.id));
    let print = move |invoice: Delivery| printed.send(invoice.body);
    let pool = node
        .worker()
        .max(8)
        .handle(Subscription::new("orders").latch("app-ready"), bill);
    node.host(pool.handle_blocking(Subscription::new("invoices").max(1), print))
        .await?;

    let client = node.client();
    let order = client.publish("orders", "2 lamps").await?;
    client.open_latch(Target::latch("app-ready")).await?;
    let invoice = invoices.recv().await.unwrap_or_default();
    anyhow::ensure!(invoice == format!("invoice for order {}", order.id));
    println!("{}", String::from_utf8_lossy(&invoice));

    let migrate = async {
        println!("no order is being billed, anywhere");
        anyhow::Ok(())
    };
    client
        .pause([Target::queue("orders")])
        .reason("schema change")
        .run(migrate)
        .await?;
    Ok(node.stop().await?)
}

#[test]
fn it_runs() {
    main().unwrap();
}
