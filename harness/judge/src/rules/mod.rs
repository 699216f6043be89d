//! The rules that one answer, or the answers of one check, must keep without any baseline.

mod answer;
pub mod chat;
mod english;
mod error_rate;
pub mod json;
pub mod known_fields;
pub mod limits;
mod numbers;
mod phrases;
pub mod pooling;
mod problem;
pub mod request;
pub mod sanity;
mod shared;
mod spelling;
mod timing;
mod transcripts;
mod units;

pub use answer::Answer;
pub use error_rate::{WordErrors, align};
pub use phrases::{Pattern, Phrases};
pub use problem::Problem;
pub use shared::AnswerRules;
pub use timing::{LatencyLimits, Timing, latency, median};
pub use transcripts::{Pooling, Transcripts, WordLimits, is_far};
pub use units::TextStyle;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(5),
        failure_persistence: None,
        ..Default::default()
    }
}
