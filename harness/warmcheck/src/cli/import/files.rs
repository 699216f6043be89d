//! The files that `import` reads and rewrites: its input, the suite's cases and its shared engines.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use import::{Destination, Input, MAX_FILE_BYTES, SharedEngines, StoredCase};
use model::support::files::{folder_of, write_durably};
use model::support::places::{absolute, resolve};
use model::support::text::{read_limited, read_text, sanitize};
use suite::SUITE_FILE;

use crate::output::out;

pub struct CaseFile {
    pub path: PathBuf,
    pub case: StoredCase,
}

impl CaseFile {
    /// Returns `None` if the case was not imported from a file.
    pub fn source_path(&self) -> Option<PathBuf> {
        let file = self.case.source.as_ref().map(|it| &it.file).filter(|file| *file != "-")?;
        Some(resolve(folder_of(&self.path), file))
    }
}

/// Returns the suite's cases, and a message for each file that could not be read.
pub fn read_cases(suite: &Path) -> Result<(Vec<CaseFile>, Vec<String>)> {
    let (mut files, mut unreadable) = (Vec::new(), Vec::new());
    for (_, path) in suite::case_files(suite)? {
        let place = destination(suite, folder_of(&path));
        match read_text(&path, MAX_FILE_BYTES).and_then(|text| StoredCase::parse(&text, place)) {
            Ok(case) => files.push(CaseFile { path, case }),
            Err(error) => unreadable.push(format!("{}: {error:#}", path.display())),
        }
    }
    Ok((files, unreadable))
}

/// Describes the place of a case that lies in `folder`.
pub fn destination(suite: &Path, folder: &Path) -> Destination {
    let suite = absolute(suite);
    // Above a link, `..` is not the folder that holds it.
    let project = if suite.is_symlink() { &suite } else { folder_of(&suite) };
    Destination {
        folder: absolute(folder),
        project: Some(project.to_owned()),
        home: std::env::home_dir(),
    }
}

pub fn is_piped(file: &Path) -> bool {
    file == Path::new("-")
}

pub fn cannot_import(file: &Path) -> String {
    let name = if is_piped(file) { "standard input".into() } else { file.to_string_lossy() };
    format!("cannot import {}", sanitize(&name))
}

pub fn read_input(file: &Path) -> Result<Input> {
    let text = if is_piped(file) {
        read_limited(std::io::stdin(), MAX_FILE_BYTES).with_context(|| cannot_import(file))?
    } else {
        read_text(file, MAX_FILE_BYTES)?
    };
    Ok(Input { text, path: absolute(file), services: Vec::new() })
}

pub fn read_engines(suite: &Path) -> Result<SharedEngines> {
    let path = suite.join(SUITE_FILE);
    let text = if path.exists() { read_text(&path, MAX_FILE_BYTES)? } else { String::new() };
    SharedEngines::parse(&text)
}

pub fn write_engines(suite: &Path, engines: &SharedEngines) -> Result<()> {
    let Some(text) = engines.changed_text() else { return Ok(()) };
    let path = suite.join(SUITE_FILE);
    write_durably(&path, text)?;
    out(format_args!("updated the engines of {}", path.display()));
    Ok(())
}
