//! How long each case held its hardware last time, so that the longest can go first.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::outcome::CaseResult;
use crate::support::{files, hash, places};

pub struct History {
    path: PathBuf,
    seconds: BTreeMap<String, f64>,
}

impl History {
    pub fn of(suite: &Path) -> Self {
        let key = hash::key([places::absolute(suite).as_os_str().as_encoded_bytes()]);
        let path = places::cache().join("durations").join(key);
        let seconds =
            std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { path, seconds: seconds.unwrap_or_default() }
    }

    /// A case never seen counts as the longest.
    pub fn expected_seconds(&self, case: &str) -> f64 {
        self.seconds.get(case).copied().unwrap_or(f64::INFINITY)
    }

    pub fn record(mut self, results: &[CaseResult]) {
        let busy =
            |result: &CaseResult| result.seconds - result.timings.prepare - result.timings.wait;
        let judged = results.iter().filter(|result| result.status.is_judged());
        self.seconds.extend(judged.map(|result| (result.name.clone(), busy(result))));
        // Losing this costs only some of the next run's order.
        let _ = serde_json::to_vec(&self.seconds)
            .map(|bytes| files::write_atomically(&self.path, bytes));
    }
}
