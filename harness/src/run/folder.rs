//! A run folder, filled as the cases end.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::outcome::{CaseResult, case_files};
use crate::report::{self, files};
use crate::support::files::{write_atomically, write_executable, write_new};

const HOME: &str = ".warmcheck";
const LARGEST_MEDIUM: u64 = 25 << 20;

#[derive(Debug, Clone)]
pub struct RunFolder {
    pub path: PathBuf,
}

impl RunFolder {
    /// A folder in this project's own, which git ignores.
    pub fn default_path(name: &str) -> Result<PathBuf> {
        let advice = || "results need a folder to go to; name one with --out";
        write_new(&Path::new(HOME).join(".gitignore"), "*\n").with_context(advice)?;
        Ok(Path::new(HOME).join(name))
    }

    /// `out`, or else a new folder named for this moment.
    pub fn open(out: Option<PathBuf>) -> Result<Self> {
        let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H-%M-%SZ");
        let path = match out {
            Some(path) => path,
            None => Self::default_path(&format!("runs/{now}-{}", std::process::id()))?,
        };
        let folder = Self { path };
        // Found now, before any GPU time is spent on results that cannot be kept.
        std::fs::create_dir_all(&folder.path)
            .and_then(|()| tempfile::tempfile_in(&folder.path))
            .with_context(|| {
                format!("cannot write to {}; name another folder with --out", folder.path.display())
            })?;
        folder.forget_earlier_run();
        Ok(folder)
    }

    /// If this run is killed, the last one's results must not pass for its own.
    fn forget_earlier_run(&self) {
        let Ok(earlier) = report::load_run(&self.path) else { return };
        let results =
            earlier.cases.iter().map(|case| Self::of_case(&case.name).join(case_files::RESULT));
        let reports = [files::JSON, files::JUNIT, files::SUMMARY, files::PAGE].map(PathBuf::from);
        for file in results
            .chain(reports)
            .filter(|file| !file.components().any(|part| part.as_os_str() == ".."))
        {
            let _ = std::fs::remove_file(self.path.join(file));
        }
    }

    /// Relative to the run folder.
    pub fn of_case(name: &str) -> PathBuf {
        Path::new("cases").join(name.trim_start_matches('/'))
    }

    pub fn log_of(&self, name: &str) -> PathBuf {
        self.path.join(Self::of_case(name)).join(case_files::SERVER_LOG)
    }

    /// Gives a case the log of the boot that it shared with `owner`.
    pub fn share_log(&self, owner: &str, name: &str) -> Result<()> {
        let (from, to) = (self.log_of(owner), self.log_of(name));
        let _ = std::fs::remove_file(&to);
        std::fs::create_dir_all(self.path.join(Self::of_case(name)))
            .and_then(|()| {
                std::fs::hard_link(&from, &to).or_else(|_| std::fs::copy(&from, &to).map(drop))
            })
            .with_context(|| format!("cannot write {}", to.display()))
    }

    /// Keeps the log of an attempt that another is about to follow.
    pub fn set_log_aside(&self, name: &str, attempt: usize) {
        let log = self.log_of(name);
        // An attempt that never launched has none.
        let _ = std::fs::rename(&log, log.with_extension(format!("attempt-{attempt}.log")));
    }

    /// Writes a masked result and what belongs beside it.
    pub fn save(&self, result: &mut CaseResult, script: Option<&str>) -> Result<()> {
        let relative = Self::of_case(&result.name);
        let folder = self.path.join(&relative);
        let media = result.checks.iter_mut().flat_map(|check| &mut check.media);
        for (number, medium) in media.enumerate() {
            let name = format!(
                "failed-{}-{}",
                number + 1,
                medium.file_name().unwrap_or_default().display()
            );
            let is_small = medium.metadata().is_ok_and(|file| file.len() <= LARGEST_MEDIUM);
            if let Some(content) = is_small.then(|| std::fs::read(&medium).ok()).flatten() {
                write_atomically(&folder.join(&name), content)?;
                *medium = relative.join(name);
            }
        }
        if let Some(build) = result.engine.as_ref().filter(|build| !build.packages.is_empty()) {
            let lines = build.packages.iter().map(|(name, version)| format!("{name}=={version}\n"));
            write_atomically(&folder.join(case_files::PACKAGES), lines.collect::<String>())?;
        }
        if let Some(script) = script {
            write_executable(&folder.join(case_files::REPRODUCE), script)?;
        }
        result.folder = Some(relative);
        write_atomically(&folder.join(case_files::RESULT), serde_json::to_vec_pretty(result)?)
    }
}
