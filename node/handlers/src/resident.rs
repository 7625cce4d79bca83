use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use async_trait::async_trait;
use command_fds::{CommandFdExt, FdMapping};
use latchq_client::{Delivery, Handler, Instance, Outcome};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio::time::timeout;

use crate::ProcessGroup;
use crate::json_lines::{parse_reply, write_request};
use crate::program::Program;
use crate::stderr::Stderr;

const REPLY_DESCRIPTOR: i32 = 3;
const UNASKED: &str = "it answered when it had no message";
/// How long a trial process is watched, to see that it stays up.
const TRIAL: Duration = Duration::from_millis(250);
/// How long a process has to exit once its stdin is closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a process that has closed its pipes has to exit by itself, so that its own exit status is reported.
const CRASH_TIMEOUT: Duration = Duration::from_millis(100);

/// Keeps a process alive for each instance. It reads a JSON object per line on stdin, and answers a line on
/// descriptor 3, so that a stray print does no harm. `docs/pools.md` has the protocol.
pub struct Resident(Program);

impl Resident {
    /// Fails if the first word is not a program that can be run.
    pub fn new(words: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Resident, String> {
        Program::find(words).map(Resident)
    }

    fn spawn(&self) -> Result<Process, String> {
        Process::spawn(&self.0).map_err(|error| format!("cannot run {:?}: {error}", self.0.name))
    }
}

#[async_trait]
impl Handler for Resident {
    async fn check(&self) -> Result<(), String> {
        let mut trial = Box::new(self.spawn()?);
        if let Ok(cause) = timeout(TRIAL, trial.broken()).await {
            return Err(format!(
                "{:?} must stay up and read its stdin, but {}",
                self.0.name,
                cause.replace('\n', ": ")
            ));
        }
        trial.stop().await;
        Ok(())
    }

    async fn start(&self) -> Result<Box<dyn Instance>, String> {
        Ok(Box::new(self.spawn()?))
    }
}

struct Process {
    group: ProcessGroup,
    child: Child,
    /// The process's stdin. `None` once that is closed.
    requests: Option<pipe::Sender>,
    /// The reading end of `requests`, kept to see whether a process that died had taken its message.
    unread: OwnedFd,
    replies: BufReader<pipe::Receiver>,
    stderr: Stderr,
    /// Why the process can take no more messages.
    fault: Option<String>,
}

/// What came of sending one message to a process.
enum Exchange {
    /// With this line.
    Answered(Vec<u8>),
    /// `written` bytes of the request had gone into the pipe.
    Unanswered { written: usize },
}

impl Process {
    fn spawn(program: &Program) -> io::Result<Process> {
        let (stdin, requests) = io::pipe()?;
        let (replies, reply_end) = io::pipe()?;
        let group = ProcessGroup::new()?;
        let unread = stdin.as_fd().try_clone_to_owned()?;
        let mut command = program.command();
        command
            .stdin(stdin)
            .fd_mappings(vec![FdMapping {
                parent_fd: reply_end.into(),
                child_fd: REPLY_DESCRIPTOR,
            }])
            .map_err(io::Error::other)?;
        let mut child = group.spawn(&mut command)?;
        let requests = pipe::Sender::from_owned_fd(requests.into())?;
        let replies = pipe::Receiver::from_owned_fd(replies.into())?;
        let stderr = Stderr::of(&mut child);
        Ok(Process {
            group,
            child,
            requests: Some(requests),
            unread,
            replies: BufReader::new(replies),
            stderr,
            fault: None,
        })
    }

    /// Kills the process and its descendants, and says how it ended.
    async fn end(&mut self) -> String {
        self.group.kill();
        let _ = self.child.start_kill();
        let status = match self.child.wait().await {
            Ok(status) => status.to_string(),
            Err(error) => error.to_string(),
        };
        self.stderr.finish().await;
        self.stderr.error(format_args!("the process ended with {status}"))
    }

    /// Whether the pipe still holds all of the `written` bytes. The process has ended.
    async fn left_unread(&mut self, written: usize) -> bool {
        self.requests = None;
        let count = async {
            let mut unread = pipe::Receiver::from_owned_fd(self.unread.try_clone()?)?;
            tokio::io::copy(&mut unread, &mut tokio::io::sink()).await
        };
        matches!(timeout(EXIT_TIMEOUT, count).await, Ok(Ok(unread)) if unread >= written as u64)
    }

    /// Whether it has written something since its last answer. That must not be taken for the next answer.
    fn has_stray_output(&self) -> bool {
        !self.replies.buffer().is_empty() || matches!(self.replies.get_ref().try_read(&mut [0]), Ok(1..))
    }

    /// Sends a message, and waits until the process answers or dies, or the handler is told to stop.
    async fn exchange(&mut self, delivery: &Delivery) -> Exchange {
        let mut request = Vec::with_capacity(delivery.body.len() + 128);
        write_request(delivery, &mut request);
        self.stderr.forget();

        let mut unsent = &request[..];
        let mut reply = Vec::new();
        let send_and_read = async {
            let requests = self.requests.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
            requests.write_all_buf(&mut unsent).await?;
            let mut replies = (&mut self.replies).take(latchq_limits::MAX_REPLY_BYTES);
            replies.read_until(b'\n', &mut reply).await
        };
        let answered = tokio::select! {
            biased;
            read = send_and_read => matches!(read, Ok(1..)),
            _ = self.child.wait() => false,
            () = self.stderr.pump() => false,
            () = delivery.stopping() => false,
        };
        if answered {
            Exchange::Answered(reply)
        } else {
            Exchange::Unanswered {
                written: request.len() - unsent.len(),
            }
        }
    }

    /// The outcome that a reply names, or what is wrong with the reply.
    fn read_outcome(&self, reply: &[u8], message: u64) -> Result<Outcome, String> {
        match parse_reply(reply, message) {
            Ok(outcome) if self.replies.buffer().is_empty() => Ok(outcome),
            Ok(_) => Err("the handler answered one message with more than one line".to_owned()),
            Err(error) => {
                let start = String::from_utf8_lossy(&reply[..reply.len().min(100)]);
                Err(format!(
                    "the handler's reply {:?} is not valid: {error}",
                    start.trim_end()
                ))
            }
        }
    }

    /// Ends a process that gave no answer after `written` bytes of the request went into its pipe.
    async fn end_unanswered(&mut self, delivery: &Delivery, written: usize) -> Outcome {
        if !delivery.should_stop() {
            let _ = timeout(CRASH_TIMEOUT, self.child.wait()).await;
        }
        let ending = self.end().await;
        self.fault = Some(ending.clone());
        // A message that the process never read cannot be what ended it.
        if self.left_unread(written).await {
            Outcome::give_back()
        } else {
            Outcome::retry(ending)
        }
    }
}

#[async_trait]
impl Instance for Process {
    async fn handle(&mut self, delivery: Delivery) -> Outcome {
        if self.has_stray_output() {
            self.fault = Some(UNASKED.to_owned());
        }
        if self.fault.is_some() {
            return Outcome::give_back();
        }
        let reply = match self.exchange(&delivery).await {
            Exchange::Answered(reply) => reply,
            Exchange::Unanswered { written } => return self.end_unanswered(&delivery, written).await,
        };
        let cause = match self.read_outcome(&reply, delivery.id) {
            Ok(outcome) => return outcome,
            Err(cause) => cause,
        };
        // Its replies can no longer be matched to messages.
        self.end().await;
        self.fault = Some(cause.clone());
        Outcome::retry(cause)
    }

    fn fault(&mut self) -> Option<String> {
        self.fault.clone()
    }

    async fn broken(&mut self) -> String {
        let spoke = tokio::select! {
            _ = self.child.wait() => false,
            Ok([_, ..]) = self.replies.fill_buf() => true,
            () = self.stderr.pump() => false,
        };
        // Set first, because a message may arrive and drop this future.
        let fault = if spoke { UNASKED } else { "the process ended" };
        self.fault = Some(fault.to_owned());
        let ending = self.end().await;
        if spoke { UNASKED.to_owned() } else { ending }
    }

    async fn stop(mut self: Box<Self>) {
        self.requests = None;
        tokio::select! {
            _ = timeout(EXIT_TIMEOUT, self.child.wait()) => {}
            () = self.stderr.pump() => {}
        }
        self.end().await;
    }
}
