//! Whether one build is worse than another: a pure function of stored results.

mod answers;
mod bisection;
mod differences;
mod faults;
mod measurements;
mod packages;
mod pairing;
#[cfg(test)]
mod tests;
mod verdict;

pub use bisection::{Bisection, Standing, standing};
pub use faults::{cause_key, same_cause};
pub use measurements::timing_needs_repeats;
pub use packages::package_diff;
pub use pairing::runs;
pub use verdict::judge;
