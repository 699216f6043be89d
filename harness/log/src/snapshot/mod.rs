//! The warm-up snapshot: a boot's digest and measurements, its file, and what changed between two.

mod capacity;
mod diff;
mod format;
mod settings;
mod warmup;

pub use capacity::kv_capacities;
pub use diff::{KvGap, diff, finding_changes, kv_gap, updated};
pub(crate) use warmup::states_kv_capacity;
pub use warmup::{BOOT_SECONDS, Snapshot, cache_state};
