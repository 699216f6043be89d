//! Sends a `[[load]]`, and adds up what the requests show.
//!
//! The `driver` decides when `traffic` sends a request, and the `tally` counts it. Both run on the
//! `sender`'s thread. The executor calls [`LoadRun`] step by step, and watches the server meanwhile.

mod batching;
pub(super) mod bench_command;
mod bodies;
mod direct;
mod driver;
mod frames;
mod mix;
pub mod plan;
mod prepare;
mod prompts;
mod receiver;
mod replay;
mod rounds;
mod run;
mod sender;
mod tally;
mod traffic;

pub use prepare::prepare;
pub use replay::Replays;
pub use rounds::{Rounds, clip_traffic};
pub use run::{LoadRun, StepRun};
pub use sender::allow_connections;
