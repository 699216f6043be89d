//! Every verdict of warmcheck. All of it is pure, and tested from tables.
//!
//! [`judge_case`] turns an observation and its snapshot into a result. [`compare`] turns two results
//! into a comparison, and [`bisection`] searches builds by such comparisons. [`fleet`] merges
//! the results of many runners.

pub mod answers;
mod baseline;
pub mod bisection;
mod builds;
mod case;
pub mod compare;
mod evidence;
mod expected;
mod failures;
mod fault_claims;
pub mod fleet;
pub mod ignored;
mod logged_errors;
mod masking;
mod order;
mod probes;
pub mod rules;
mod speculation;
mod status;
#[cfg(test)]
mod tests;
mod warmup;

pub use baseline::Baseline;
pub use case::{JudgedCase, judge_case};
pub use failures::has_failures;
