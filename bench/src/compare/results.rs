//! What the runs measured.

use std::collections::HashMap;

use clap::ValueEnum;

use super::rows::Row;
use super::systems::Contender;
use super::usage::Usage;
use crate::rig::percentile;

#[derive(Clone, Copy)]
pub struct Sample {
    /// Messages a second, or seconds.
    pub value: f64,
    pub usage: Option<Usage>,
}

/// One system's runs of one row.
#[derive(Default)]
pub struct Cell {
    pub samples: Vec<Sample>,
    pub failures: Vec<String>,
    /// Whether it used the system's batch publishing.
    pub batched: bool,
}

#[derive(Default)]
pub struct Results {
    cells: HashMap<(&'static str, Contender), Cell>,
    /// Messages a second in the paced row.
    pub pace: f64,
}

/// A peer's result in one row.
pub struct PeerResult {
    pub contender: Contender,
    pub median: f64,
}

impl Cell {
    pub fn median_of(&self, figure: impl Fn(&Sample) -> Option<f64>) -> Option<f64> {
        let figures: Vec<f64> = self.samples.iter().filter_map(figure).collect();
        (!figures.is_empty()).then(|| percentile(figures, 50))
    }
}

impl Results {
    pub fn cell_mut(&mut self, row: &'static str, contender: Contender) -> &mut Cell {
        self.cells.entry((row, contender)).or_default()
    }

    pub fn cell(&self, row: &Row, contender: Contender) -> Option<&Cell> {
        self.cells.get(&(row.name, contender))
    }

    pub fn median(&self, row: &Row, contender: Contender) -> Option<f64> {
        self.cell(row, contender)?.median_of(|sample| Some(sample.value))
    }

    /// The systems that were run on any row.
    pub fn contenders(&self) -> Vec<Contender> {
        let was_run = |contender: &Contender| self.cells.keys().any(|(_, other)| other == contender);
        Contender::value_variants().iter().copied().filter(was_run).collect()
    }

    /// The peer that the row's target names, with its median.
    pub fn best_peer(&self, row: &Row) -> Option<PeerResult> {
        let rivals = self
            .contenders()
            .into_iter()
            .filter(|&contender| row.is_rival(contender));
        rivals
            .filter_map(|contender| {
                let median = self.median(row, contender)?;
                Some(PeerResult { contender, median })
            })
            .reduce(|best, next| {
                if row.is_better(next.median, best.median) {
                    next
                } else {
                    best
                }
            })
    }
}
