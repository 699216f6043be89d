//! Makes the candidates of the latest runs the suite's snapshots.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use model::Status;
use suite::Selection;

use crate::store;
use crate::store::snapshots::{self, Candidate};

pub struct Accepted {
    /// The snapshots and the baselines of answers that changed, relative to the suite.
    pub paths: Vec<PathBuf>,
    /// How many candidates there were, changed or not.
    pub candidates: usize,
}

/// Takes the candidates in the suite, or else those of the run folders in `from`.
pub fn accept(root: &Path, from: &[PathBuf], selection: &Selection) -> Result<Accepted> {
    suite::require_folder(root)?;
    let mut folders_by_snapshot: BTreeMap<PathBuf, Option<PathBuf>> = if from.is_empty() {
        snapshots::pending_in(root).into_iter().map(|path| (path, Some(root.to_owned()))).collect()
    } else {
        latest_candidate_folders(from)?
    };
    // A suite with errors can still take snapshots, so those are not reported here.
    let (suite, _) = suite::load(root)?;
    if !selection.filters.is_empty() {
        let mut names: Vec<&str> =
            folders_by_snapshot.keys().filter_map(|path| snapshots::case_of(path)).collect();
        names.extend(suite.cases.iter().map(|case| case.name.as_str()));
        selection.verify_names(&names)?;
    }
    folders_by_snapshot
        .retain(|path, _| snapshots::case_of(path).is_none_or(|case| selection.admits_name(case)));
    // All are read before any is written, so that a damaged one stops everything.
    let mut candidates = Vec::new();
    for (path, folder) in &folders_by_snapshot {
        if let Some(folder) = folder {
            candidates.push(Candidate::read(folder, path)?);
        }
    }
    let mut accepted = Accepted { paths: Vec::new(), candidates: candidates.len() };
    for candidate in candidates {
        let own = snapshots::case_of(&candidate.path).and_then(|case| suite.tolerances_of(case));
        if candidate.accept(root, own.unwrap_or(suite.tolerances).kv_cache)? {
            accepted.paths.push(candidate.path);
        }
    }
    Ok(accepted)
}

/// Returns each snapshot's path, with the folder of the latest run of its case. There is no
/// folder if that run left no candidate: an earlier run's would not be what the build does now.
fn latest_candidate_folders(folders: &[PathBuf]) -> Result<BTreeMap<PathBuf, Option<PathBuf>>> {
    let mut runs = store::find_whole_runs(folders)?;
    runs.sort_by_key(|run| run.report.started);
    let mut folders_by_snapshot = BTreeMap::new();
    for run in &runs {
        for case in run.report.cases.iter().filter(|case| case.status != Status::Skipped) {
            let path = snapshots::path_of(&case.name, case.gpu.as_deref());
            let answers = snapshots::answers_path(&path);
            let (path, has_candidate) =
                case.snapshot.as_ref().map_or((path, false), |it| (it.path.clone(), it.candidate));
            folders_by_snapshot.insert(path, has_candidate.then(|| run.folder.clone()));
            let has_candidate = case.answer_baseline.as_ref().is_some_and(|it| it.candidate);
            folders_by_snapshot.insert(answers, has_candidate.then(|| run.folder.clone()));
        }
    }
    Ok(folders_by_snapshot)
}
