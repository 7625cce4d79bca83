//! Publishes, consumes behind a start latch, pauses and resumes, against the cluster at `LATCHQ_SERVER`.

use std::sync::mpsc;
use std::time::Duration;

use latchq_client::{Client, Delivery, Error, Subscription, Target};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::new(&std::env::var("LATCHQ_SERVER")?)?;
    publish(&client, 0..100).await?;

    let (record, handled) = mpsc::channel();
    let bill = move |order: Delivery| std::future::ready(record.send(order.body.clone()));
    let worker = client.worker().max(4).handle(Subscription::new("orders").latch("app-ready"), bill).start().await?;
    assert_eq!(counts(&client).await?, (100, 0, 0));

    client.open_latch(Target::latch("app-ready")).await?;
    wait_until_done(&client, 100).await?;

    let held = client.pause([Target::queue("orders")]).reason("schema change").await?;
    publish(&client, 100..200).await?;
    assert_eq!(counts(&client).await?, (100, 0, 100));

    held.release().await?;
    wait_until_done(&client, 200).await?;
    worker.stop().await?;

    let mut numbers: Vec<u32> = Vec::new();
    for body in handled.try_iter() {
        numbers.push(std::str::from_utf8(&body)?.parse()?);
    }
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..200));
    Ok(())
}

async fn publish(client: &Client, numbers: std::ops::Range<u32>) -> Result<(), Error> {
    for number in numbers {
        client.publish("orders", number.to_string()).await?;
    }
    Ok(())
}

/// Ready, in flight and done.
async fn counts(client: &Client) -> Result<(u64, u64, u64), Error> {
    let orders = client.queue("orders").await?;
    Ok((orders.ready, orders.in_flight, orders.done))
}

async fn wait_until_done(client: &Client, count: u64) -> Result<(), Error> {
    while client.queue("orders").await?.done < count {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}
