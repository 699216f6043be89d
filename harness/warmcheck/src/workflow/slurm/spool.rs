//! A job's own folder, and moving what it wrote into the run's.

use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::{Context, Result};
use model::support::files::folder_of;
use model::support::text::decode;
use model::{RunReport, case_files};
use runner::support::process::failure_lines;
use walkdir::WalkDir;

use crate::store::{self, RunFolder, files};

const LOG: &str = "slurm.log";

pub struct Spool {
    /// The path is absolute.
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

    pub fn spec(&self) -> PathBuf {
        self.folder.join("job.json")
    }

    pub fn run_folder(&self, side: usize) -> PathBuf {
        self.folder.join(format!("side-{side}"))
    }

    /// Returns the report of each of the job's `sides`, once it has written all.
    pub fn reports(&self, sides: usize) -> Option<Vec<RunReport>> {
        let read = |side| {
            // Listing a folder makes NFS forget that a file was missing from it.
            for folder in [self.folder.clone(), self.run_folder(side)] {
                let _ = std::fs::read_dir(folder).map(Iterator::count);
            }
            store::load_run(&self.run_folder(side).join(files::JSON)).ok()
        };
        (0..sides).map(read).collect()
    }

    fn log_end(&self) -> Option<String> {
        let (mut file, mut bytes) = (std::fs::File::open(self.log()).ok()?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(8192))).ok()?;
        file.read_to_end(&mut bytes).ok()?;
        Some(decode(String::from_utf8_lossy(&bytes).as_bytes()))
    }

    /// Returns the last progress line of the case `name`, without its time.
    pub fn activity(&self, name: &str) -> Option<String> {
        let (log, mark) = (self.log_end()?, format!("] {name}: "));
        let lines = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        lines.rev().find_map(|line| Some(line.split_once(&mark)?.1.to_owned()))
    }

    /// Returns why a job that ran left no report.
    pub fn failure_text(&self) -> String {
        let Some(log) = self.log_end() else {
            return "it wrote no log either; is --out on a file system that the nodes share?"
                .into();
        };
        failure_lines(&log).unwrap_or_else(|| "it printed nothing".to_owned())
    }

    /// Moves the logs and candidates of one side into `run`, and adds the job's own log for `case`.
    pub fn move_files(&self, side: usize, case: &str, run: &RunFolder) -> Result<()> {
        let source = self.run_folder(side);
        let make_parent = |to: &PathBuf| std::fs::create_dir_all(folder_of(to));
        // The job's own reports lie at the top, and its results are written anew.
        let entries: Vec<_> = WalkDir::new(&source).min_depth(2).into_iter().flatten().collect();
        for entry in entries {
            if entry.file_type().is_file() && entry.file_name() != case_files::RESULT {
                let to = run.path.join(entry.path().strip_prefix(&source)?);
                let moved = make_parent(&to).and_then(|()| std::fs::rename(entry.path(), &to));
                moved.with_context(|| format!("cannot write {}", to.display()))?;
            }
        }
        if self.log().exists() {
            let to = run.path.join(RunFolder::of_case(case)).join(LOG);
            let copied = make_parent(&to).and_then(|()| std::fs::copy(self.log(), &to));
            copied.with_context(|| format!("cannot write {}", to.display()))?;
        }
        Ok(())
    }
}
