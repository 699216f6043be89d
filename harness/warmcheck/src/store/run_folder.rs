//! A run folder, filled as the cases end.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use model::support::files::{stays_inside, write_atomically, write_executable, write_new};
use model::{CaseResult, case_files};
use serde::Serialize;

use super::files;
use super::load::load_run;

const HOME: &str = ".warmcheck";
const MAX_MEDIA_BYTES: u64 = 25 << 20;

#[derive(Debug, Clone)]
pub struct RunFolder {
    pub path: PathBuf,
    /// `warmcheck clean` leaves a folder alone while this is held.
    _lock: Option<Arc<File>>,
}

impl RunFolder {
    /// Takes a folder as it is.
    pub fn at(path: PathBuf) -> Self {
        let lock = File::open(&path).ok().filter(|folder| folder.try_lock_shared().is_ok());
        Self { path, _lock: lock.map(Arc::new) }
    }

    /// Returns a path in the project's own folder for results, which git ignores.
    pub fn default_path(name: &str) -> Result<PathBuf> {
        let advice = || "results need a folder to go to; name one with --out";
        write_new(&Path::new(HOME).join(".gitignore"), "*\n").with_context(advice)?;
        Ok(Path::new(HOME).join(name))
    }

    /// Returns the folder that holds the runs which were given no `--out`.
    pub fn default_runs() -> PathBuf {
        Path::new(HOME).join("runs")
    }

    /// Opens `out`, or else a new folder named for this moment, and removes any earlier results.
    pub fn open(out: Option<PathBuf>) -> Result<Self> {
        let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H-%M-%SZ");
        let path = match out {
            Some(path) => path,
            None => Self::default_path(&format!("runs/{now}-{}", std::process::id()))?,
        };
        let made = std::fs::create_dir_all(&path);
        let folder = Self::at(path);
        // This is found now, before any GPU time is spent on results that cannot be kept.
        made.and_then(|()| tempfile::tempfile_in(&folder.path))
            .and_then(|_| folder.remove_earlier_run())
            .with_context(|| {
                format!("cannot write to {}; name another folder with --out", folder.path.display())
            })?;
        Ok(folder)
    }

    /// If this run is killed, the last one's results must not pass for its own.
    fn remove_earlier_run(&self) -> std::io::Result<()> {
        let reports = [files::JSON, files::JUNIT, files::SUMMARY, files::PAGE, files::STARTED];
        let mut stale = Vec::from(reports.map(PathBuf::from));
        // Only the files that a readable report names are removed, since others may be the user's.
        for case in load_run(&self.path).map(|run| run.cases).unwrap_or_default() {
            let own = [
                case_files::RESULT,
                case_files::SERVER_LOG,
                case_files::ANSWERS,
                case_files::PACKAGES,
                case_files::REPRODUCE,
            ];
            let of_commands = case.checks.iter().filter_map(|check| check.output_file.as_deref());
            let own =
                own.map(Path::new).into_iter().chain(of_commands.filter(|it| it.is_relative()));
            stale.extend(own.map(|file| Self::of_case(&case.name).join(file)));
        }
        stale.retain(|file| stays_inside(file));
        for file in stale.iter().map(|file| self.path.join(file)).filter(|file| file.is_file()) {
            std::fs::remove_file(file)?;
        }
        Ok(())
    }

    /// Records what the folder's report would say if the run were killed now.
    pub fn mark_started(&self, report: &impl Serialize) -> Result<()> {
        write_atomically(&self.path.join(files::STARTED), serde_json::to_vec(report)?)
    }

    /// Removes that record, once the report has been written.
    pub fn mark_ended(&self) {
        // A failure is harmless, since the file is ignored once there is a report.
        let _ = std::fs::remove_file(self.path.join(files::STARTED));
    }

    /// Returns a case's folder, relative to the run folder.
    pub fn of_case(name: &str) -> PathBuf {
        Path::new(files::CASES).join(name.trim_start_matches('/'))
    }

    /// Returns the folder of a case's `round`, counted from 0. Later rounds only measure again.
    pub fn of_round(name: &str, round: usize) -> PathBuf {
        match round {
            0 => Self::of_case(name),
            _ => Path::new(&format!("repeat-{round}")).join(Self::of_case(name)),
        }
    }

    pub fn log_of(&self, name: &str, round: usize) -> PathBuf {
        self.path.join(Self::of_round(name, round)).join(case_files::SERVER_LOG)
    }

    pub fn answers_of(&self, name: &str, round: usize) -> PathBuf {
        self.path.join(Self::of_round(name, round)).join(case_files::ANSWERS)
    }

    /// Gives a case the log of the boot that it shared with `first`.
    pub fn share_log(&self, first: &str, name: &str) -> Result<()> {
        let (from, to) = (self.log_of(first, 0), self.log_of(name, 0));
        // If an earlier file stays, the link fails and the copy replaces it.
        let _ = std::fs::remove_file(&to);
        std::fs::create_dir_all(self.path.join(Self::of_case(name)))
            .and_then(|()| {
                std::fs::hard_link(&from, &to).or_else(|_| std::fs::copy(&from, &to).map(drop))
            })
            .with_context(|| format!("cannot write {}", to.display()))
    }

    /// Keeps the log of an attempt that another is about to follow.
    pub fn set_log_aside(&self, name: &str, attempt: usize) {
        let log = self.log_of(name, 0);
        // An attempt that never launched has none.
        let _ = std::fs::rename(&log, log.with_extension(format!("attempt-{attempt}.log")));
    }

    /// Writes a masked result and what belongs beside it, and records where they are in the result.
    pub fn save(&self, result: &mut CaseResult, round: usize, script: Option<&str>) -> Result<()> {
        let relative = Self::of_round(&result.name, round);
        let folder = self.path.join(&relative);
        let media = result.checks.iter_mut().flat_map(|check| &mut check.media);
        for (number, file_path) in (1..).zip(media) {
            let name =
                format!("failed-{number}-{}", file_path.file_name().unwrap_or_default().display());
            // A file that is large or gone stays in the result under its own path.
            if file_path.metadata().is_ok_and(|file| file.len() <= MAX_MEDIA_BYTES)
                && let Ok(content) = std::fs::read(&file_path)
            {
                write_atomically(&folder.join(&name), content)?;
                *file_path = relative.join(name);
            }
        }
        if let Some(build) = result.engine.as_ref().filter(|build| !build.packages.is_empty()) {
            let lines = build.packages.iter().map(|(name, version)| format!("{name}=={version}\n"));
            write_atomically(&folder.join(case_files::PACKAGES), lines.collect::<String>())?;
        }
        if let Some(script) = script {
            write_executable(&folder.join(case_files::REPRODUCE), script)?;
        }
        self.write_result(result, relative)
    }

    /// Writes only the result, into the folder `relative` that holds its other files.
    pub fn write_result(&self, result: &mut CaseResult, relative: PathBuf) -> Result<()> {
        let file = self.path.join(&relative).join(case_files::RESULT);
        result.folder = Some(relative);
        write_atomically(&file, serde_json::to_vec_pretty(result)?)
    }
}
