//! How long each case held its hardware last time, so that the longest can go first.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use log::snapshot::{self, Snapshot};
use model::CaseResult;
use model::support::{files, hash, places};

use super::snapshots;

/// Durations only decide the order of cases, so a file that cannot be read or written is no error.
pub struct Durations {
    path: PathBuf,
    seconds: BTreeMap<String, f64>,
    /// Boot times from snapshots, for the cases that this machine has not run. A runner in a pod
    /// starts afresh every night.
    snapshot_boots: BTreeMap<String, f64>,
}

impl Durations {
    pub fn load<'a>(suite: &Path, cases: impl Iterator<Item = &'a str>) -> Self {
        let key = hash::key([places::absolute(suite).as_os_str().as_encoded_bytes()]);
        let path = places::cache().join("durations").join(key);
        let stored = std::fs::read(&path).unwrap_or_default();
        let seconds: BTreeMap<String, f64> = serde_json::from_slice(&stored).unwrap_or_default();
        let unseen = cases.filter(|name| !seconds.contains_key(*name)).collect();
        Self { snapshot_boots: longest_boots(suite, &unseen), path, seconds }
    }

    /// A case of which nothing is known counts as the longest.
    pub fn expected_seconds(&self, case: &str) -> f64 {
        let known = self.seconds.get(case).or_else(|| self.snapshot_boots.get(case));
        known.copied().unwrap_or(f64::INFINITY)
    }

    pub fn record(mut self, results: &[CaseResult]) {
        for result in results.iter().filter(|result| result.status.is_judged()) {
            self.seconds.insert(result.name.clone(), result.seconds - result.timings.prepare);
        }
        if let Ok(bytes) = serde_json::to_vec(&self.seconds) {
            let _ = files::write_atomically(&self.path, bytes);
        }
    }
}

/// Returns the longest boot that the snapshots of each of `cases` state, on any hardware.
fn longest_boots(suite: &Path, cases: &HashSet<&str>) -> BTreeMap<String, f64> {
    let mut boots = BTreeMap::new();
    if cases.is_empty() {
        return boots;
    }
    for path in snapshots::stored_in(suite) {
        if let Some(case) = snapshots::case_of(&path).filter(|case| cases.contains(case))
            && let Ok(stored) = Snapshot::load(&suite.join(&path))
            && let Some(&seconds) = stored.measurements.get(snapshot::BOOT_SECONDS)
        {
            let longest = boots.entry(case.to_owned()).or_insert(seconds);
            *longest = seconds.max(*longest);
        }
    }
    boots
}
