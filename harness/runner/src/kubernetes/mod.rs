//! A Kubernetes cluster: its API, its GPUs, and the Pods that warmcheck has in it.
//!
//! `backend/pod` runs a server in such a Pod.

mod api;
mod cluster;
mod examine;
mod leftovers;
mod offers;
mod pod;
mod rights;
mod site;
mod state;
pub mod watchdog;

pub use api::Api;
pub use cluster::Cluster;
pub use examine::examine;
pub use leftovers::sweep;
pub use offers::{GPU_RESOURCE, PRODUCT_LABEL, UNKNOWN_GPU};
pub use pod::{Pod, PodStatus};
pub use site::{CONTAINER, Site, Template};
pub use state::{PodState, Shortage, shortage};

/// Returns the items of a JSON list. Kubernetes leaves out a list that is empty.
pub fn items(list: &serde_json::Value) -> &[serde_json::Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Returns a JSON string, or an empty one for a field that is left out.
pub fn text(field: &serde_json::Value) -> &str {
    field.as_str().unwrap_or_default()
}
