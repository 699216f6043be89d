//! What a job asks of the queue.

use std::path::PathBuf;
use std::time::Duration;

use model::gpu::Gpu;

#[derive(Debug, Clone, PartialEq)]
pub enum Demand {
    /// One of the `--jobs` slots for servers that use no GPU.
    CpuSlot,
    /// Any one of these options, the earlier preferred.
    Gpus(Vec<GpuOption>),
}

/// One way to serve a case: `count` of these GPUs, which all have the same name.
#[derive(Debug, Clone, PartialEq)]
pub struct GpuOption {
    pub gpus: Vec<Gpu>,
    pub count: usize,
    /// The share of each GPU's memory that must be free.
    pub utilization: f64,
}

#[derive(Debug, Clone)]
pub struct QueueSettings {
    /// The folder of locks and tickets that all users of the machine share.
    pub lock_folder: PathBuf,
    /// The run's id. Time spent behind cases of the same run does not count against `patience`.
    pub run: String,
    /// How long a case waits for GPUs that others hold.
    pub patience: Duration,
    pub cpu_slots: usize,
    /// nextest runs each case in its own process, so there each CPU slot is a lock file in this folder.
    pub cpu_lock_folder: Option<PathBuf>,
}
