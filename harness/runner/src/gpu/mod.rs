//! Which GPUs this machine has, which of them suit a case, and the queue for GPUs and CPU slots.

mod driver;
mod inventory;
mod nvml;
mod queue;
mod selection;

pub use driver::driver_problem;
pub use inventory::{Inventory, fits};
pub use queue::{Allocation, Demand, GpuOption, Queue, QueueSettings};
