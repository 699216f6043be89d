//! Which cases `--rerun-failed` runs again.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anyhow::Result;
use model::{CaseResult, ChangeKind, CompileCache, Status};

use crate::store::{self, files};

pub struct EarlierRuns {
    /// The ids by which the new run refers to these.
    pub ids: Vec<String>,
    /// The `--engine` on which a case was red, if there was one.
    pub engine: Option<String>,
    /// True if a cold boot lost KV capacity. Only another cold boot can show whether it still does.
    pub needs_cold_boot: bool,
    seen: HashSet<String>,
    red: HashSet<String>,
    /// True if a run of format 1 was killed. It has no result for the cases that it never reached.
    may_lack_cases: bool,
}

impl EarlierRuns {
    /// Reads the runs at or below `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let runs = store::find_whole_runs(&[folder.to_owned()])?;
        let (mut ids, mut seen, mut red) = (BTreeSet::new(), HashSet::new(), HashSet::new());
        let (mut may_lack_cases, mut needs_cold_boot, mut engine) = (false, false, None);
        for run in &runs {
            let report = &run.report;
            ids.extend(report.id.clone());
            may_lack_cases |= report.id.is_none() && !run.folder.join(files::JSON).exists();
            for case in &report.cases {
                seen.insert(case.name.clone());
                if case.status == Status::Error || report.fail_on.is_red(case.status) {
                    red.insert(case.name.clone());
                    engine = engine.or(report.engine.clone());
                    needs_cold_boot |= lost_capacity_when_cold(case);
                }
            }
        }
        Ok(Self {
            ids: ids.into_iter().collect(),
            engine,
            needs_cold_boot,
            seen,
            red,
            may_lack_cases,
        })
    }

    pub fn needs_rerun(&self, case: &str) -> bool {
        self.red.contains(case) || self.may_lack_cases && !self.seen.contains(case)
    }
}

fn lost_capacity_when_cold(case: &CaseResult) -> bool {
    let mut changes = case.snapshot.iter().flat_map(|snapshot| &snapshot.changes);
    changes.any(|change| change.kind == ChangeKind::KvCacheShrank)
        && case.log.as_ref().is_some_and(|log| log.compile_cache == Some(CompileCache::Cold))
}
