//! What a suite says about judging a comparison: its tolerances and its approvals.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use judge::compare::{approvals, compare_case, compare_runs, doubt_one_setup};
use model::support::groups::grouped;
use model::{Approval, CaseComparison, CaseResult, Comparison, FailOn, RunReport, Tolerances};
use suite::{Diagnostics, Suite};

use crate::store;

#[derive(Clone, Default)]
pub struct Standards {
    /// The suite's folder, which need not exist.
    pub root: PathBuf,
    pub tolerances: Tolerances,
    /// Each case of the suite, and its own tolerances if it has any.
    of_cases: BTreeMap<String, Option<Tolerances>>,
    /// The approvals of each case.
    approvals: BTreeMap<String, Vec<Approval>>,
    fail_on: FailOn,
}

impl Standards {
    pub fn of(suite: &Suite, root: &Path, fail_on: FailOn) -> Result<Self> {
        let approvals = store::approvals::load(root)?.into_iter().flatten();
        let approvals = grouped(approvals.map(|it| (it.scope.case.clone(), it)));
        Ok(Self {
            root: root.to_owned(),
            tolerances: suite.tolerances,
            of_cases: suite.cases.iter().map(|case| (case.name.clone(), case.tolerances)).collect(),
            approvals: approvals.into_iter().collect(),
            fail_on,
        })
    }

    /// Stored runs can be compared where there is no suite, or none whose cases would load here.
    pub fn read(root: &Path, fail_on: FailOn) -> Result<Self> {
        if !root.is_dir() {
            return Ok(Self { root: root.to_owned(), fail_on, ..Self::default() });
        }
        let (suite, mut diagnostics) = suite::load(root)?;
        diagnostics.retain(|diagnostic| diagnostic.span.path().ends_with(suite::SUITE_FILE));
        if diagnostics.is_empty() {
            Self::of(&suite, root, fail_on)
        } else {
            Err(Diagnostics(diagnostics).into())
        }
    }

    /// Gives a stored result its answers, and the tolerances that its case has today.
    pub fn prepare(&self, result: &mut CaseResult, run_folder: &Path) -> Result<()> {
        result.tolerances = self.of_cases.get(&result.name).copied().unwrap_or(result.tolerances);
        store::answers::attach(result, run_folder)
    }

    pub fn compare_case(&self, old: &[CaseResult], new: &[CaseResult]) -> Option<CaseComparison> {
        let case = compare_case(old, new, &self.tolerances);
        let own = self.approvals.get(&case.name).map_or(&[][..], Vec::as_slice);
        approvals::apply(Comparison { cases: vec![case], ..Comparison::default() }, own).cases.pop()
    }

    /// With `is_control`, the user knows that the two sides may be the same server.
    pub fn compare(&self, old: &RunReport, new: &RunReport, is_control: bool) -> Comparison {
        let comparison = compare_runs(old, new, &self.tolerances, self.fail_on);
        let comparison = if is_control { comparison } else { doubt_one_setup(comparison) };
        approvals::apply(comparison, &Vec::from_iter(self.approvals.values().flatten().cloned()))
    }
}
