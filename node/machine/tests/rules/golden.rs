//! Runs `scripts/*`. After every command the machine is checkpointed and restored, and its new grants are printed.
//! Set `UPDATE_GOLDENFILES=1` to write the results into the scripts.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write;
use std::num::{NonZeroU32, NonZeroU64};
use std::str::FromStr;
use std::time::Duration;

use latchq_machine::*;

use crate::replica::{EPOCH, Replica};

#[test]
fn scripts() {
    for script in std::fs::read_dir("tests/rules/scripts").unwrap() {
        goldenscript::run(&mut Runner::default(), script.unwrap().path()).unwrap();
    }
}

#[derive(Default)]
struct Runner {
    replica: Replica,
    elapsed: Duration,
    requests: u64,
    workers: BTreeMap<String, ScriptWorker>,
    last_pause: Option<(Vec<Target>, String, u64)>,
    out: String,
}

#[derive(Default)]
struct ScriptWorker {
    id: WorkerId,
    subscription: Option<Subscribe>,
    attachment: u64,
    sequence: u64,
    epoch: u64,
    /// The last token that it got for each body.
    tokens: BTreeMap<String, u64>,
    received: u64,
}

struct Arguments {
    words: Vec<String>,
    keys: BTreeMap<String, String>,
}

impl Arguments {
    fn text(&self, key: &str) -> Option<String> {
        self.keys.get(key).cloned()
    }

    fn list(&self, key: &str) -> Vec<String> {
        self.keys.get(key).map(|list| list.split(',').map(str::to_owned).collect()).unwrap_or_default()
    }

    fn number<N: FromStr<Err: std::fmt::Debug>>(&self, key: &str) -> Option<N> {
        self.keys.get(key).map(|number| number.parse().unwrap())
    }

    fn duration(&self, key: &str) -> Option<Duration> {
        self.keys.get(key).map(|duration| humantime::parse_duration(duration).unwrap())
    }

    fn rate(&self) -> Option<Rate> {
        self.number("rate").map(|count| Rate { count, per: Duration::from_secs(1) })
    }

    /// `orders`, `consumer/bill`, `worker/w1`, `latch/ready` or `cluster`.
    fn targets(&self) -> Vec<Target> {
        let target = |word: &String| match word.split_once('/') {
            Some(("consumer", name)) => Target::consumer(name),
            Some(("worker", name)) => Target::worker(name),
            Some((_, name)) => Target::named(name),
            None if word == "cluster" => Target::CLUSTER,
            None => Target::queue(word),
        };
        self.words.iter().map(target).collect()
    }

    fn part(&self, destination: &str, bodies: &[String]) -> Part {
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
                .map_or(Destination::Queue(destination.into()), |topic| Destination::Topic(topic.into())),
            chunk: bodies.iter().collect(),
            options: if options == Options::PLAIN { Vec::new() } else { vec![options; bodies.len()] },
        }
    }

    fn filter(&self) -> DeadFilter {
        DeadFilter {
            id: self.number("id"),
            text: self.text("match"),
            within: self.duration("since"),
            limit: self.number("limit"),
        }
    }

    fn action(&self, name: &str) -> Option<Action> {
        let (word, by) = (|index: usize| self.words[index].clone(), self.text("by").unwrap_or("ann".into()));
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
            "resume" => {
                Action::Resume { targets: self.targets(), holds: vec![self.text("hold").unwrap_or(by.clone())], by }
            }
            "create" => {
                let arming = Arming {
                    parties: self.list("parties").into_iter().collect(),
                    open_after: self.duration("open_after"),
                };
                Action::CreateLatch { latch: word(0), arming, by }
            }
            "open" => Action::OpenLatch { target: self.targets().remove(0), by },
            "arrive" => Action::Arrive { latch: word(0), party: word(1), by },
            "reset" => Action::ResetLatch { latch: word(0), by },
            "delete_latch" => Action::DeleteLatch { latch: word(0), by },
            "set" => {
                let change = SettingsChange {
                    max_attempts: self.number("max_attempts"),
                    backoff: self.duration("backoff"),
                    max_backoff: self.duration("max_backoff"),
                    max_in_flight: self.number("max_in_flight").map(NonZeroU32::new),
                    rate: self.rate().map(Some),
                    max_messages: self.number("max_messages").map(NonZeroU64::new),
                    max_bytes: self.number("max_bytes").map(NonZeroU64::new),
                    ttl: self.duration("ttl").map(Some),
                    dedup_window: self.duration("dedup_window"),
                };
                Action::SetQueue { queue: word(0), change }
            }
            "purge" => job(JobKind::Purge),
            "delete" => job(JobKind::Delete),
            "purge_dead" => job(JobKind::PurgeDead(self.filter())),
            "redrive" => job(JobKind::Redrive(self.filter(), self.rate())),
            "subscribe" => Action::Subscribe { topic: word(0), queue: word(1) },
            "unsubscribe" => Action::Unsubscribe { topic: word(0), queue: word(1) },
            "delete_topic" => Action::DeleteTopic { topic: word(0) },
            "set_pool" => {
                let change = PoolOverride { min: self.number("min"), max: self.number("max"), idle_timeout: None };
                Action::SetPool {
                    worker: word(0),
                    consumer: self.text("consumer"),
                    reset: self.keys.contains_key("reset"),
                    change,
                }
            }
            _ => return None,
        })
    }
}

macro_rules! print_to {
    ($runner:expr, $($text:tt)*) => { writeln!($runner.out, $($text)*).unwrap() };
}

impl goldenscript::Runner for Runner {
    type Command = goldenscript::Command;

    fn run(&mut self, command: &goldenscript::Command, _: &goldenscript::Context) -> Result<String, Box<dyn Error>> {
        let (mut positional, mut keyed) = (command.consume_args(), command.consume_args());
        let arguments = Arguments {
            words: std::iter::from_fn(|| positional.next_pos().map(str::to_owned)).collect(),
            keys: std::iter::from_fn(|| keyed.next_key().map(|(key, value)| (key.to_owned(), value.to_owned())))
                .collect(),
        };
        match arguments.action(&command.name) {
            Some(action) => self.act(action, &arguments),
            None => self.other(&command.name, &arguments),
        }
        Ok(std::mem::take(&mut self.out))
    }
}

impl Runner {
    fn now(&self) -> Time {
        EPOCH + self.elapsed
    }

    fn commit(&mut self, commands: &[Command]) -> Option<Reply> {
        let answer = self.replica.apply(self.now(), commands).answers.pop();
        self.replica.restart();
        match &answer {
            Some(Err(refusal)) => print_to!(self, "refused: {refusal}"),
            Some(Ok(Reply::Published(replies))) => replies.iter().for_each(|reply| self.print_published(reply)),
            _ => {}
        }
        self.print_grants();
        answer?.ok()
    }

    /// Says nothing of a plain success.
    fn print_published(&mut self, reply: &PartReply) {
        for placement in &reply.placements {
            placement.duplicates.iter().for_each(|(_, id)| print_to!(self, "duplicate of {} #{id}", placement.queue));
        }
        reply
            .refusal
            .iter()
            .for_each(|refusal| print_to!(self, "accepted {}, then refused: {refusal}", reply.accepted));
    }

    fn print_grants(&mut self) {
        let mut grants = Vec::new();
        for (name, worker) in &mut self.workers {
            for delivered in self.replica.deliveries(worker.id, worker.attachment, worker.received) {
                worker.received = delivered.token;
                worker.tokens.insert(delivered.body.clone(), delivered.token);
                grants.push((delivered.token, format!("{name} <- {} attempt={}", delivered.body, delivered.attempt)));
            }
        }
        grants.sort();
        grants.iter().for_each(|(_, grant)| print_to!(self, "{grant}"));
    }

    fn act(&mut self, action: Action, arguments: &Arguments) {
        self.requests += 1;
        let id =
            RequestId { made: EPOCH, nonce: arguments.number::<u64>("request").map_or(self.requests, |own| own << 32) };
        match (self.commit(&[Command::Request { id, action: action.clone() }]), action) {
            (Some(Reply::LatchesChanged { revision, .. }), Action::Pause(pause)) => {
                self.last_pause = Some((pause.targets, pause.hold, revision))
            }
            (Some(Reply::Job(job)), _) => {
                let JobProgress { messages, finished } = self.replica.machine.job(job).unwrap();
                print_to!(self, "{messages} messages{}", if finished { "" } else { " so far" });
            }
            _ => {}
        }
    }

    fn report(&mut self, name: &str, report: Report) {
        let worker = self.workers.get_mut(name).unwrap();
        worker.sequence += 1;
        let report = Report { worker: worker.id, attachment: worker.attachment, sequence: worker.sequence, ..report };
        self.commit(&[Command::Report(report)]);
    }

    fn credit(&mut self, name: &str, arguments: &Arguments) {
        let slots = arguments.number("slots").unwrap_or(1);
        let credit = Credit { subscription: 0, slots, window: arguments.number("window").unwrap_or(slots) };
        self.report(name, Report { credits: vec![credit], ..Report::default() });
    }

    /// With a queue it registers afresh, and without one it opens another stream.
    fn attach(&mut self, name: &str, arguments: &Arguments) {
        self.requests += 1;
        let queue = arguments.words.get(1).cloned();
        if let Some(queue) = queue.clone() {
            let consumer = arguments.text("consumer").unwrap_or(queue.clone());
            let subscription =
                Some(Subscribe { queue, consumer, latches: arguments.list("latch").into_iter().collect() });
            self.workers.insert(
                name.into(),
                ScriptWorker { id: WorkerId(self.requests), subscription, ..ScriptWorker::default() },
            );
        }
        let worker = self.workers.get_mut(name).unwrap();
        (worker.attachment, worker.sequence) = (worker.attachment + 1, 0);
        let (subscriptions, lease) = (worker.subscription.iter().cloned().collect(), Duration::from_secs(10));
        let attach = Attach {
            worker: worker.id,
            attachment: worker.attachment,
            register: queue.is_some(),
            name: name.into(),
            lease,
            subscriptions,
        };
        if self.commit(&[Command::Attach(attach)]).is_some() {
            self.credit(name, arguments);
        }
    }

    fn wait(&mut self, duration: Duration) {
        let end = self.now() + duration;
        while let Some(due) = self.replica.machine.next_due().filter(|due| *due <= end) {
            self.elapsed = due.max(self.now()).since(EPOCH);
            let before = self.out.len();
            self.commit(&[]);
            if self.out.len() > before {
                self.out.insert_str(before, &format!("at {:?}: ", self.elapsed));
            }
        }
        self.elapsed = end.since(EPOCH);
    }

    fn other(&mut self, command: &str, arguments: &Arguments) {
        let first = arguments.words.first().cloned().unwrap_or_default();
        let (after, error) = (arguments.duration("after"), arguments.text("error").unwrap_or_default());
        let outcome = match command {
            "done" => match arguments.text("then") {
                Some(to) => {
                    Outcome::DoneThen(to.split(',').map(|to| arguments.part(to, &arguments.list("body"))).collect())
                }
                None => Outcome::Done,
            },
            "retry" => Outcome::Retry { after, error },
            "snooze" => Outcome::Snooze { after },
            "reject" => Outcome::Reject { error },
            "give_back" => Outcome::GiveBack,
            _ => return self.control(command, &first, arguments),
        };
        let token = |body: &String| arguments.number("token").unwrap_or_else(|| self.workers[&first].tokens[body]);
        let settlements = arguments.words[1..].iter().map(|body| Settlement {
            first_token: token(body),
            count: 1,
            outcome: outcome.clone(),
            abandoned: arguments.keys.contains_key("abandoned"),
        });
        self.report(&first, Report { settlements: settlements.collect(), ..Report::default() });
    }

    fn control(&mut self, command: &str, first: &str, arguments: &Arguments) {
        let (worker, attachment) =
            self.workers.get(first).map(|worker| (worker.id, worker.attachment)).unwrap_or_default();
        let command = match command {
            "attach" => return self.attach(first, arguments),
            "credit" => return self.credit(first, arguments),
            "wait" => return self.wait(humantime::parse_duration(first).unwrap()),
            "recall" => {
                let worker = self.workers.get_mut(first).unwrap();
                worker.epoch += 1;
                let recall = Recall {
                    subscription: 0,
                    from_token: worker.tokens[&arguments.words[1]],
                    epoch: arguments.number("epoch").unwrap_or(worker.epoch),
                };
                return self.report(first, Report { recalls: vec![recall], ..Report::default() });
            }
            "clock_back" => return self.elapsed -= humantime::parse_duration(first).unwrap(),
            "found" => Command::Found { start_paused: first == "paused" },
            "detach" => Command::Detach { worker, attachment: arguments.number("attachment").unwrap_or(attachment) },
            "leave" => Command::Leave { worker, settlements: Vec::new() },
            "expire" => {
                let (_, renewal, _) = self.replica.machine.leases().find(|(id, ..)| *id == worker).unwrap();
                Command::Expire { worker, renewal: renewal - arguments.number("renewals_ago").unwrap_or(0) }
            }
            "open_producer" => Command::OpenProducer { producer: 1 },
            "disk_low" => Command::DiskLow { node: arguments.words.first().cloned() },
            "restore" => {
                self.replica.machine.begin_anew(self.now());
                return self.replica.restart();
            }
            "produce" => {
                let parts = vec![arguments.part(first, &arguments.words[1..])];
                Command::Produce { producer: 1, sequence: arguments.number("sequence").unwrap(), confirmed: 0, parts }
            }
            view => return self.view(view, first, arguments),
        };
        if let Some(Reply::Published(replies)) = self.commit(&[command]) {
            replies
                .iter()
                .flat_map(|reply| &reply.placements)
                .for_each(|placement| print_to!(self, "first id {}", placement.first_id));
        }
    }

    fn view(&mut self, view: &str, name: &str, arguments: &Arguments) {
        let (machine, now) = (&self.replica.machine, self.now());
        let messages = |views: Vec<MessagesView>| -> Vec<String> {
            let line = |view: &MessagesView, id| {
                let state =
                    view.reason.map_or(format!("{:?}", view.line).to_lowercase(), |reason| reason.word().into());
                format!(
                    "#{id} {} {state} attempts={} {}",
                    self.replica.bodies[&(view.queue, id)],
                    view.attempts,
                    view.error
                )
            };
            views.iter().flat_map(|view| view.ids.clone().map(|id| line(view, id)).collect::<Vec<_>>()).collect()
        };
        let lines = match view {
            "show" => machine.queue(name).map(|queue| vec![describe_queue(&queue, now)]),
            "peek" => machine.peek(name, 100).map(messages),
            "dead" => machine.scan_dead(name, &arguments.filter(), 0, now).map(|scan| messages(scan.found)),
            "latch" => arguments.targets().iter().map(|target| machine.latch(target).map(describe_latch)).collect(),
            "history" => Ok(Vec::from_iter(machine.events_after(0).unwrap().map(|(_, event)| {
                let Event { at, target, kind, hold, by, reason, open } = event;
                format!("{:?} {target} {kind:?} {hold} by {by} open={open} {reason}", at.since(EPOCH))
            }))),
            "drain" => {
                let (targets, hold, revision) = self.last_pause.as_ref().unwrap();
                Ok(vec![match machine.drain(targets, hold, *revision) {
                    Drain::Waiting(count) => format!("waiting for {count}"),
                    Drain::Ended(losses) if losses.is_empty() => "drained".into(),
                    Drain::Ended(losses) => format!(
                        "drained, but lost {}",
                        Vec::from_iter(losses.into_iter().map(|loss| loss.worker)).join(", ")
                    ),
                    Drain::HoldLost(target) => format!("lost the hold on {target}"),
                }])
            }
            "bodies" => {
                Ok(vec![format!("kept: [{}]", Vec::from_iter(self.replica.bodies.values().cloned()).join(" "))])
            }
            "records" => Ok(vec![format!("{} records", machine.records())]),
            "pools" => Ok(Vec::from_iter(machine.workers().map(|worker| {
                let overrides = worker.overrides.iter().map(|(consumer, set)| {
                    format!(" {}: min={:?} max={:?}", consumer.as_deref().unwrap_or("pool"), set.min, set.max)
                });
                worker.name + &overrides.collect::<String>()
            }))),
            other => panic!("unknown command {other}"),
        };
        for line in lines.unwrap_or_else(|refusal| vec![format!("refused: {refusal}")]) {
            print_to!(self, "{}", line.trim_end());
        }
    }
}

fn describe_latch(latch: LatchView) -> String {
    match Vec::from_iter(latch.holds.into_iter().map(|(name, _)| name)).join(", ") {
        holds if holds.is_empty() => format!("{} open", latch.target),
        holds => format!("{} closed by {holds}", latch.target),
    }
}

fn describe_queue(queue: &QueueView, now: Time) -> String {
    let counts = [
        ("ready", queue.ready),
        ("in_flight", queue.in_flight),
        ("delayed", queue.delayed),
        ("behind_key", queue.behind_key),
        ("dead", queue.dead),
        ("done", queue.done),
    ];
    let counts = counts.iter().filter(|(_, count)| *count > 0).map(|(name, count)| format!(" {name}={count}"));
    let oldest =
        queue.oldest.map(|since| now.since(since)).filter(|age| !age.is_zero()).map(|age| format!(" oldest={age:?}"));
    let blockers = queue.blocked_by.iter().map(|blocker| match blocker {
        Blocker::Hold { target, name, .. } => format!(" [{name} on {target}]"),
        other => format!(" [{other:?}]"),
    });
    format!("{}:{}", queue.name, counts.chain(oldest).chain(blockers).collect::<String>())
}
