//! What is asked of a cluster, and what each job is told.

use std::path::PathBuf;

use runner::execute::ExecutorSettings;
use serde::{Deserialize, Serialize};
use suite::{SlurmTable, SuiteTexts};

use crate::store::RunFolder;
use crate::workflow::batch::Batch;
use crate::workflow::mode::Mode;

/// With a side's index after it, this variable names that side's engine. An engine's URL may hold a
/// secret, so it is never written to a file.
pub const ENGINE_VARIABLE: &str = "WARMCHECK_JOB_ENGINE_";

#[derive(Clone)]
pub struct SlurmSettings {
    /// The path of warmcheck itself, found before an upgrade can replace the file.
    pub program: PathBuf,
    pub site: SlurmTable,
    /// The only model of GPU to use, if the user named one.
    pub only_gpu: Option<String>,
}

/// What all jobs of a batch share. `engines` and `folders` have one item for each side.
pub struct Submission<'a> {
    pub cluster: &'a SlurmSettings,
    pub batch: &'a Batch,
    pub engines: &'a [Option<String>],
    pub folders: &'a [RunFolder],
}

/// The file that `warmcheck job` reads on the node.
#[derive(Serialize, Deserialize)]
pub struct JobSpec {
    pub suite: PathBuf,
    /// These are safe to write to a file, since the import that made them left out secrets.
    pub texts: Option<SuiteTexts>,
    pub case: String,
    pub mode: Mode,
    pub settings: ExecutorSettings,
    /// The run folder of each side.
    pub folders: Vec<PathBuf>,
}
