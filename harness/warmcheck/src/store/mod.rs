//! What warmcheck keeps on disk: run folders, a suite's snapshots, and how long each case took.

pub mod answers;
pub mod approvals;
mod durations;
pub mod files;
mod load;
mod pruning;
mod run_folder;
pub mod snapshots;

pub use durations::Durations;
pub use load::{
    FoundRuns, StoredRun, find_runs, find_whole_runs, holds_no_run, infer_gpus, load_run,
};
pub use pruning::prune_runs;
pub use run_folder::RunFolder;
