use std::error::Error;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use latchq_client::{Delivery, Handler, Instance, Outcome};
use latchq_limits as limits;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Response, StatusCode, redirect};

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
            .connect_timeout(CONNECT_TIMEOUT);
        let client = client
            .tls_built_in_root_certs(url.scheme() == "https")
            .build()
            .map_err(describe)?;
        Ok(Url { client, url })
    }

    async fn post(&self, delivery: Delivery) -> Result<Outcome, reqwest::Error> {
        let value = |text: &str| utf8_percent_encode(text, ESCAPED_IN_VALUES).to_string();
        let content_type = delivery
            .headers
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        let content_type = content_type.and_then(|(_, value)| HeaderValue::from_str(value).ok());
        let mut request = (self.client.post(self.url.clone()))
            .header(
                CONTENT_TYPE,
                content_type.unwrap_or(HeaderValue::from_static("application/octet-stream")),
            )
            .header("latchq-queue", &*delivery.queue)
            .header("latchq-message-id", delivery.id)
            .header("latchq-attempt", delivery.attempt)
            .header("latchq-fence", delivery.fence);
        if !delivery.key.is_empty() {
            request = request.header("latchq-key", value(&delivery.key));
        }
        for (name, text) in &delivery.headers {
            request = request.header(
                format!("latchq-header-{}", utf8_percent_encode(name, ESCAPED_IN_NAMES)),
                value(text),
            );
        }

        let response = request.body(delivery.body).send().await?;
        let (status, delay) = (response.status(), retry_after(&response));
        let error = |text: Vec<u8>| {
            format!("HTTP {status}\n{}", String::from_utf8_lossy(&text))
                .trim_end()
                .to_owned()
        };
        let text = read_start(response).await;
        Ok(match status {
            status if status.is_success() => Outcome::DONE,
            StatusCode::UNPROCESSABLE_ENTITY => Outcome::reject(error(text)),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                delay.into_iter().fold(Outcome::snooze(), Outcome::after)
            }
            _ => Outcome::retry(error(text)),
        })
    }
}

/// Reads the response, so that its connection can be used again, and keeps the start.
async fn read_start(mut response: Response) -> Vec<u8> {
    let (mut start, mut read) = (Vec::new(), 0);
    while read < RESPONSE_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        read += chunk.len();
        start.extend(chunk.iter().take(limits::MAX_ERROR_BYTES / 2 - start.len()));
    }
    start
}

/// `Retry-After` is a number of seconds or a date (RFC 9110, 10.2.3).
fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        httpdate::parse_http_date(text)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    })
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
