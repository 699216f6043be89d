//! Carries out a job: prepares its engines, allocates hardware, starts each server, sends the checks
//! and stops it. What comes out is an [`Observation`] for each case, which holds no verdict.

mod case_checks;
mod executor;
mod job;
mod load;
mod observer;
mod probing;
mod reach;
mod reproduce;
mod server;
mod shared_boot;
mod side;
mod stop;

pub use executor::{Executor, ExecutorSettings};
pub use job::execute;
pub use observer::{Observer, Purpose, observation_of};
pub use probing::MAX_NEW_BOOTS;
pub use reach::reach;
