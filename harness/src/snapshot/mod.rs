//! Warm-up snapshots.
