use std::error::Error;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use latchq_client::{Delivery, Handler, Instance, Outcome};
use latchq_limits as limits;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response, StatusCode, redirect};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A longer response is cut off, which costs its connection.
const RESPONSE_BYTES: usize = 1 << 20;
const ESCAPED_IN_VALUES: &AsciiSet = &CONTROLS.add(b'%');
const ESCAPED_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'+');

/// POSTs each body to a URL, on kept-alive connections. 2xx is done, 422 rejects, 429 and 503 snooze, and anything
/// else retries.
#[derive(Clone)]
pub struct Url {
    client: Client,
    url: reqwest::Url,
}

impl Url {
    /// Fails unless `url` is an http or https URL.
    pub fn new(url: &str) -> Result<Url, String> {
        let url = reqwest::Url::parse(url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("the url is not valid; write http://HOST:PORT/PATH")?;
        // A redirect would turn the POST into a GET, and a proxy would see every body.
        let client = Client::builder()
            .redirect(redirect::Policy::none())
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .tls_built_in_root_certs(url.scheme() == "https")
            .build()
            .map_err(describe)?;
        Ok(Url { client, url })
    }

    async fn post(&self, delivery: Delivery) -> Result<Outcome, reqwest::Error> {
        let request = self.request_without_body(&delivery);
        let response = request.body(delivery.body).send().await?;
        let status = response.status();
        let delay = retry_after(&response);
        let text = read_start(response).await;
        Ok(match status {
            status if status.is_success() => Outcome::DONE,
            StatusCode::UNPROCESSABLE_ENTITY => Outcome::reject(describe_response(status, &text)),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => match delay {
                Some(delay) => Outcome::snooze().after(delay),
                None => Outcome::snooze(),
            },
            _ => Outcome::retry(describe_response(status, &text)),
        })
    }

    fn request_without_body(&self, delivery: &Delivery) -> RequestBuilder {
        let escape = |text: &str| utf8_percent_encode(text, ESCAPED_IN_VALUES).to_string();
        let mut request = self
            .client
            .post(self.url.clone())
            .header(CONTENT_TYPE, content_type(delivery))
            .header("latchq-queue", &*delivery.queue)
            .header("latchq-message-id", delivery.id)
            .header("latchq-attempt", delivery.attempt)
            .header("latchq-fence", delivery.fence);
        if !delivery.key.is_empty() {
            request = request.header("latchq-key", escape(&delivery.key));
        }
        for (name, value) in &delivery.headers {
            let name = format!("latchq-header-{}", utf8_percent_encode(name, ESCAPED_IN_NAMES));
            request = request.header(name, escape(value));
        }
        request
    }
}

/// The message's own `content-type` header, if it has one that HTTP allows.
fn content_type(delivery: &Delivery) -> HeaderValue {
    let header = delivery
        .headers
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
    header
        .and_then(|(_, value)| HeaderValue::from_str(value).ok())
        .unwrap_or(HeaderValue::from_static("application/octet-stream"))
}

fn describe_response(status: StatusCode, text: &[u8]) -> String {
    let description = format!("HTTP {status}\n{}", String::from_utf8_lossy(text));
    description.trim_end().to_owned()
}

/// Reads the response, so that its connection can be used again, and keeps the start.
async fn read_start(mut response: Response) -> Vec<u8> {
    let mut start = Vec::new();
    let mut read = 0;
    while read < RESPONSE_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        read += chunk.len();
        let room = limits::MAX_ERROR_BYTES / 2 - start.len();
        start.extend(chunk.iter().take(room));
    }
    start
}

/// `Retry-After` is a number of seconds or a date (RFC 9110, 10.2.3).
fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    if let Ok(seconds) = text.parse::<u64>() {
        return Some(Duration::from_secs(seconds));
    }
    let date = httpdate::parse_http_date(text).ok()?;
    date.duration_since(SystemTime::now()).ok()
}

/// Leaves out the URL, which may hold a secret, and errors are stored where any client can read them.
fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |cause| (*cause).source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[async_trait]
impl Handler for Url {
    async fn start(&self) -> Result<Box<dyn Instance>, String> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Instance for Url {
    async fn handle(&mut self, delivery: Delivery) -> Outcome {
        let stopping = delivery.stopping();
        tokio::select! {
            biased;
            outcome = self.post(delivery) => outcome.map_err(describe).into(),
            // The server may go on with the request.
            () = stopping => Outcome::give_back().abandoned(),
        }
    }
}
