//! Compares two engines, or two stored runs, and writes the comparison's folder.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use model::support::groups::grouped;
use model::support::places;
use model::{Comparison, FailOn, MachineFault, RunReport, SCHEMA};
use runner::execute::Executor;
use runner::plan::PlannedCase;
use suite::Selection;

use super::batch::{Batch, Side, run_batch};
use super::mode::Mode;
use super::preview::Preview;
use super::standards::Standards;
use crate::report;
use crate::store::{self, RunFolder, files};

/// Boots each case on OLD and then on NEW. Each side is given with its engine's name.
pub async fn compare_engines(
    executor: &Arc<Executor>,
    batch: Batch,
    [old, new]: [(String, Vec<PlannedCase>); 2],
    standards: &Standards,
    folder: &RunFolder,
) -> Result<Comparison> {
    mark_started(folder)?;
    let is_control = old.0 == new.0;
    let paths = ["old", "new"].map(|name| folder.path.join(name));
    let side = |(engine, cases), path: &PathBuf| {
        anyhow::Ok(Side {
            cases,
            engine: Some(engine),
            folder: RunFolder::open(Some(path.clone()))?,
        })
    };
    let preview = Preview { standards: standards.clone(), folders: paths.clone(), stored: None };
    let batch = Batch { preview: Some(Arc::new(preview)), ..batch };
    let reports =
        run_batch(executor, &batch, [side(old, &paths[0])?, side(new, &paths[1])?]).await?;
    Ok(conclude(reports, &paths, standards, is_control, folder))
}

/// If the comparison is killed, its sides must not be taken for nightly runs.
fn mark_started(folder: &RunFolder) -> Result<()> {
    let begun = Comparison { schema: SCHEMA, interrupted: true, ..Comparison::default() };
    Ok(folder.mark_started(&begun).map_err(MachineFault::of)?)
}

/// Boots each case on one engine, and compares it with the run in `stored`, which is NEW if
/// `stored_is_new`. `is_own_engine` is true if the cases name that engine themselves.
pub async fn compare_with_stored(
    executor: &Arc<Executor>,
    batch: Batch,
    (engine, cases): (String, Vec<PlannedCase>),
    (stored, stored_is_new): (&Path, bool),
    is_own_engine: bool,
    standards: &Standards,
    out: Option<PathBuf>,
) -> Result<(Comparison, RunFolder)> {
    let _in_use = RunFolder::at(stored.to_owned());
    let mut earlier = store::load_run(stored)?;
    let selected: HashSet<&str> = cases.iter().map(PlannedCase::name).collect();
    earlier.cases.retain(|case| selected.contains(case.name.as_str()));
    ensure!(
        cases.is_empty() || earlier.cases.iter().any(|case| case.status.is_judged()),
        "{} has a result for none of the selected cases; name another run, or two engines",
        stored.display()
    );
    let mut other_answers = BTreeMap::new();
    for case in &earlier.cases {
        // This finds damage now, before any GPU time is spent.
        store::answers::attach(&mut case.clone(), stored)?;
        if let Some(file) = store::answers::file_of(case, &places::absolute(stored)) {
            // A case's main boot comes first. Its further boots sent only what was in doubt.
            other_answers.entry(case.name.clone()).or_insert(file);
        }
    }
    let own_name = if stored_is_new { "old" } else { "new" };
    for out in out.iter().flat_map(|out| [out.clone(), out.join(own_name)]) {
        refuse_to_replace(&out, &[stored.to_owned()])?;
    }
    let folder = RunFolder::open(out)?;
    mark_started(&folder)?;
    let own = folder.path.join(own_name);
    let is_control = earlier.engine.as_ref().map_or(is_own_engine, |stored| *stored == engine);
    let side = Side { cases, engine: Some(engine), folder: RunFolder::open(Some(own.clone()))? };
    let mut seen = HashSet::new();
    let main_boots = earlier.cases.iter().filter(|it| seen.insert(&it.name));
    let unprobed = main_boots.filter(|it| it.probes.is_empty()).map(|it| it.name.clone()).collect();
    let mode = Mode::Compare {
        tolerances: standards.tolerances,
        other_answers,
        boots_old: stored_is_new,
        unprobed,
    };
    let paths = if stored_is_new { [own, stored.to_owned()] } else { [stored.to_owned(), own] };
    let by_case = grouped(earlier.cases.iter().map(|it| (it.name.clone(), it.clone())));
    let preview = Preview {
        standards: standards.clone(),
        folders: paths.clone(),
        stored: Some((usize::from(stored_is_new), by_case.into_iter().collect())),
    };
    let batch = Batch { mode, preview: Some(Arc::new(preview)), ..batch };
    let [booted] = run_batch(executor, &batch, [side]).await?;
    let reports = if stored_is_new { [booted, earlier] } else { [earlier, booted] };
    Ok((conclude(reports, &paths, standards, is_control, &folder), folder))
}

fn refuse_to_replace(out: &Path, runs: &[PathBuf]) -> Result<()> {
    let out = out.canonicalize().ok();
    if out.is_some() && runs.iter().any(|run| run.canonicalize().ok() == out) {
        bail!(
            "--out is one of the two run folders, whose reports would be lost; name a new folder"
        );
    }
    Ok(())
}

/// Returns the run folder that `path` names, by itself or by its report, if it names one.
pub fn stored_run(path: &Path) -> Option<PathBuf> {
    if path.is_file() && path.ends_with(files::JSON) {
        return Some(model::support::files::folder_of(path).to_owned());
    }
    [files::JSON, files::STARTED, files::CASES]
        .iter()
        .any(|name| path.join(name).exists())
        .then(|| path.to_owned())
}

/// Compares two run folders without booting anything, and returns the comparison with its folder.
pub fn compare_stored(
    runs: [PathBuf; 2],
    selection: &Selection,
    suite: &Path,
    fail_on: FailOn,
    out: Option<PathBuf>,
) -> Result<(Comparison, RunFolder)> {
    ensure!(
        selection.tags.is_empty() && selection.skipped_tags.is_empty(),
        "stored runs have no tags; select their cases by name"
    );
    let _in_use = runs.clone().map(RunFolder::at);
    let mut reports = [store::load_run(&runs[0])?, store::load_run(&runs[1])?];
    let cases = reports.iter().flat_map(|report| &report.cases);
    selection.verify_names(&cases.map(|case| case.name.as_str()).collect::<Vec<_>>())?;
    for report in &mut reports {
        report.cases.retain(|case| selection.admits_name(&case.name));
    }
    if let Some(out) = &out {
        refuse_to_replace(out, &runs)?;
    }
    let standards = Standards::read(suite, fail_on)?;
    let folder = RunFolder::open(out)?;
    Ok((conclude(reports, &runs, &standards, true, &folder), folder))
}

/// With `is_control`, the user knows that the two sides may be the same server.
fn conclude(
    mut reports: [RunReport; 2],
    runs: &[PathBuf; 2],
    standards: &Standards,
    is_control: bool,
    folder: &RunFolder,
) -> Comparison {
    for (report, run) in reports.iter_mut().zip(runs) {
        for case in &mut report.cases {
            if let Err(error) = standards.prepare(case, run) {
                report.problems.push(format!("{error:#}"));
            }
        }
    }
    let [old, new] = &reports;
    let comparison = standards.compare(old, new, is_control);
    let approve = report::approve_command(&[&folder.path], &standards.root);
    let Err(error) =
        report::write_comparison(&comparison, &approve, &folder.path, &runs[0], &runs[1])
    else {
        folder.mark_ended();
        return comparison;
    };
    // A comparison that cannot be kept is a fault of the machine, like any other.
    let mut new = new.clone();
    new.problems.push(format!("{error:#}"));
    standards.compare(old, &new, is_control)
}
