//! The result of a whole run, and the exit code that it earns.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{CaseResult, Status};

/// A run folder's `report.json`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunReport {
    pub schema: u32,
    /// The version of warmcheck that wrote it.
    pub warmcheck: String,
    /// Shared by all folders of one run, such as those of nextest's processes. Format 1 has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The ids of the runs whose red cases this one repeats with `--rerun-failed`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rerun_of: Vec<String>,
    /// The value of `--engine`, masked, if the cases did not run on their own engines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
    pub started: Timestamp,
    pub seconds: f64,
    pub runner: Runner,
    /// K and N of `--shard K/N`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<(usize, usize)>,
    pub fail_on: FailOn,
    pub interrupted: bool,
    /// Faults of the machine that belong to no one case, such as a missing GPU.
    pub problems: Vec<String>,
    /// The GPU models that each case of the suite names, whether or not the case was selected.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub named_gpus: BTreeMap<String, Vec<String>>,
    pub cases: Vec<CaseResult>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Runner {
    pub host: String,
    /// The name of each GPU.
    pub gpus: Vec<String>,
    pub driver: Option<String>,
}

/// The mildest status that makes a run red.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum FailOn {
    /// A failure, a snapshot that moved, or a known failure that went away
    #[default]
    Changed,
    /// A failure only
    #[value(alias = "regressed")]
    Failed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Green = 0,
    Red = 1,
    Usage = 2,
    MachineFault = 3,
    NothingRan = 4,
    Interrupted = 130,
}

/// A fault of the machine, such as a failed download or a full disk. It says nothing about the build.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct MachineFault(pub String);

impl MachineFault {
    pub fn of(error: anyhow::Error) -> Self {
        Self(format!("{error:#}"))
    }
}

impl From<Exit> for std::process::ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl FailOn {
    pub fn is_red(self, status: Status) -> bool {
        match status {
            Status::Failed => true,
            Status::Changed | Status::Fixed => self == Self::Changed,
            _ => false,
        }
    }
}

impl RunReport {
    pub fn exit(&self) -> Exit {
        let statuses = || self.cases.iter().map(|case| case.status);
        if self.interrupted {
            Exit::Interrupted
        } else if statuses().any(|status| self.fail_on.is_red(status)) {
            Exit::Red
        } else if !self.problems.is_empty() || statuses().any(|status| status == Status::Error) {
            Exit::MachineFault
        } else if statuses().all(|status| status == Status::Skipped) {
            Exit::NothingRan
        } else {
            Exit::Green
        }
    }
}

#[cfg(test)]
mod tests {
    use Status::*;

    use super::*;

    #[test]
    fn exit_code_follows_the_worst_status() {
        let table: [(&[Status], FailOn, Exit); 9] = [
            (&[Passed, KnownFailure, Skipped], FailOn::Changed, Exit::Green),
            (&[Passed, Failed, Error], FailOn::Changed, Exit::Red),
            (&[Changed], FailOn::Changed, Exit::Red),
            (&[Fixed], FailOn::Changed, Exit::Red),
            (&[Changed, Fixed], FailOn::Failed, Exit::Green),
            (&[Changed, Error], FailOn::Failed, Exit::MachineFault),
            (&[Passed, Error], FailOn::Changed, Exit::MachineFault),
            (&[Skipped], FailOn::Changed, Exit::NothingRan),
            (&[], FailOn::Changed, Exit::NothingRan),
        ];
        for (statuses, fail_on, expected) in table {
            let cases = statuses.iter().map(|&status| CaseResult { status, ..Default::default() });
            let report = RunReport { cases: cases.collect(), fail_on, ..Default::default() };
            assert_eq!(report.exit(), expected, "{statuses:?}");
        }
    }
}
