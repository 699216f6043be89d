//! A server in a Pod. `supervisor.py` is the Pod's first process, and the server its child.

mod backend;
mod control;
mod gpus;
mod image;
mod instance;
mod log;
mod numbered_lines;
mod script;
mod spec;
mod start;
mod tunnel;
mod variables;
mod waiting;

pub use backend::PodBackend;
