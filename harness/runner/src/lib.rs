//! Prepares engines, allocates GPUs, boots servers and sends them checks.
//!
//! [`execute`] takes a job through all of that, and gives an observation of each case.

pub mod backend;
pub mod checks;
pub mod engine;
pub mod execute;
pub mod gpu;
pub mod plan;
mod probes;
pub mod support;
