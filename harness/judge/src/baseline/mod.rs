//! Compares a run with what its suite has stored, and makes the candidates that `accept` may take.

pub mod answers;
mod probes;
pub mod snapshot;

use std::path::PathBuf;

use log::snapshot::Snapshot;
use model::{CaseAnswers, Tolerances};

#[derive(Debug, Clone, Default)]
pub struct Baseline {
    /// The snapshot's path in the suite.
    pub path: PathBuf,
    pub stored: Option<Snapshot>,
    /// True if a missing snapshot is a change.
    pub locked: bool,
    /// The path of the answers' baseline in the suite.
    pub answers_path: PathBuf,
    /// This is empty if there is no such baseline yet.
    pub answers: CaseAnswers,
    pub tolerances: Tolerances,
    /// True if there is no suite, so that nothing is stored and nothing can be accepted.
    pub is_transient: bool,
    /// True if a time was too long on the boot before this one.
    pub is_second_boot: bool,
}
