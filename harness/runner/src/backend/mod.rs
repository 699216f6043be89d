//! The places where a server can run: a process, a container, a Pod, or a server that is running already.
//!
//! Each has a folder here, implements [`Backend`], and is chosen in `registry.rs`.

mod container;
mod interface;
mod launch;
mod pod;
mod port;
mod process;
mod registry;
mod remote;
mod script;

pub use interface::{Backend, Discovered, Instance, MemoryGauge, NoSuchHardware, Output, Started};
pub use launch::Launch;
pub use registry::Backends;
