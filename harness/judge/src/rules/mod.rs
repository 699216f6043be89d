//! Judging answers. Nothing here touches a file, a clock or the network.

mod english;
mod error_rate;
pub mod fields;
pub mod json;
mod numbers;
mod phrases;
mod problem;
pub mod sanity;
mod spelling;
mod timing;
mod units;

pub use error_rate::{WordErrors, align};
pub use phrases::Phrases;
pub use problem::Problem;
pub use timing::{LatencyLimits, Timing, latency};
pub use units::TextStyle;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(5),
        failure_persistence: None,
        ..Default::default()
    }
}
