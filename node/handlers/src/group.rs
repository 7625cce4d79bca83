//! Process groups that cannot outlive this process.

use std::io;
use std::process::Stdio;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, ChildStdin, Command};

/// A process group that is killed when this is dropped, or when this process dies, even by SIGKILL.
///
/// Two helpers make that so. The *anchor* exits at once and is left unreaped: it keeps the group's id reserved, and no
/// signal can remove it, so the group can be killed and used again. The *guard* is outside the group, and waits on a
/// pipe that only this process holds. The group exists before any command joins it, so there is no unguarded moment.
pub struct ProcessGroup {
    id: Pid,
    released: bool,
    /// Dropped, and so killed, before its pipe is closed.
    _guard: Child,
    _lifeline: Option<ChildStdin>,
    _anchor: Child,
}

impl ProcessGroup {
    /// Makes an empty group.
    pub fn new() -> io::Result<ProcessGroup> {
        let mut anchor = spawn_shell(":")?;
        anchor.stdin = None;
        let id = anchor.id().expect("it has not been waited for");
        // `read` returns when the pipe closes, which happens however this process ends.
        let mut guard = spawn_shell(&format!("trap '' HUP INT TERM; read _; kill -s KILL -- -{id}"))?;
        Ok(ProcessGroup {
            id: Pid::from_raw(id as i32),
            released: false,
            _lifeline: guard.stdin.take(),
            _guard: guard,
            _anchor: anchor,
        })
    }

    /// Starts a command in the group. Its descendants are in it too, unless they leave it on purpose.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.process_group(self.id.as_raw()).spawn()
    }

    /// Sends a signal to every process in the group.
    pub fn signal(&self, signal: Signal) {
        // It fails only if there is nothing to signal.
        let _ = killpg(self.id, signal);
    }

    /// Kills every process in the group.
    pub fn kill(&self) {
        self.signal(Signal::SIGKILL);
    }

    /// Lets whatever is still in the group live on.
    pub fn release(mut self) {
        self.released = true;
    }
}

/// Runs a script in a new process group, with a pipe as its stdin.
fn spawn_shell(script: &str) -> io::Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", script])
        .env_clear()
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    shell
        .spawn()
        .map_err(|error| io::Error::new(error.kind(), format!("cannot run /bin/sh: {error}")))
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if !self.released {
            self.kill();
        }
    }
}
