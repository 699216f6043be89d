//! The warm-up snapshot: a boot's digest and measurements, its file, and what changed between two.

mod diff;
mod format;
mod store;

use std::collections::BTreeMap;

pub use diff::diff;
pub use store::{Candidate, KV_TOLERANCE, case_of, path_of, pending, pending_in, stored_in};

use crate::log::{DIGEST_VERSION, Digest};
use crate::outcome::{CompileCache, LogReport};

/// The measurement that says how long the whole boot took.
pub const BOOT_SECONDS: &str = "boot_seconds";

#[derive(Debug, Clone, PartialEq)]
pub struct Snapshot {
    pub digest: Digest,
    pub digest_version: u32,
    pub vllm_version: Option<String>,
    pub measurements: BTreeMap<String, f64>,
    pub compile_cache: Option<CompileCache>,
}

impl Snapshot {
    pub fn of(report: &LogReport) -> Self {
        let phase_times = report.timeline.iter().filter_map(|span| span.seconds);
        let boot = phase_times.reduce(|sum, seconds| sum + seconds);
        let mut measurements = report.measurements.clone();
        measurements.extend(boot.map(|seconds| (BOOT_SECONDS.to_owned(), seconds)));
        Self {
            digest: Digest::of(report),
            digest_version: DIGEST_VERSION,
            vllm_version: report.version.clone(),
            measurements,
            compile_cache: report.compile_cache,
        }
    }

    /// The part that insta compares.
    pub fn body(&self) -> String {
        self.digest.body()
    }
}
