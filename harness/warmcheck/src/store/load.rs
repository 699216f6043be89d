//! Reading run folders back.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use model::support::files::folder_of;
use model::support::text::{read_text, sanitize};
use model::{CaseResult, Comparison, RunReport, SCHEMA, Status, case_files};
use serde::Deserialize;
use serde::de::IgnoredAny;
use walkdir::{DirEntry, WalkDir};

use super::files;

const SIZE_LIMIT: u64 = 512 << 20;

/// Reads a run folder, or its `report.json`. A run that was killed before it could write one is
/// rebuilt from the results of the cases that ended, and marked as interrupted.
pub fn load_run(path: &Path) -> Result<RunReport> {
    let file = if path.is_dir() { path.join(files::JSON) } else { path.to_owned() };
    let stored = if file.exists() || !path.is_dir() {
        read(&file)?
    } else if was_killed(path) {
        rebuild(path)?
    } else {
        bail!(
            "{} is not a run folder: it has no {} and no case's result",
            path.display(),
            files::JSON
        );
    };
    match stored {
        StoredReport::Run(report) | StoredReport::Merged(report) => Ok(report),
        StoredReport::Comparison(_) => bail!(
            "{} is a comparison, not a run; give the folder old or new beside it",
            file.display()
        ),
    }
}

enum StoredReport {
    Run(RunReport),
    Merged(RunReport),
    Comparison(Comparison),
}

/// Tells a report from other JSON, which would read as an empty run since every field has a default.
#[derive(Deserialize)]
struct ReportHeader {
    schema: Option<u64>,
    cases: Option<IgnoredAny>,
    history: Option<IgnoredAny>,
    tolerances: Option<IgnoredAny>,
}

impl ReportHeader {
    fn is_ours(&self) -> bool {
        self.schema.is_some() && self.cases.is_some()
    }
}

/// Returns true if `file` is a report of any schema. Other programs write a report.json too.
pub(super) fn is_report(file: &Path) -> bool {
    header_of(file).is_some_and(|header| header.is_ours())
}

fn header_of(file: &Path) -> Option<ReportHeader> {
    serde_json::from_str(&read_text(file, SIZE_LIMIT).ok()?).ok()
}

/// Returns true if the report.json in `folder` is whole, and neither it nor its folder looks like ours.
fn is_another_programs(folder: &Path) -> bool {
    let has_our_files = [files::CASES, files::STARTED].iter().any(|it| folder.join(it).exists());
    !has_our_files && header_of(&folder.join(files::JSON)).is_some_and(|header| !header.is_ours())
}

fn read(file: &Path) -> Result<StoredReport> {
    let text = read_text(file, SIZE_LIMIT)?;
    let damaged = || format!("{} is damaged, or not a report of warmcheck's", file.display());
    let header: ReportHeader = serde_json::from_str(&text).with_context(damaged)?;
    match header.schema {
        Some(schema) if schema > SCHEMA.into() => bail!(
            "{} has schema {schema}, and this warmcheck reads {SCHEMA}; upgrade warmcheck",
            file.display()
        ),
        _ if header.is_ours() => {}
        _ => bail!("{}: it lacks \"schema\" or \"cases\"", damaged()),
    }
    if header.tolerances.is_some() {
        let stored = serde_json::from_str(&text).with_context(damaged)?;
        return Ok(StoredReport::Comparison(judge::compare::with_conclusions(stored)));
    }
    let report = serde_json::from_str(&text).with_context(damaged)?;
    Ok(if header.history.is_some() {
        StoredReport::Merged(report)
    } else {
        StoredReport::Run(report)
    })
}

/// Returns the files of this name in the folders of the run's cases.
fn case_files_named(folder: &Path, name: &str) -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new(folder.join(files::CASES)).sort_by_file_name().into_iter().flatten();
    entries.map(DirEntry::into_path).filter(move |path| path.ends_with(name) && path.is_file())
}

fn was_killed(folder: &Path) -> bool {
    let has = |name| case_files_named(folder, name).next().is_some();
    // A merged report keeps copies of logs in `results/N`, with no result beside them.
    let holds_copies = folder_of(folder).ends_with("results")
        && folder_of(folder_of(folder)).join(files::JSON).exists();
    folder.join(files::STARTED).is_file()
        || has(case_files::RESULT)
        || has(case_files::SERVER_LOG) && !holds_copies
}

/// Puts together the report of a run that was killed. A case that had not ended is an error.
fn rebuild(folder: &Path) -> Result<StoredReport> {
    let marker = folder.join(files::STARTED);
    let mut report = match marker.is_file().then(|| read(&marker)).transpose()? {
        Some(StoredReport::Run(report)) => report,
        Some(other) => return Ok(other),
        None => begun_in_format_1(folder),
    };
    let mut cases: BTreeMap<String, CaseResult> =
        report.cases.drain(..).map(|case| (case.name.clone(), case)).collect();
    for file in case_files_named(folder, case_files::RESULT) {
        let case = read_text(&file, SIZE_LIMIT).and_then(|text| Ok(serde_json::from_str(&text)?));
        let case = case.unwrap_or_else(|failure| CaseResult {
            name: case_name(folder, &file),
            status: Status::Error,
            reason: format!("its result cannot be read: {failure:#}"),
            ..Default::default()
        });
        cases.insert(case.name.clone(), case);
    }
    report.cases = cases.into_values().collect();
    report.interrupted = true;
    report.problems.push("the run was killed before it could report".to_owned());
    infer_gpus(&mut report);
    Ok(StoredReport::Run(report))
}

/// Takes the runner's GPUs from its cases if it has named none, as on a cluster.
pub fn infer_gpus(report: &mut RunReport) {
    if report.runner.gpus.is_empty() {
        let gpus: BTreeSet<_> = report.cases.iter().filter_map(|case| case.gpu.clone()).collect();
        report.runner.gpus = gpus.into_iter().collect();
    }
}

/// A run of format 1 left no record of its start, so its files must tell when it ran and what.
fn begun_in_format_1(folder: &Path) -> RunReport {
    let logs: Vec<PathBuf> = case_files_named(folder, case_files::SERVER_LOG).collect();
    let files = logs.iter().cloned().chain(case_files_named(folder, case_files::RESULT));
    let earliest = files.filter_map(|file| file.metadata().and_then(|it| it.modified()).ok()).min();
    RunReport {
        schema: SCHEMA,
        started: earliest.and_then(|time| time.try_into().ok()).unwrap_or_default(),
        cases: logs.iter().map(|log| CaseResult::unfinished(&case_name(folder, log))).collect(),
        ..Default::default()
    }
}

fn case_name(folder: &Path, file: &Path) -> String {
    let own = folder_of(file);
    own.strip_prefix(folder.join(files::CASES)).unwrap_or(own).display().to_string()
}

pub struct StoredRun {
    pub folder: PathBuf,
    pub report: RunReport,
}

pub struct StoredComparison {
    pub folder: PathBuf,
    pub comparison: Comparison,
}

#[derive(Default)]
pub struct FoundRuns {
    pub runs: Vec<StoredRun>,
    pub comparisons: Vec<StoredComparison>,
    /// An error message for each run that cannot be read.
    pub damaged: Vec<String>,
    /// Paths that hold no run.
    pub empty: Vec<PathBuf>,
}

/// Finds every run and every comparison at or below `paths`, once each. Merged ones are passed over.
pub fn find_runs(paths: &[PathBuf]) -> FoundRuns {
    let mut found = FoundRuns::default();
    let mut seen = BTreeSet::new();
    for path in paths {
        let mut holds_a_run = false;
        let (mut pending, mut visited) = (vec![path.clone()], BTreeSet::new());
        while let Some(next) = pending.pop() {
            let folder = if next.is_file() { folder_of(&next).to_owned() } else { next.clone() };
            let file = if next.is_file() { next.clone() } else { next.join(files::JSON) };
            // Links may lead in circles.
            if !visited.insert(folder.canonicalize().unwrap_or(folder.clone())) {
                continue;
            }
            let stored = if file.is_file() {
                Some(read(&file))
                    .filter(|it| it.is_ok() || next == *path || !is_another_programs(&next))
            } else {
                was_killed(&folder).then(|| rebuild(&folder))
            };
            // A run may lie inside another's folder, beside the parts that belong to that one.
            let is_own_part = |subfolder: &PathBuf| {
                let name = subfolder.file_name().unwrap_or_default().to_string_lossy();
                let is_side =
                    !matches!(stored, Some(Ok(StoredReport::Run(_) | StoredReport::Merged(_))));
                let is_part = name == files::CASES
                    || name.starts_with("repeat-")
                    || is_side && ["old", "new"].contains(&&*name);
                stored.is_some() && is_part
            };
            pending.extend(subfolders(&next).filter(|it| !is_own_part(it)));
            holds_a_run |= matches!(stored, Some(Ok(StoredReport::Run(_)) | Err(_)));
            if !seen.insert(file.canonicalize().or_else(|_| folder.canonicalize()).unwrap_or(file))
            {
                continue;
            }
            match stored {
                Some(Ok(StoredReport::Run(report))) => {
                    found.runs.push(StoredRun { folder, report })
                }
                Some(Ok(StoredReport::Comparison(comparison)))
                    if comparison.merged_from.is_none() =>
                {
                    found.comparisons.push(StoredComparison { folder, comparison });
                }
                Some(Err(failure)) => found.damaged.push(format!("{failure:#}")),
                // The last merge may have been written into the very folder that holds the runs.
                Some(Ok(_)) | None => {}
            }
        }
        if !holds_a_run {
            found.empty.push(path.clone());
        }
    }
    found
}

/// Like [`find_runs`], but fails unless each of `paths` holds a run and no run is damaged.
pub fn find_whole_runs(paths: &[PathBuf]) -> Result<Vec<StoredRun>> {
    let found = find_runs(paths);
    match found.damaged.first().cloned().or(found.empty.first().map(|path| holds_no_run(path))) {
        Some(message) => bail!(message),
        None => Ok(found.runs),
    }
}

pub fn holds_no_run(path: &Path) -> String {
    sanitize(&format!(
        "{} holds no run folder; give the --out folder of `warmcheck run`",
        path.display()
    ))
}

/// Returns the subfolders, the last first.
fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new(folder)
        .min_depth(1)
        .max_depth(1)
        .sort_by(|a, b| b.file_name().cmp(a.file_name()));
    entries
        .into_iter()
        .flatten()
        .filter(|entry| entry.path().is_dir())
        .map(|entry| entry.into_path())
}
