//! Whether one build is worse than another: a pure function of stored results.

pub use crate::outcome::Tolerances;
