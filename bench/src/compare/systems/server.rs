//! A peer's process, which dies with this one.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use latchq_handlers::ProcessGroup;
use tokio::process::{Child, Command};

use super::Nodes;

const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Server {
    command: Command,
    log: PathBuf,
    child: Child,
    group: ProcessGroup,
}

impl Server {
    pub fn start(mut command: Command, log: PathBuf) -> Result<Server> {
        let group = ProcessGroup::new()?;
        let child = spawn(&group, &mut command, File::create(&log)?)?;
        Ok(Server {
            command,
            log,
            child,
            group,
        })
    }

    pub fn output(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn check_running(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else {
            return Ok(());
        };
        let output = self.output();
        let last_line = output.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
        bail!("a server ended with {status}. {last_line}")
    }
}

#[async_trait]
impl Nodes for Vec<Server> {
    fn process_ids(&self) -> Vec<u32> {
        self.iter().filter_map(|server| server.child.id()).collect()
    }

    /// Its log starts empty again.
    async fn restart(&mut self, node: usize) -> Result<()> {
        let server = &mut self[node];
        server.group.kill();
        server.child.wait().await?;
        server.child = spawn(&server.group, &mut server.command, File::create(&server.log)?)?;
        Ok(())
    }
}

fn spawn(group: &ProcessGroup, command: &mut Command, log: File) -> Result<Child> {
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    group
        .spawn(command)
        .with_context(|| format!("cannot run {}", command.as_std().get_program().display()))
}

/// The pauses between looks at something that should soon be so.
pub struct Waiting {
    awaited: &'static str,
    started: Instant,
}

impl Waiting {
    pub fn until(awaited: &'static str) -> Waiting {
        Waiting {
            awaited,
            started: Instant::now(),
        }
    }

    pub async fn pause(&self) -> Result<()> {
        ensure!(
            self.started.elapsed() < LONGEST_WAIT,
            "gave up waiting until {}",
            self.awaited
        );
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok(())
    }
}
