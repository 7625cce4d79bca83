//! Runs `scripts/*`. After every command the machine is checkpointed and restored, and its new grants are printed.
//! Set `UPDATE_GOLDENFILES=1` to write the results into the scripts.

mod arguments;
mod views;

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write;
use std::time::Duration;

use latchq_machine::*;

use self::arguments::Arguments;
use crate::recordings::Recorded;
use crate::replica::{EPOCH, Replica};

#[test]
fn scripts() {
    for script in std::fs::read_dir("tests/rules/scripts").unwrap() {
        goldenscript::run(&mut Runner::default(), script.unwrap().path()).unwrap();
    }
}

/// A restore changes the machine outside its log, so that script is left out.
pub fn recordings() -> Vec<Vec<Recorded>> {
    let mut scripts: Vec<_> = std::fs::read_dir("tests/rules/scripts")
        .unwrap()
        .map(|it| it.unwrap().path())
        .collect();
    scripts.retain(|script| !script.ends_with("restore"));
    scripts.sort();
    let record = |script| {
        let mut runner = Runner::default();
        goldenscript::run(&mut runner, script).unwrap();
        runner.replica.recording
    };
    scripts.into_iter().map(record).collect()
}

#[derive(Default)]
struct Runner {
    replica: Replica,
    elapsed: Duration,
    requests: u64,
    workers: BTreeMap<String, ScriptWorker>,
    last_pause: Option<(Vec<Target>, String, Revision)>,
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
    tokens: BTreeMap<String, Token>,
    received: Token,
}

macro_rules! print_to {
    ($runner:expr, $($text:tt)*) => { writeln!($runner.out, $($text)*).unwrap() };
}

impl goldenscript::Runner for Runner {
    type Command = goldenscript::Command;

    fn run(&mut self, command: &goldenscript::Command, _: &goldenscript::Context) -> Result<String, Box<dyn Error>> {
        let arguments = Arguments::of(command);
        match arguments.action(&command.name) {
            Some(action) => self.act(action, &arguments),
            None => self.settle_or_control(&command.name, &arguments),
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
            placement
                .duplicates
                .iter()
                .for_each(|(_, id)| print_to!(self, "duplicate of {} #{id}", placement.queue));
        }
        if let Some(refusal) = &reply.refusal {
            print_to!(self, "accepted {}, then refused: {refusal}", reply.accepted);
        }
    }

    fn print_view(&mut self, view: &str, name: &str, arguments: &Arguments) {
        for line in self
            .view(view, name, arguments)
            .unwrap_or_else(|refusal| vec![format!("refused: {refusal}")])
        {
            print_to!(self, "{}", line.trim_end());
        }
    }

    fn print_grants(&mut self) {
        let mut grants = Vec::new();
        for (name, worker) in &mut self.workers {
            for delivered in self.replica.deliveries(worker.id, worker.attachment, worker.received) {
                worker.received = delivered.token;
                worker.tokens.insert(delivered.body.clone(), delivered.token);
                grants.push((
                    delivered.token,
                    format!("{name} <- {} attempt={}", delivered.body, delivered.attempt),
                ));
            }
        }
        grants.sort();
        grants.iter().for_each(|(_, grant)| print_to!(self, "{grant}"));
    }

    fn act(&mut self, action: Action, arguments: &Arguments) {
        self.requests += 1;
        let id = RequestId {
            made: EPOCH,
            nonce: arguments
                .number::<u64>("request")
                .map_or(self.requests, |own| own << 32),
        };
        match (
            self.commit(&[Command::Request {
                id,
                action: action.clone(),
            }]),
            action,
        ) {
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
        let report = Report {
            worker: worker.id,
            attachment: worker.attachment,
            sequence: worker.sequence,
            ..report
        };
        self.commit(&[Command::Report(report)]);
    }

    fn credit(&mut self, name: &str, arguments: &Arguments) {
        let slots = arguments.number("slots").unwrap_or(1);
        let credit = Credit {
            subscription: 0,
            slots,
            window: arguments.number("window").unwrap_or(slots),
        };
        self.report(
            name,
            Report {
                credits: vec![credit],
                ..Report::default()
            },
        );
    }

    /// With a queue it registers afresh, and without one it opens another stream.
    fn attach(&mut self, name: &str, arguments: &Arguments) {
        self.requests += 1;
        let queue = arguments.words.get(1).cloned();
        if let Some(queue) = queue.clone() {
            let consumer = arguments.text("consumer").unwrap_or(queue.clone());
            let subscription = Some(Subscribe {
                queue,
                consumer,
                latches: arguments.list("latch").into_iter().collect(),
            });
            self.workers.insert(
                name.into(),
                ScriptWorker {
                    id: WorkerId(self.requests),
                    subscription,
                    ..ScriptWorker::default()
                },
            );
        }
        let worker = self.workers.get_mut(name).unwrap();
        worker.attachment += 1;
        worker.sequence = 0;
        let subscriptions = worker.subscription.iter().cloned().collect();
        let lease = Duration::from_secs(10);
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

    fn settle_or_control(&mut self, command: &str, arguments: &Arguments) {
        let first = arguments.words.first().cloned().unwrap_or_default();
        let after = arguments.duration("after");
        let error = arguments.text("error").unwrap_or_default();
        let outcome = match command {
            "done" => match arguments.text("then") {
                Some(to) => Outcome::DoneThen(
                    to.split(',')
                        .map(|to| arguments.part(to, &arguments.list("body")))
                        .collect(),
                ),
                None => Outcome::Done,
            },
            "retry" => Outcome::Retry { after, error },
            "snooze" => Outcome::Snooze { after },
            "reject" => Outcome::Reject { error },
            "give_back" => Outcome::GiveBack,
            _ => return self.control(command, &first, arguments),
        };
        let token = |body: &String| {
            arguments
                .number("token")
                .map(Token)
                .unwrap_or_else(|| self.workers[&first].tokens[body])
        };
        let settlements = arguments.words[1..].iter().map(|body| Settlement {
            first_token: token(body),
            count: 1,
            outcome: outcome.clone(),
            abandoned: arguments.has("abandoned"),
        });
        self.report(
            &first,
            Report {
                settlements: settlements.collect(),
                ..Report::default()
            },
        );
    }

    fn control(&mut self, command: &str, first: &str, arguments: &Arguments) {
        let (worker, attachment) = self
            .workers
            .get(first)
            .map(|worker| (worker.id, worker.attachment))
            .unwrap_or_default();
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
                    epoch: Epoch(arguments.number("epoch").unwrap_or(worker.epoch)),
                };
                return self.report(
                    first,
                    Report {
                        recalls: vec![recall],
                        ..Report::default()
                    },
                );
            }
            "clock_back" => return self.elapsed -= humantime::parse_duration(first).unwrap(),
            "found" => Command::Found {
                start_paused: first == "paused",
            },
            "detach" => Command::Detach {
                worker,
                attachment: arguments.number("attachment").unwrap_or(attachment),
            },
            "leave" => Command::Leave {
                worker,
                settlements: Vec::new(),
            },
            "expire" => {
                let renewal = self.replica.lease(worker).unwrap().renewal;
                Command::Expire {
                    worker,
                    renewal: renewal - arguments.number("renewals_ago").unwrap_or(0),
                }
            }
            "open_producer" => Command::OpenProducer {
                producer: ProducerId(1),
            },
            "disk_low" => Command::DiskLow {
                node: arguments.words.first().cloned(),
            },
            "restore" => {
                self.replica.machine.begin_anew(self.now());
                return self.replica.restart();
            }
            "produce" => {
                let parts = vec![arguments.part(first, &arguments.words[1..])];
                Command::Produce {
                    producer: ProducerId(1),
                    sequence: arguments.number("sequence").unwrap(),
                    confirmed: 0,
                    parts,
                }
            }
            view => return self.print_view(view, first, arguments),
        };
        if let Some(Reply::Published(replies)) = self.commit(&[command]) {
            replies
                .iter()
                .flat_map(|reply| &reply.placements)
                .for_each(|placement| print_to!(self, "first id {}", placement.first_id));
        }
    }
}
