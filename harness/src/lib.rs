//! Integration tests for vLLM: boot it, send it real speech and images, and compare its warm-up
//! log with a snapshot.
//!
//! Most people use the `warmcheck` command. To run a suite under `cargo test` or `cargo nextest`,
//! see [`test_main`].

mod checks;
mod cli;
mod compare;
mod engine;
mod fleet;
mod gpu;
mod import;
mod log;
mod outcome;
mod report;
mod run;
mod server;
mod snapshot;
mod starter;
mod suite;
mod support;
mod trials;

#[doc(hidden)]
pub use cli::main as cli_main;
pub use trials::test_main;
