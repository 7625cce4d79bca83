//! The lines that a resident process reads and writes. `docs/pools.md` describes them.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use latchq_client::{Delivery, Destination, Message, Outcome};
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
struct Request<'a> {
    id: u64,
    queue: &'a str,
    attempt: u32,
    fence: u64,
    key: Option<&'a str>,
    headers: &'a BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

#[derive(Deserialize)]
struct Reply {
    /// The request's, if the handler echoes it.
    id: Option<u64>,
    outcome: Verdict,
    delay: Option<Delay>,
    error: Option<String>,
    #[serde(default)]
    publish: Vec<FollowUp>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FollowUp {
    queue: Option<String>,
    topic: Option<String>,
    body: Option<String>,
    body_base64: Option<String>,
    key: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Done,
    Retry,
    Snooze,
    Reject,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Delay {
    Seconds(f64),
    Text(String),
}

pub(crate) fn write_request(delivery: &Delivery, line: &mut Vec<u8>) {
    let body = str::from_utf8(&delivery.body).ok();
    let request = Request {
        id: delivery.id,
        queue: &delivery.queue,
        attempt: delivery.attempt,
        fence: delivery.fence,
        key: (!delivery.key.is_empty()).then_some(delivery.key.as_str()),
        headers: &delivery.headers,
        body,
        body_base64: body.is_none().then(|| BASE64_STANDARD.encode(&delivery.body)),
    };
    serde_json::to_writer(&mut *line, &request).expect("it is plain data");
    line.push(b'\n');
}

/// Reads the answer to the message whose id is `message`. It is public only for the fuzz tests.
pub fn parse_reply(line: &[u8], message: u64) -> Result<Outcome, Box<dyn Error>> {
    let reply: Reply = serde_json::from_slice(line)?;
    if reply.id.is_some_and(|id| id != message) {
        return Err("it is for another message".into());
    }
    let error = reply.error.as_deref();
    let outcome = match reply.outcome {
        Verdict::Done => {
            let mut outcome = Outcome::DONE;
            for follow_up in reply.publish {
                outcome = follow_up.add_to(outcome)?;
            }
            outcome
        }
        Verdict::Retry => Outcome::retry(error.unwrap_or("the handler asked for a retry")),
        Verdict::Snooze => Outcome::snooze(),
        Verdict::Reject => Outcome::reject(error.unwrap_or("the handler rejected it")),
    };
    Ok(match reply.delay {
        None => outcome,
        Some(Delay::Seconds(seconds)) => outcome.after(Duration::try_from_secs_f64(seconds)?),
        Some(Delay::Text(text)) => outcome.after(humantime::parse_duration(&text)?),
    })
}

impl FollowUp {
    fn add_to(self, outcome: Outcome) -> Result<Outcome, Box<dyn Error>> {
        let to = match (&self.queue, &self.topic) {
            (Some(queue), None) => Destination::Queue(queue),
            (None, Some(topic)) => Destination::Topic(topic),
            _ => return Err("a follow-up needs either a queue or a topic".into()),
        };
        let mut message = match (self.body, self.body_base64) {
            (Some(text), None) => Message::new(text),
            (None, Some(encoded)) => Message::new(BASE64_STANDARD.decode(encoded)?),
            _ => return Err("a follow-up needs either a body or a body_base64".into()),
        };
        for (name, value) in self.headers {
            message = message.header(name, value);
        }
        Ok(outcome.publish(to, message.key(self.key.unwrap_or_default())))
    }
}
