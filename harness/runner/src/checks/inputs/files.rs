//! Finds and reads the files that a check names, and says what is wrong with them.

use std::path::{Path, PathBuf};

use model::support::places;
use model::support::text::{RefusedText, closest, read_text};

/// What is wrong with a file, and how to correct it.
#[derive(Debug)]
pub struct InputError {
    pub message: String,
    fix: Fix,
}

#[derive(Debug)]
enum Fix {
    Advice(String),
    /// The fix is a similar name. Finding it lists a folder, so that waits until the error is
    /// shown.
    Find(PathBuf),
}

impl InputError {
    pub fn new(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { message: message.into(), fix: Fix::Advice(fix.into()) }
    }

    pub fn of(path: &Path, what: &str, fix: &str) -> Self {
        Self::new(format!("{} {what}", path.display()), fix)
    }

    pub fn unreadable(path: &Path, error: &anyhow::Error) -> Self {
        if path.try_exists().is_ok_and(|exists| !exists) {
            let message = format!("{} does not exist", path.display());
            return Self { message, fix: Fix::Find(path.to_owned()) };
        }
        let (problem, fix) = match error.downcast_ref::<RefusedText>() {
            Some(refused) => (refused.problem.clone(), refused.fix),
            None => (error.root_cause().to_string(), "name a file that this user can read"),
        };
        Self::of(path, &format!("cannot be read: {problem}"), fix)
    }

    pub fn at(self, location: &str) -> Self {
        Self { message: format!("{location}: {}", self.message), ..self }
    }

    pub fn fix(&self) -> String {
        let path = match &self.fix {
            Fix::Advice(advice) => return advice.clone(),
            Fix::Find(path) => path,
        };
        let entries =
            path.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
        let names: Vec<String> =
            entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        match closest(&last_part(path), names.iter().map(String::as_str)) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => {
                "correct the path, which is relative to the file that it is written in".to_owned()
            }
        }
    }
}

/// Resolves a path as the user wrote it, which may be with the backslashes of Windows.
pub fn locate(folder: &Path, written: &str) -> PathBuf {
    let path = places::resolve(folder, written);
    if written.contains('\\') && !path.exists() {
        places::resolve(folder, &written.replace('\\', "/"))
    } else {
        path
    }
}

/// Returns the last part of a path, for a check's name.
pub fn last_part(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

pub fn read_input(path: &Path, max_bytes: u64) -> Result<String, InputError> {
    read_text(path, max_bytes).map_err(|error| InputError::unreadable(path, &error))
}

pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
