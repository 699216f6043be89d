//! What a fleet is judged on, and what comes of it.

use jiff::Timestamp;
use model::{Build, Comparison, Exit, Merged, Runner};

use super::nights::FleetRun;

/// Everything that `report` was given.
pub struct Fleet<'a> {
    pub runs: Vec<FleetRun<'a>>,
    pub comparisons: Vec<&'a Comparison>,
    /// Says why each damaged folder cannot be read.
    pub damaged: Vec<String>,
    /// Has a line for each folder that was named and holds no results.
    pub empty: Vec<String>,
    /// The GPUs of `--require`.
    pub required: &'a [String],
    pub now: Timestamp,
    /// Returns a build's name for the history of a case.
    pub describe_build: fn(&Build) -> String,
}

pub enum FleetVerdict {
    /// The merged runs, and the index of the run that each case came from.
    Nightly(Merged, Vec<usize>),
    /// The merged comparisons, and the index of the one that each case came from, if any has it.
    SignOff(Comparison, Vec<Option<usize>>),
}

impl FleetVerdict {
    pub fn exit(&self) -> Exit {
        match self {
            Self::Nightly(merged, _) => merged.exit(),
            Self::SignOff(merged, _) => merged.exit(),
        }
    }
}

pub fn distinct_runners<'a>(all: impl Iterator<Item = &'a Runner>) -> Vec<Runner> {
    let mut runners = Vec::new();
    for runner in all {
        if *runner != Runner::default() && !runners.contains(runner) {
            runners.push(runner.clone());
        }
    }
    runners
}
