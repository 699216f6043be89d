//! Records what a server answered, and compares two such records.
//!
//! A check keeps every attempt, as `record` makes it. `consistency` compares the attempts of one server
//! with each other, and `compare` with those of OLD or of the baseline. Both go by `likeness`.

mod compare;
mod consistency;
mod fields;
mod likeness;
mod noise;
mod record;
mod scores;
mod scoring;
pub mod shape;
#[cfg(test)]
mod tests;
mod ties;
mod transcripts;
mod vectors;

pub use compare::{CheckDiff, counterpart, diff};
pub use consistency::{Inconsistency, inconsistencies, text_varies};
pub use record::{Recorder, merge_attempts};
pub use scoring::scoring_key;
pub use vectors::{DEFAULT_MIN_COSINE, ranked};
