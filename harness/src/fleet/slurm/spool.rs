//! A job's own folder, and moving what it wrote into the run's.

use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::outcome::{CaseResult, RunReport, case_files};
use crate::report::{self, files};
use crate::run::RunFolder;
use crate::support::files::{folder_of, write_atomically};
use crate::support::process::failure_lines;
use crate::support::text::decode;

const LOG: &str = "slurm.log";

pub struct Spool {
    /// Absolute.
    pub folder: PathBuf,
    pub pins: Option<PathBuf>,
}

impl Spool {
    pub fn script(&self) -> PathBuf {
        self.folder.join("job.sh")
    }

    pub fn log(&self) -> PathBuf {
        self.folder.join(LOG)
    }

    pub fn run_folder(&self) -> PathBuf {
        self.folder.join("run")
    }

    /// What the job reported at its end.
    pub fn report(&self) -> Option<RunReport> {
        // Listing a folder makes NFS forget that a file was missing from it.
        for folder in [self.folder.clone(), self.run_folder()] {
            let _ = std::fs::read_dir(folder).map(Iterator::count);
        }
        report::load_run(&self.run_folder().join(files::JSON)).ok()
    }

    fn log_end(&self) -> Option<String> {
        let (mut file, mut bytes) = (std::fs::File::open(self.log()).ok()?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(8192))).ok()?;
        file.read_to_end(&mut bytes).ok()?;
        Some(decode(String::from_utf8_lossy(&bytes).as_bytes()))
    }

    /// The last progress line of the case `name`, without its time.
    pub fn activity(&self, name: &str) -> Option<String> {
        let (log, mark) = (self.log_end()?, format!("] {name}: "));
        let lines = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        lines.rev().find_map(|line| Some(line.split_once(&mark)?.1.to_owned()))
    }

    /// Why a job that ran left no report.
    pub fn last_words(&self) -> String {
        match self.log_end() {
            Some(log) => failure_lines(&log).unwrap_or_else(|| "it printed nothing".to_owned()),
            None => {
                "nor did it write a log; is --out on a file system that the nodes share?".into()
            }
        }
    }

    /// Moves the job's logs and candidates into `run`, and stores `result` there.
    pub fn deliver(&self, result: &mut CaseResult, run: &RunFolder) -> Result<()> {
        let own = RunFolder::of_case(&result.name);
        // An earlier run's log must not pass for that of a job that never booted.
        let _ = std::fs::remove_file(run.log_of(&result.name));
        let source = self.run_folder();
        // The job's own reports lie at the top.
        let entries = WalkDir::new(&source).min_depth(2).into_iter().flatten();
        let mut moves = Vec::new();
        for file in entries.filter(|entry| entry.file_type().is_file()).map(|it| it.into_path()) {
            if !file.ends_with(case_files::RESULT) {
                moves.push((run.path.join(file.strip_prefix(&source)?), file));
            }
        }
        moves.extend(self.log().exists().then(|| (run.path.join(&own).join(LOG), self.log())));
        for (to, from) in moves {
            std::fs::create_dir_all(folder_of(&to))
                .and_then(|()| std::fs::rename(from, &to))
                .with_context(|| format!("cannot write {}", to.display()))?;
        }
        let file = run.path.join(&own).join(case_files::RESULT);
        result.folder = Some(own);
        write_atomically(&file, serde_json::to_vec_pretty(result)?)
    }
}
