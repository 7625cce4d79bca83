//! The config file: a node's settings, its pool and its handlers. What a node runs comes only from here.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use bytesize::ByteSize;
use humantime::Duration;
use latchq_client::{Subscription, WorkerBuilder};
use latchq_handlers::{Command, Resident, Url};
use latchq_limits as limits;
use serde::Deserialize;
use toml::Spanned;

use super::{Config, LogFormat, Peers};
use crate::{Error, read_text};

/// A config file that has been read and checked.
#[derive(Debug, Default)]
pub struct ConfigFile {
    path: PathBuf,
    text: String,
    keys: Keys,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    name: Option<Text<String>>,
    dir: Option<Text<PathBuf>>,
    listen: Option<Text<SocketAddr>>,
    peer_listen: Option<Text<SocketAddr>>,
    peers: Option<Text<Peers>>,
    join: Option<Text<String>>,
    advertise: Option<Text<String>>,
    credentials: Option<Text<PathBuf>>,
    plaintext_clients: Option<bool>,
    disk_reserve: Option<Text<ByteSize>>,
    log_format: Option<Text<LogFormat>>,
    start_paused: Option<bool>,
    election_timeout: Option<Text<Duration>>,
    log_keep: Option<Text<ByteSize>>,
    #[serde(default)]
    pool: PoolKeys,
    #[serde(default)]
    handler: Vec<Spanned<HandlerKeys>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct PoolKeys {
    min: Option<Spanned<u32>>,
    max: Option<Spanned<u32>>,
    idle_timeout: Option<Spanned<Text<Duration>>>,
    lease: Option<Spanned<Text<Duration>>>,
    grace: Option<Text<Duration>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct HandlerKeys {
    queue: Text<String>,
    consumer: Option<Text<String>>,
    command: Option<Vec<Text<String>>>,
    #[serde(default)]
    resident: bool,
    url: Option<Text<String>>,
    #[serde(default)]
    latches: Vec<Text<String>>,
    min: Option<Spanned<u32>>,
    max: Option<Spanned<u32>>,
    timeout: Option<Text<Duration>>,
}

/// A string that is parsed after its `${VARIABLES}` are expanded. A variable's value is never read as TOML.
#[derive(Debug)]
struct Text<T>(T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = expand(&String::deserialize(from)?).map_err(serde::de::Error::custom)?;
        text.parse()
            .map(Text)
            .map_err(|error| serde::de::Error::custom(format_args!("bad value {text:?}: {error}")))
    }
}

/// `$${` stands for a literal `${`. A lone `$` is left alone, for the sake of commands that run a shell.
fn expand(text: &str) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (name, after) = after.split_once('}').ok_or("`${` has no closing `}`")?;
        let value = std::env::var(name)
            .map_err(|_| format!("the variable {name:?} is not set; for a literal `${{`, write `$${{`"))?;
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}

impl ConfigFile {
    /// Reads a file. An error names its line.
    pub fn read(path: &Path) -> Result<ConfigFile, Error> {
        let mut file = ConfigFile {
            path: path.to_owned(),
            text: read_text(path)?,
            keys: Keys::default(),
        };
        file.keys = toml::from_str(&file.text)
            .map_err(|error| file.error_at(error.span().unwrap_or_default(), with_nearest_key(error.message())))?;

        let pool = &file.keys.pool;
        file.check_bounds("pool", &pool.min, &pool.max, WorkerBuilder::DEFAULT_MAX)?;
        if let Some(lease) = &pool.lease {
            limits::check_lease(*lease.get_ref().0).map_err(|cause| file.error_at(lease.span(), cause))?;
        }
        if let Some(idle) = &pool.idle_timeout {
            limits::check_duration("idle timeout", *idle.get_ref().0)
                .map_err(|cause| file.error_at(idle.span(), cause))?;
        }
        for handler in file.keys.handler.iter().map(Spanned::get_ref) {
            file.check_bounds("handler", &handler.min, &handler.max, limits::MAX_POOL_SIZE)?;
        }
        Ok(file)
    }

    fn check_bounds(
        &self,
        table: &str,
        min: &Option<Spanned<u32>>,
        max: &Option<Spanned<u32>>,
        default_max: u32,
    ) -> Result<(), Error> {
        let top = max.as_ref().map_or(default_max, |max| *max.get_ref());
        for (key, given, bottom) in [
            ("max", max, 0),
            ("min", min, min.as_ref().map_or(0, |min| *min.get_ref())),
        ] {
            if let Some(given) = given {
                limits::check_pool(bottom, top)
                    .map_err(|cause| self.error_at(given.span(), format_args!("{table}.{key}: {cause}")))?;
            }
        }
        Ok(())
    }

    fn error_at(&self, span: std::ops::Range<usize>, cause: impl Display) -> Error {
        let line = 1 + self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count();
        Error::config(format!("{}:{line}: {cause}", self.path.display()))
    }

    /// The node's settings. `name` and `dir` outrank the file's own.
    pub fn node(&self, name: Option<String>, dir: Option<PathBuf>) -> Result<Config, Error> {
        fn given<T: Clone>(key: &Option<Text<T>>) -> Option<T> {
            key.as_ref().map(|text| text.0.clone())
        }
        let keys = &self.keys;
        let name = name
            .or(given(&keys.name))
            .ok_or_else(|| Error::config("the node needs a name; give it --name"))?;
        let dir = dir
            .or(given(&keys.dir))
            .ok_or_else(|| Error::config("the node needs a data directory; give it --dir"))?;
        let defaults = Config::new(name, dir);
        Ok(Config {
            listen: given(&keys.listen).unwrap_or(defaults.listen),
            peer_listen: given(&keys.peer_listen).unwrap_or(defaults.peer_listen),
            peers: given(&keys.peers).unwrap_or_default(),
            join: given(&keys.join),
            advertise: given(&keys.advertise),
            credentials: given(&keys.credentials),
            plaintext_clients: keys.plaintext_clients.unwrap_or(defaults.plaintext_clients),
            disk_reserve: given(&keys.disk_reserve).map_or(defaults.disk_reserve, |size| size.0),
            start_paused: keys.start_paused.unwrap_or(defaults.start_paused),
            election_timeout: given(&keys.election_timeout).map_or(defaults.election_timeout, Into::into),
            log_keep: given(&keys.log_keep).map_or(defaults.log_keep, |size| size.0),
            ..defaults
        })
    }

    /// The file's `log_format`, for the program that sets up the logs.
    pub fn log_format(&self) -> Option<LogFormat> {
        self.keys.log_format.as_ref().map(|format| format.0)
    }

    /// Gives a worker the file's pool settings and handlers. `None` if the file has no handler.
    pub fn pool(&self, mut worker: WorkerBuilder) -> Result<Option<WorkerBuilder>, Error> {
        let pool = &self.keys.pool;
        worker = apply(worker, pool.min.as_ref().map(|min| *min.get_ref()), WorkerBuilder::min);
        worker = apply(worker, pool.max.as_ref().map(|max| *max.get_ref()), WorkerBuilder::max);
        worker = apply(
            worker,
            pool.idle_timeout.as_ref().map(|idle| *idle.get_ref().0),
            WorkerBuilder::idle_timeout,
        );
        worker = apply(
            worker,
            pool.lease.as_ref().map(|lease| *lease.get_ref().0),
            WorkerBuilder::lease,
        );
        worker = apply(worker, pool.grace.as_ref().map(|grace| *grace.0), WorkerBuilder::grace);
        for handler in &self.keys.handler {
            worker = handler
                .get_ref()
                .add_to(worker)
                .map_err(|cause| self.error_at(handler.span(), cause))?;
        }
        Ok((!self.keys.handler.is_empty()).then_some(worker))
    }
}

fn apply<B, T>(builder: B, value: Option<T>, set: impl FnOnce(B, T) -> B) -> B {
    match value {
        Some(value) => set(builder, value),
        None => builder,
    }
}

impl HandlerKeys {
    fn add_to(&self, worker: WorkerBuilder) -> Result<WorkerBuilder, String> {
        let mut subscription = self
            .latches
            .iter()
            .fold(Subscription::new(&self.queue.0), |subscription, latch| {
                subscription.latch(&latch.0)
            });
        subscription = apply(
            subscription,
            self.consumer.as_ref().map(|name| &name.0),
            Subscription::consumer,
        );
        subscription = apply(
            subscription,
            self.min.as_ref().map(|min| *min.get_ref()),
            Subscription::min,
        );
        subscription = apply(
            subscription,
            self.max.as_ref().map(|max| *max.get_ref()),
            Subscription::max,
        );
        subscription = apply(
            subscription,
            self.timeout.as_ref().map(|timeout| *timeout.0),
            Subscription::timeout,
        );
        subscription.check()?;
        let words = self.command.as_ref().map(|words| words.iter().map(|word| &word.0));
        match (words, &self.url, self.resident) {
            (Some(words), None, false) => Ok(worker.handle_with(subscription, Command::new(words)?)),
            (Some(words), None, true) => Ok(worker.handle_with(subscription, Resident::new(words)?)),
            (None, Some(url), false) => Ok(worker.handle_with(subscription, Url::new(&url.0)?)),
            (None, Some(_), true) => Err("`resident` goes with `command`, not with `url`".to_owned()),
            _ => Err("a handler needs either `command` or `url`".to_owned()),
        }
    }
}

/// serde words it as "unknown field `x`, expected one of `a`, `b`".
fn with_nearest_key(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let unknown = quoted.next().filter(|_| message.starts_with("unknown field"));
    match unknown.and_then(|key| Some((key, limits::nearest(key, quoted)?))) {
        Some((key, nearest)) => format!("unknown key `{key}`; did you mean `{nearest}`?"),
        None => message.replacen("unknown field", "unknown key", 1),
    }
}
