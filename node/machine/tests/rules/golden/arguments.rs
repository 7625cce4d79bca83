//! A script command's words and `key=value` pairs, as the machine's types.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::str::FromStr;
use std::time::Duration;

use latchq_machine::*;

pub struct Arguments {
    pub words: Vec<String>,
    keys: BTreeMap<String, String>,
}

impl Arguments {
    pub fn of(command: &goldenscript::Command) -> Arguments {
        let mut positional = command.consume_args();
        let mut keyed = command.consume_args();
        let words = std::iter::from_fn(|| positional.next_pos().map(str::to_owned)).collect();
        let keys = std::iter::from_fn(|| keyed.next_key().map(|(key, value)| (key.to_owned(), value.to_owned())));
        Arguments {
            words,
            keys: keys.collect(),
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.keys.contains_key(key)
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.keys.get(key).cloned()
    }

    pub fn list(&self, key: &str) -> Vec<String> {
        self.keys
            .get(key)
            .map(|list| list.split(',').map(str::to_owned).collect())
            .unwrap_or_default()
    }

    pub fn number<N: FromStr<Err: std::fmt::Debug>>(&self, key: &str) -> Option<N> {
        self.keys.get(key).map(|number| number.parse().unwrap())
    }

    pub fn duration(&self, key: &str) -> Option<Duration> {
        self.keys
            .get(key)
            .map(|duration| humantime::parse_duration(duration).unwrap())
    }

    fn rate(&self) -> Option<Rate> {
        self.number("rate").map(|count| Rate {
            count,
            per: Duration::from_secs(1),
        })
    }

    /// `orders`, `consumer/bill`, `worker/w1`, `latch/ready` or `cluster`.
    pub fn targets(&self) -> Vec<Target> {
        let target = |word: &String| match word.split_once('/') {
            Some(("consumer", name)) => Target::consumer(name),
            Some(("worker", name)) => Target::worker(name),
            Some((_, name)) => Target::named(name),
            None if word == "cluster" => Target::CLUSTER,
            None => Target::queue(word),
        };
        self.words.iter().map(target).collect()
    }

    pub fn part(&self, destination: &str, bodies: &[String]) -> Part {
        let ms = |key| self.duration(key).map_or(0, |duration| duration.as_millis() as u64);
        let options = Options {
            priority: self.number("priority").unwrap_or(Options::PLAIN.priority),
            key: Options::hash_key(&self.text("key").unwrap_or_default()),
            dedup: Options::hash_dedup_id(&self.text("dedup").unwrap_or_default()),
            delay_ms: ms("delay"),
            ttl_ms: ms("ttl"),
        };
        Part {
            destination: destination
                .strip_prefix("topic/")
                .map_or(Destination::Queue(destination.into()), |topic| {
                    Destination::Topic(topic.into())
                }),
            chunk: bodies.iter().collect(),
            options: if options == Options::PLAIN {
                Vec::new()
            } else {
                vec![options; bodies.len()]
            },
        }
    }

    pub fn filter(&self) -> DeadFilter {
        DeadFilter {
            id: self.number("id").map(MessageId),
            text: self.text("match"),
            within: self.duration("since"),
            limit: self.number("limit"),
            ..DeadFilter::default()
        }
    }

    /// `None` if the command is not an action.
    pub fn action(&self, name: &str) -> Option<Action> {
        let word = |index: usize| self.words[index].clone();
        let by = self.text("by").unwrap_or("ann".into());
        let job = |kind| Action::StartJob { queue: word(0), kind };
        Some(match name {
            "publish" => Action::Publish(self.part(&word(0), &self.words[1..])),
            "pause" | "renew" => Action::Pause(Pause {
                targets: self.targets(),
                hold: self.text("hold").unwrap_or(by.clone()),
                owner: by,
                reason: self.text("reason").unwrap_or_default(),
                lasts: self.duration("for"),
                renew: name == "renew",
            }),
            "resume" => Action::Resume {
                targets: self.targets(),
                holds: vec![self.text("hold").unwrap_or(by.clone())],
                by,
            },
            "create" => {
                let arming = Arming {
                    parties: self.list("parties").into_iter().collect(),
                    open_after: self.duration("open_after"),
                };
                Action::CreateLatch {
                    latch: word(0),
                    arming,
                    by,
                }
            }
            "open" => Action::OpenLatch {
                target: self.targets().remove(0),
                by,
            },
            "arrive" => Action::Arrive {
                latch: word(0),
                party: word(1),
                by,
            },
            "reset" => Action::ResetLatch { latch: word(0), by },
            "delete_latch" => Action::DeleteLatch { latch: word(0), by },
            "set" => {
                let changes = [
                    self.number("max_attempts").map(Setting::MaxAttempts),
                    self.duration("backoff").map(Setting::Backoff),
                    self.duration("max_backoff").map(Setting::MaxBackoff),
                    self.number("max_in_flight")
                        .map(NonZeroU32::new)
                        .map(Setting::MaxInFlight),
                    self.rate().map(Some).map(Setting::Rate),
                    self.number("max_messages")
                        .map(NonZeroU64::new)
                        .map(Setting::MaxMessages),
                    self.number("max_bytes").map(NonZeroU64::new).map(Setting::MaxBytes),
                    self.duration("ttl").map(Some).map(Setting::Ttl),
                    self.duration("dedup_window").map(Setting::DedupWindow),
                ];
                Action::SetQueue {
                    queue: word(0),
                    changes: changes.into_iter().flatten().collect(),
                }
            }
            "purge" => job(JobKind::Purge),
            "delete" => job(JobKind::Delete),
            "purge_dead" => job(JobKind::PurgeDead(self.filter())),
            "redrive" => job(JobKind::Redrive(self.filter(), self.rate())),
            "subscribe" => Action::Subscribe {
                topic: word(0),
                queue: word(1),
            },
            "unsubscribe" => Action::Unsubscribe {
                topic: word(0),
                queue: word(1),
            },
            "delete_topic" => Action::DeleteTopic { topic: word(0) },
            "set_pool" => {
                let change = PoolOverride {
                    min: self.number("min"),
                    max: self.number("max"),
                    idle_timeout: None,
                };
                Action::SetPool {
                    worker: word(0),
                    consumer: self.text("consumer"),
                    reset: self.has("reset"),
                    change,
                }
            }
            _ => return None,
        })
    }
}
