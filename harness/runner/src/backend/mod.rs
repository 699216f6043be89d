//! The ways to run a server: as a process, a container or a Pod, or as one that is running already.
//!
//! Each has a folder here and implements [`Backend`]. The command's [`Site`] chooses among them.

mod container;
mod interface;
pub mod kubernetes;
mod launch;
mod port;
mod process;
mod remote;
mod script;
mod site;
mod this_machine;

pub use interface::{
    Backend, CompileGauge, Discovered, Instance, MemoryGauge, NoSuchHardware, Output, Started,
};
pub use launch::Launch;
pub use site::{Preparation, Site};
pub use this_machine::ThisMachine;
