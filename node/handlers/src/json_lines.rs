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
        key: Some(delivery.key.as_str()).filter(|key| !key.is_empty()),
        headers: &delivery.headers,
        body,
        body_base64: body.is_none().then(|| BASE64_STANDARD.encode(&delivery.body)),
    };
    serde_json::to_writer(&mut *line, &request).expect("it is plain data");
    line.push(b'\n');
}

/// It is public only for the fuzz tests.
pub fn parse_reply(line: &[u8], message: u64) -> Result<Outcome, Box<dyn Error>> {
    let Reply {
        id,
        outcome,
        delay,
        error,
        publish,
    } = serde_json::from_slice(line)?;
    if id.is_some_and(|id| id != message) {
        return Err("it is for another message".into());
    }
    let outcome = match outcome {
        Verdict::Done => publish
            .into_iter()
            .try_fold(Outcome::DONE, |outcome, follow_up| follow_up.add_to(outcome))?,
        Verdict::Retry => Outcome::retry(error.as_deref().unwrap_or("the handler asked for a retry")),
        Verdict::Snooze => Outcome::snooze(),
        Verdict::Reject => Outcome::reject(error.as_deref().unwrap_or("the handler rejected it")),
    };
    Ok(match delay {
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
        let message = match (self.body, self.body_base64) {
            (Some(text), None) => Message::new(text),
            (None, Some(encoded)) => Message::new(BASE64_STANDARD.decode(encoded)?),
            _ => return Err("a follow-up needs either a body or a body_base64".into()),
        };
        let message = self
            .headers
            .into_iter()
            .fold(message, |message, (name, value)| message.header(name, value));
        Ok(outcome.publish(to, message.key(self.key.unwrap_or_default())))
    }
}
