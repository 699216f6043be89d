//! Finds the result that a bug report is to be written from.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use model::support::secrets::Secrets;
use model::support::text::listed;
use model::{Status, Verdict};
use suite::Selection;

use crate::report::{self, BugReport};
use crate::store::FoundRuns;

/// Returns a report of the latest result in which the case `typed` went wrong.
pub fn bug_report(found: &FoundRuns, typed: &str) -> Result<String> {
    let new_sides: Vec<PathBuf> =
        found.comparisons.iter().map(|it| it.folder.join("new")).collect();
    let mut results = Vec::new();
    for run in &found.runs {
        for case in &run.report.cases {
            let went_wrong =
                matches!(case.status, Status::Failed | Status::KnownFailure | Status::Changed);
            let report = BugReport {
                case,
                run_folder: &run.folder,
                runner: Some(&run.report.runner),
                comparison: None,
            };
            results.push((went_wrong, run.report.started, report));
        }
    }
    for (stored, run_folder) in found.comparisons.iter().zip(&new_sides) {
        for compared in &stored.comparison.cases {
            let Some(case) = &compared.new else { continue };
            let went_wrong =
                compared.verdict < Verdict::Fixed && compared.verdict != Verdict::NotJudged;
            let runner = stored.comparison.runners.last();
            let report = BugReport { case, run_folder, runner, comparison: Some(compared) };
            results.push((went_wrong, stored.comparison.started, report));
        }
    }
    let mut names: Vec<&str> = results.iter().map(|(_, _, it)| it.case.name.as_str()).collect();
    let selection = Selection {
        filters: vec![typed.to_owned()],
        exact: names.contains(&typed),
        ..Selection::default()
    };
    selection.verify_names(&names)?;
    names.retain(|name| selection.admits_name(name));
    names.sort();
    names.dedup();
    ensure!(
        names.len() == 1,
        "`{typed}` fits several cases; name one of {}",
        listed(names.iter().map(|it| it.to_string()), 10)
    );
    let wrong =
        results.iter().filter(|(went_wrong, _, it)| *went_wrong && it.case.name == names[0]);
    let Some((_, _, latest)) = wrong.max_by_key(|(_, started, _)| *started) else {
        bail!(
            "{} has not failed or changed in these results, so there is no bug of vLLM's to report",
            names[0]
        );
    };
    Ok(report::bug_report(latest, &Secrets::from_env()))
}
