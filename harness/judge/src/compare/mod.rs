//! Decides whether one build is worse than another, from their stored results.

mod answers;
mod differences;
mod faults;
mod gaps;
mod load;
#[cfg(test)]
mod load_tests;
mod measurements;
mod noise;
mod packages;
mod pairing;
mod setup;
#[cfg(test)]
mod tests;
mod verdict;

pub use faults::{cause_key, same_cause};
pub use measurements::BOOTS_NEEDED;
pub use noise::MOST_BOOTS;
pub use pairing::compare_runs;
pub use verdict::{compare_case, needs_more_boots};
