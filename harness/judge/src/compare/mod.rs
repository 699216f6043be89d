//! Decides whether one build is worse than another, from their stored results.

mod answers;
pub mod approvals;
mod claims;
mod faults;
mod load;
mod load_figures;
#[cfg(test)]
mod load_tests;
mod measurements;
mod noise;
mod owed;
mod packages;
mod pairing;
mod probes;
mod setup;
mod surface;
#[cfg(test)]
mod tests;
mod verdict;

pub use faults::{cause_key, same_cause};
pub use measurements::{BOOTS_NEEDED, is_slower};
pub use noise::MAX_BOOTS;
pub(crate) use noise::error_between_shares;
pub use pairing::{compare_runs, doubt_one_setup, with_conclusions};
pub use verdict::{Doubt, compare_case, doubt};
