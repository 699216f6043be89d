//! Sends a case's requests to a running server and judges the answers.
//!
//! `prepare` turns the written checks into a `plan` before anything boots. `run` carries a plan out
//! over the `wire` and hands what comes back to `score`. `load` does so for many requests at once.

mod audio;
mod call;
mod load;
mod plan;
mod prepare;
mod run;
mod shell;
mod wire;

pub use load::{LoadRun, StepRun};
pub use plan::PreparedCheck;
pub use prepare::prepare;
pub use run::{Session, SessionConfig};
