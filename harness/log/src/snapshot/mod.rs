//! The warm-up snapshot: a boot's digest and measurements, its file, and what changed between two.

mod capacity;
mod diff;
mod format;
mod warmup;

pub use capacity::is_same_fitted_length;
pub use diff::{KV_TOLERANCE, KvGap, diff, kv_gap, updated};
pub use warmup::{BOOT_SECONDS, Snapshot, cache_state};
