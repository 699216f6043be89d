//! Runs jobs on a Slurm cluster. Each is submitted as `warmcheck job`, which runs it on its node as a
//! local one, and its results are moved into the batch's run folders.

mod client;
mod job;
mod offers;
mod poller;
mod script;
mod spec;
mod spool;
mod submit;

pub use spec::{ENGINE_VARIABLE, JobSpec, SlurmSettings, Submission};
pub use submit::run_jobs;
