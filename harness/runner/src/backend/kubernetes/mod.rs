//! A Kubernetes cluster as a place for servers: its API, its GPUs, and the Pods that warmcheck has in it.
//!
//! `server` runs a server in such a Pod.

mod api;
mod cluster;
mod examine;
mod json;
mod labels;
mod leftovers;
mod offers;
mod pod;
mod rights;
mod server;
mod settings;
mod site;
mod state;
pub mod watchdog;

pub use examine::{clean, examine};
pub use settings::ClusterSettings;
pub use site::Kubernetes;
