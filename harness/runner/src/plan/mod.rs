//! Turns cases into jobs: which hardware each needs, which share a boot, and in what order. Pure.

mod case;
mod hardware;
mod job;
mod matrix;
mod shard;
mod sharing;

pub use case::PlannedCase;
pub use hardware::{demand, gpu_options, is_remote, max_gpus, on_gpu, skip_reason};
pub use job::{Job, jobs};
pub use matrix::{cases_by_gpu, matrix};
pub use shard::Shard;
pub use sharing::server_key;
