//! Integration tests for vLLM: boot it, send it real speech and images, and compare its warm-up
//! log with a snapshot.
//!
//! Most people use the `warmcheck` command. To run a suite under `cargo test` or `cargo nextest`,
//! see [`test_main`].

mod cli;
mod output;
mod report;
mod starter;
mod store;
mod templates;
mod trials;
mod workflow;

#[doc(hidden)]
pub use cli::main as cli_main;
pub use trials::test_main;
