//! The commands' own logic. Run, compare and bisect each describe a batch of cases, and
//! [`run_batch`] takes it through plan, execute, judge and store, here or on Slurm.

mod accept;
mod batch;
mod bisect;
mod compare;
mod issue;
mod local;
mod mode;
mod pins;
mod preview;
mod rerun;
pub mod slurm;
mod standards;
mod workspace;

pub use accept::{Accepted, accept};
pub use batch::{Batch, Side, run_batch};
pub use bisect::{Bisect, BisectOutcome};
pub use compare::{compare_engines, compare_stored, compare_with_stored, stored_run};
pub use issue::bug_report;
pub use mode::Mode;
pub use pins::pin_all;
pub use rerun::EarlierRuns;
pub use standards::Standards;
pub use workspace::Workspace;
