//! Holds two sets of answers against each other, and reads and writes their file. Pure.

mod diff;
pub mod shape;
#[cfg(test)]
mod tests;
pub mod text;
mod transcripts;
mod vectors;

pub use diff::{CheckDiff, counterpart, diff, is_within_noise};
pub use transcripts::word_distance;
pub use vectors::ranked;
