//! Obtains vLLM and its models: pulls images, builds wheels, installs environments, fetches weights.

mod cache;
mod cpu_build;
pub mod docker;
pub mod environment;
mod eviction;
mod exact_version;
mod installed;
mod packages;
mod pinning;
mod pins;
mod prepared;
pub mod pypi;
mod resolve;
mod usage;
mod uv;
pub mod weights;

pub use cache::{COMPILE, Cache, remove as remove_from_cache};
pub use cpu_build::check_machine as check_cpu_build;
pub use eviction::{Eviction, evict};
pub use installed::Installed;
pub use packages::{DOWNLOAD_KERNELS, Pinned, pin_version};
pub use pins::Pins;
pub use prepared::PreparedEngine;
pub use uv::Uv;
