//! Where answers are kept: a case's own in its folder, and its baseline beside its snapshot.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use model::answers_file::{parse, write};
use model::support::files::{stays_inside, stream_atomically};
use model::support::text::read_text;
use model::{CaseAnswers, CaseResult, case_files};

/// A baseline's name ends so, where its snapshot's ends in `snap`.
pub const EXTENSION: &str = "answers.jsonl";
const LARGEST_FILE: u64 = 2 << 30;

/// Returns no answers if there is no such file. One that cannot be reached is an error.
pub fn load(file: &Path) -> Result<CaseAnswers> {
    let cannot_read = || format!("cannot read {}", file.display());
    if !file.try_exists().with_context(cannot_read)? {
        return Ok(CaseAnswers::default());
    }
    parse(&read_text(file, LARGEST_FILE)?).with_context(cannot_read)
}

pub fn save(file: &Path, answers: &CaseAnswers) -> Result<()> {
    stream_atomically(file, |out| write(answers, out))
}

/// Returns the file of a stored result's answers. A folder that leads outside the run counts as none.
pub fn file_of(result: &CaseResult, run_folder: &Path) -> Option<PathBuf> {
    let own = result.folder.as_ref().filter(|folder| stays_inside(folder))?;
    Some(run_folder.join(own).join(case_files::ANSWERS))
}

/// Gives each check and probe of a stored result the answers that its case's folder holds. It fails if they are
/// gone, since two results without any would seem to have the same.
pub fn attach(result: &mut CaseResult, run_folder: &Path) -> Result<()> {
    let Some(file) = file_of(result, run_folder).filter(|_| result.has_answers) else {
        return Ok(());
    };
    let answers = load(&file)?;
    anyhow::ensure!(
        !answers.is_empty(),
        "{} is missing; keep a run's folder whole",
        file.display()
    );
    for check in &mut result.checks {
        check.recorded =
            answers.checks.iter().find(|recorded| recorded.name == check.name).cloned();
    }
    result.probes = answers.probes;
    Ok(())
}
