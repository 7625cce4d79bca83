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
const FAREWELL: Duration = Duration::from_secs(1);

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
    requests: Option<pipe::Sender>,
    /// The reading end of `requests`, kept to see whether a process that died had taken its message.
    unread: OwnedFd,
    replies: BufReader<pipe::Receiver>,
    stderr: Stderr,
    fault: Option<String>,
}

impl Process {
    fn spawn(program: &Program) -> io::Result<Process> {
        let ((stdin, requests), (replies, reply_end)) = (io::pipe()?, io::pipe()?);
        let (group, unread) = (ProcessGroup::new()?, stdin.as_fd().try_clone_to_owned()?);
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
        let status = self
            .child
            .wait()
            .await
            .map_or_else(|error| error.to_string(), |status| status.to_string());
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
        matches!(timeout(FAREWELL, count).await, Ok(Ok(unread)) if unread >= written as u64)
    }
}

#[async_trait]
impl Instance for Process {
    async fn handle(&mut self, delivery: Delivery) -> Outcome {
        // A stray line must not be taken for this message's answer.
        if !self.replies.buffer().is_empty() || matches!(self.replies.get_ref().try_read(&mut [0]), Ok(1..)) {
            self.fault = Some(UNASKED.to_owned());
        }
        if self.fault.is_some() {
            return Outcome::give_back();
        }
        let (mut request, mut reply) = (Vec::with_capacity(delivery.body.len() + 128), Vec::new());
        write_request(&delivery, &mut request);
        self.stderr.forget();
        let mut unsent = &request[..];
        let exchange = async {
            self.requests
                .as_mut()
                .ok_or(io::ErrorKind::BrokenPipe)?
                .write_all_buf(&mut unsent)
                .await?;
            (&mut self.replies)
                .take(latchq_limits::MAX_REPLY_BYTES)
                .read_until(b'\n', &mut reply)
                .await
        };
        let answered = tokio::select! {
            biased;
            read = exchange => matches!(read, Ok(1..)),
            _ = self.child.wait() => false,
            () = self.stderr.pump() => false,
            () = delivery.stopping() => false,
        };
        let bad_reply = match parse_reply(&reply, delivery.id) {
            _ if !answered => None,
            Ok(outcome) if self.replies.buffer().is_empty() => return outcome,
            Ok(_) => Some("the handler answered one message with more than one line".to_owned()),
            Err(error) => {
                let start = String::from_utf8_lossy(&reply[..reply.len().min(100)]);
                Some(format!(
                    "the handler's reply {:?} is not valid: {error}",
                    start.trim_end()
                ))
            }
        };
        // Its replies can no longer be matched to messages, or it is dead already.
        if !answered && !delivery.should_stop() {
            let _ = timeout(FAREWELL / 10, self.child.wait()).await;
        }
        let ending = self.end().await;
        let cause = self.fault.insert(bad_reply.unwrap_or(ending)).clone();
        if !answered && self.left_unread(request.len() - unsent.len()).await {
            Outcome::give_back()
        } else {
            Outcome::retry(cause)
        }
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
        self.fault = Some(if spoke { UNASKED } else { "the process ended" }.to_owned());
        let ending = self.end().await;
        if spoke { UNASKED.to_owned() } else { ending }
    }

    async fn stop(mut self: Box<Self>) {
        self.requests = None;
        tokio::select! {
            _ = timeout(FAREWELL, self.child.wait()) => {}
            () = self.stderr.pump() => {}
        }
        self.end().await;
    }
}
