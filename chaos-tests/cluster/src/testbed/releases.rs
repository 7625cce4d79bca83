//! Running two releases side by side: nodes go forward and back between them, and in the end all go forward.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use latchq_machine::Rules;

use super::{PATIENCE, Testbed};

pub struct Releases {
    pub previous: PathBuf,
    /// The `latchq` beside this program.
    pub current: PathBuf,
    /// Until then one node always stays on the previous release, so any other may go back to it.
    pub is_time_to_finish: bool,
    /// Whether every member may have had the current release at once. Only then may the previous one be refused.
    pub may_have_upgraded: bool,
}

impl Releases {
    pub fn new(previous: Option<&Path>) -> Result<Releases> {
        let current = std::env::current_exe()?.with_file_name("latchq");
        Ok(Releases {
            previous: previous.map_or(Ok(current.clone()), Path::canonicalize)?,
            current,
            is_time_to_finish: false,
            may_have_upgraded: false,
        })
    }
}

impl Testbed {
    fn on_previous_release(&self) -> Vec<usize> {
        let nodes = 0..self.cluster.nodes.len();
        nodes
            .filter(|index| self.cluster.nodes[*index].program == self.releases.previous)
            .collect()
    }

    /// Swaps the binary of this node, or of another if this one must keep its own. Returns whether any was swapped.
    pub async fn swap_binary(&mut self, mut index: usize, gracefully: bool) -> Result<bool> {
        let behind = self.on_previous_release();
        if self.releases.is_time_to_finish {
            let Some(next) = behind.first() else { return Ok(false) };
            index = *next;
            self.releases.may_have_upgraded |= behind.len() == 1;
        } else if behind == [index] {
            index = (index + 1) % self.cluster.nodes.len();
        }
        let program = if behind.contains(&index) {
            self.releases.current.clone()
        } else {
            self.releases.previous.clone()
        };
        self.note(format!("n{} restarts as {}", index + 1, program.display()));

        if gracefully && self.cluster.nodes[index].process_id().is_some() {
            self.stop(index).await?;
        } else {
            self.kill(&[index]).await?;
        }
        self.cluster.nodes[index].program = program;
        self.start_node(index).await?;
        Ok(true)
    }

    /// Upgrades the nodes that are left, and waits until the newest rules are in force.
    pub async fn finish_upgrade(&mut self) -> Result<()> {
        self.releases.is_time_to_finish = true;
        while self.swap_binary(0, true).await? {
            self.heal().await?;
        }
        let began = Instant::now();
        while self.cluster.client().status().await?.rules < Rules::NEWEST.0 {
            ensure!(
                began.elapsed() < PATIENCE,
                "every node is upgraded, and the rules are not"
            );
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        println!("the cluster was upgraded to rules {}", Rules::NEWEST);
        Ok(())
    }
}
