use std::collections::VecDeque;

use bytes::Bytes;
use latchq_client::{Client, Confirmation, Destination, Error, Message};

const NOISE_BYTES: usize = 1 << 20;

/// Bodies of one size that nothing can compress.
pub struct Noise {
    bytes: Bytes,
    size: usize,
}

impl Noise {
    pub fn new(size: usize) -> Noise {
        Noise {
            bytes: rand::random_iter::<u8>().take(NOISE_BYTES + size).collect(),
            size,
        }
    }

    pub fn message(&self, nth: u64) -> Message {
        let start = nth as usize * self.size % NOISE_BYTES;
        Message::new(self.bytes.slice(start..start + self.size))
    }
}

/// Publishes with one call and one confirmation for each message, and at most `window` unconfirmed.
pub async fn publish_windowed<'a>(
    client: &Client,
    window: usize,
    messages: impl Iterator<Item = (Destination<'a>, Message)>,
) -> Result<(), Error> {
    let mut unconfirmed: VecDeque<Confirmation> = VecDeque::new();
    for (to, message) in messages {
        if unconfirmed.len() >= window
            && let Some(oldest) = unconfirmed.pop_front()
        {
            oldest.await?;
        }
        unconfirmed.push_back(client.send(to, message).await?);
    }
    for confirmation in unconfirmed {
        confirmation.await?;
    }
    Ok(())
}
