//! A client's worker, as a process that can be killed and frozen.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Result, bail};
use latchq::Signal;
use latchq_handlers::ProcessGroup;
use tokio::process::{Child, Command};

use super::network::Host;
use super::shim::Shim;

pub struct WorkerProcess {
    pub name: String,
    pub host: Host,
    pub(super) dir: PathBuf,
    pub(super) servers: String,
    pub(super) shim: Shim,
    pub(super) running: Option<(Child, ProcessGroup)>,
    pub(super) told_to_end: bool,
}

impl WorkerProcess {
    pub fn signal(&mut self, signal: Signal) {
        self.told_to_end |= matches!(signal, Signal::SIGKILL | Signal::SIGTERM);
        if let Some((_, group)) = &self.running {
            group.signal(signal);
        }
    }

    /// Starts it unless it is running. It must never have ended by itself.
    pub async fn ensure_running(&mut self) -> Result<()> {
        if let Some((child, _)) = &mut self.running {
            match child.try_wait()? {
                _ if self.told_to_end => drop(child.kill().await),
                Some(status) => bail!("worker {} ended by itself, with {status}", self.name),
                None => return Ok(()),
            }
        }
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.dir.join(format!("{}.log", self.name)))?;
        let mut command = Command::new(std::env::current_exe()?);
        let group = ProcessGroup::new()?;
        command
            .arg("worker")
            .arg(&self.dir)
            .args([&self.name, &self.servers])
            .envs(self.shim.environment.clone());
        command.stdout(log.try_clone()?).stderr(log);
        let child = group.spawn(&mut command)?;
        self.running = Some((child, group));
        self.told_to_end = false;
        Ok(())
    }
}
