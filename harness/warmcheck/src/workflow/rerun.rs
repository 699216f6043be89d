//! Which cases `--rerun-failed` runs again.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::Result;
use model::{CaseResult, Status, Subject};

use crate::store::{self, StoredRun, files};

#[derive(Default)]
pub struct EarlierRuns {
    /// The ids by which the new run refers to these.
    pub ids: BTreeSet<String>,
    /// The `--engine` on which a case was red, if there was one.
    pub engine: Option<String>,
    /// True if a cold boot lost KV capacity. Only another cold boot can show whether it still does.
    pub needs_cold_boot: bool,
    /// Each case that has a result, and whether any of its results is red or an error.
    is_red: HashMap<String, bool>,
    /// True if a run of format 1 was killed. It has no result for the cases that it never reached.
    may_lack_cases: bool,
}

impl EarlierRuns {
    /// Reads the runs at or below `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let mut earlier = Self::default();
        for StoredRun { folder, report } in store::find_whole_runs(&[folder.to_owned()])? {
            earlier.ids.extend(report.id.clone());
            earlier.may_lack_cases |= report.id.is_none() && !folder.join(files::JSON).exists();
            for case in &report.cases {
                let is_red = case.status == Status::Error || report.fail_on.is_red(case.status);
                *earlier.is_red.entry(case.name.clone()).or_default() |= is_red;
                if is_red {
                    earlier.engine = earlier.engine.or(report.engine.clone());
                    earlier.needs_cold_boot |= lost_capacity_when_cold(case);
                }
            }
        }
        Ok(earlier)
    }

    pub fn needs_rerun(&self, case: &str) -> bool {
        self.is_red.get(case).copied().unwrap_or(self.may_lack_cases)
    }
}

fn lost_capacity_when_cold(case: &CaseResult) -> bool {
    case.claims.iter().any(|claim| claim.subject == Subject::KvCapacity && claim.is_a_change())
}
