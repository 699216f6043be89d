//! Where a suite keeps its snapshots, and how candidates are left and become the baseline.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use judge::Baseline;
use log::snapshot::{self, Snapshot};
use model::gpu::slug;
use model::support::files::{write_atomically, write_durably};
use model::support::text::decode;
use model::{CaseAnswers, Tolerances};
use runner::plan::PlannedCase;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::answers;

const FOLDER: &str = "snapshots";

/// Returns a snapshot's path in a suite or a run folder. `gpu` is the GPU's name, if the case used one.
pub fn path_of(case: &str, gpu: Option<&str>) -> PathBuf {
    let hardware = gpu.map_or("cpu".to_owned(), slug);
    Path::new(FOLDER).join(format!("{case}@{hardware}.snap"))
}

/// Returns the path of the answers' baseline that goes with the snapshot at `path`.
pub fn answers_path(snapshot: &Path) -> PathBuf {
    snapshot.with_extension(answers::EXTENSION)
}

pub fn is_answers(path: &Path) -> bool {
    path.to_string_lossy().ends_with(answers::EXTENSION)
}

/// Returns the case that the snapshot at a relative `path` belongs to.
pub fn case_of(path: &Path) -> Option<&str> {
    Some(path.strip_prefix(FOLDER).ok()?.to_str()?.rsplit_once('@')?.0)
}

pub fn candidate_path(stored: &Path) -> PathBuf {
    let mut path = stored.as_os_str().to_owned();
    path.push(".new");
    path.into()
}

/// Returns the relative paths of the snapshots and baselines of answers in `root`.
pub fn stored_in(root: &Path) -> Vec<PathBuf> {
    files_with_suffix(root, "")
}

/// Returns the relative paths of those for which `root` holds a candidate.
pub fn pending_in(root: &Path) -> Vec<PathBuf> {
    files_with_suffix(root, ".new").into_iter().map(|path| path.with_extension("")).collect()
}

fn files_with_suffix(root: &Path, suffix: &str) -> Vec<PathBuf> {
    let endings = ["snap", answers::EXTENSION].map(|extension| format!(".{extension}{suffix}"));
    let entries = WalkDir::new(root.join(FOLDER)).sort_by_file_name().into_iter().flatten();
    // An editor's lock file is a link to nowhere.
    let files = entries.filter(|entry| entry.path().is_file());
    let paths = files
        .filter(|entry| endings.iter().any(|it| entry.file_name().to_string_lossy().ends_with(it)));
    paths.filter_map(|entry| Some(entry.path().strip_prefix(root).ok()?.to_owned())).collect()
}

/// A suite's snapshots, as one run treats them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SuiteSnapshots {
    pub suite: PathBuf,
    /// True if a missing snapshot is a change, and no candidate is left in the suite.
    pub locked: bool,
    /// True if the run uses another engine than the cases name. It then leaves the suite alone.
    pub other_engine: bool,
    pub tolerances: Tolerances,
    /// True if the command line describes the cases, so that none of the stored files is theirs.
    pub is_transient: bool,
    #[serde(skip)]
    pub last_read: LastRead,
}

/// The baseline that was read last. A case asks for its own before its boot, for its checks and for
/// its verdict. Only one is kept, since all of a suite's may not fit in memory.
pub type LastRead = Arc<Mutex<Option<(FileVersion, CaseAnswers)>>>;
/// A file's path, and its inode and time of change if it exists. `accept` may replace it during a run.
type FileVersion = (PathBuf, Option<(u64, i64, i64)>);

impl SuiteSnapshots {
    /// Fails, before anything boots, if a snapshot of a case that runs here cannot be read.
    pub fn verify(&self, plan: &[PlannedCase]) -> Result<()> {
        let cases: HashSet<&str> =
            plan.iter().filter(|it| it.runs_here()).map(PlannedCase::name).collect();
        for path in stored_in(&self.suite).into_iter().filter(|_| !self.is_transient) {
            if case_of(&path).is_some_and(|case| cases.contains(case)) {
                if is_answers(&path) {
                    self.answers(&path)?;
                } else {
                    Snapshot::load(&self.suite.join(path))?;
                }
            }
        }
        Ok(())
    }

    pub fn baseline(&self, case: &str, gpu: Option<&str>) -> Result<Baseline> {
        if self.is_transient {
            return Ok(Baseline { is_transient: true, ..Baseline::default() });
        }
        let path = path_of(case, gpu);
        let file = self.suite.join(&path);
        // A snapshot that cannot be reached must not pass for one that does not exist.
        let exists =
            file.try_exists().with_context(|| format!("cannot read {}", file.display()))?;
        let stored = exists.then(|| Snapshot::load(&file)).transpose()?;
        let answers_path = answers_path(&path);
        let answers = self.answers(&answers_path)?;
        let Self { locked, tolerances, .. } = *self;
        Ok(Baseline {
            path,
            stored,
            locked,
            answers_path,
            answers,
            tolerances,
            ..Baseline::default()
        })
    }

    fn answers(&self, path: &Path) -> Result<CaseAnswers> {
        let fix = |error| {
            anyhow!("{error:#}; restore it from Git, or delete it and accept the next run's")
        };
        let mut last_read = self.last_read.lock().unwrap_or_else(PoisonError::into_inner);
        let file = self.suite.join(path);
        let stamp = file.metadata().ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec()));
        let version = (path.to_owned(), stamp);
        let answers = match last_read.take().filter(|(known, _)| *known == version) {
            Some((_, answers)) => answers,
            None => answers::load(&file).map_err(fix)?,
        };
        *last_read = Some((version, answers.clone()));
        Ok(answers)
    }

    /// Leaves tonight's candidates beside the case's snapshot at `path`, and deletes stale ones. A locked
    /// run writes none, and keeps one only if it saw the same.
    pub fn propose(
        &self,
        path: &Path,
        snapshot: Option<&Snapshot>,
        answers: Option<&CaseAnswers>,
    ) -> Result<()> {
        if self.other_engine || self.is_transient {
            return Ok(());
        }
        let [snapshot_file, answers_file] =
            [path, &answers_path(path)].map(|stored| self.suite.join(candidate_path(stored)));
        let is_same_warmup = |new: &Snapshot| {
            let is_same = |old| snapshot::diff(new, &old, self.tolerances.kv_cache).is_empty();
            Snapshot::load(&snapshot_file).is_ok_and(is_same)
        };
        let is_same_record =
            |new: &CaseAnswers| answers::load(&answers_file).is_ok_and(|old| old == *new);
        // Both go first, so that a full disk cannot leave an older candidate for `accept` to take.
        if !(self.locked && snapshot.is_some_and(is_same_warmup)) {
            remove_if_there(&snapshot_file)?;
        }
        if !(self.locked && answers.is_some_and(is_same_record)) {
            remove_if_there(&answers_file)?;
        }
        if self.locked {
            return Ok(());
        }
        if let Some(snapshot) = snapshot {
            write_atomically(&snapshot_file, snapshot.render(case_of(path).unwrap_or_default()))?;
        }
        answers.map_or(Ok(()), |record| answers::save(&answers_file, record))
    }
}

fn remove_if_there(file: &Path) -> Result<()> {
    if file.exists() {
        std::fs::remove_file(file).with_context(|| format!("cannot remove {}", file.display()))?;
    }
    Ok(())
}

/// Writes a candidate into a run folder, for `accept --from`. `path` is the snapshot's.
pub fn write_candidate(run_folder: &Path, path: &Path, candidate: &Snapshot) -> Result<()> {
    let text = candidate.render(case_of(path).unwrap_or_default());
    write_atomically(&run_folder.join(candidate_path(path)), text)
}

/// A candidate that has been read and found sound.
pub struct Candidate {
    pub path: PathBuf,
    text: Vec<u8>,
    /// This is `None` for a baseline of answers, which is always replaced whole.
    snapshot: Option<Snapshot>,
}

impl Candidate {
    /// Reads the candidate that the suite or run folder `root` holds for the snapshot at `path`.
    pub fn read(root: &Path, path: &Path) -> Result<Self> {
        // A run folder comes from elsewhere, and must not choose where we write.
        let stays_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
        let is_snapshot = case_of(path).is_some()
            && (is_answers(path) || path.extension().is_some_and(|it| it == "snap"));
        ensure!(stays_inside && is_snapshot, "{} is not the path of a snapshot", path.display());
        let file = root.join(candidate_path(path));
        let snapshot = if is_answers(path) {
            answers::load(&file).map(|_| None)?
        } else {
            Some(Snapshot::load(&file)?)
        };
        let text =
            std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        Ok(Self { path: path.to_owned(), text, snapshot })
    }

    /// Makes it the baseline of `suite` in one step, and returns true if that changed anything.
    pub fn accept(&self, suite: &Path, kv_tolerance: f64) -> Result<bool> {
        let file = suite.join(&self.path);
        let text = self.replacement(&file, kv_tolerance);
        if let Some(text) = &text {
            write_durably(&file, text)?;
        }
        // This comes last, so that after a kill the candidate can be accepted again.
        let _ = std::fs::remove_file(candidate_path(&file));
        Ok(text.is_some())
    }

    /// Returns what `file` is to hold, unless it holds that already.
    fn replacement(&self, file: &Path, kv_tolerance: f64) -> Option<Vec<u8>> {
        let Some(snapshot) = &self.snapshot else {
            let is_stored =
                std::fs::read(file).is_ok_and(|stored| decode(&stored) == decode(&self.text));
            return (!is_stored).then(|| self.text.clone());
        };
        // A baseline that is missing or damaged is replaced whole.
        let Ok(old) = Snapshot::load(file) else { return Some(self.text.clone()) };
        match snapshot::updated(&old, snapshot, kv_tolerance) {
            new if new == old => None,
            new if new == *snapshot => Some(self.text.clone()),
            new => Some(new.render(case_of(&self.path).unwrap_or_default()).into()),
        }
    }
}
