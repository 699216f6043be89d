//! The text to import, and the variables and files that it refers to.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use model::support::files::folder_of;
use model::support::text::read_text;

use super::placeholders::{is_known, resolve};

pub const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone)]
pub struct Input {
    pub text: String,
    /// Absolute. For standard input it is `-` in the current folder.
    pub path: PathBuf,
    /// If this names any services, the others are left out.
    pub services: Vec<String>,
}

impl Input {
    /// Relative paths start from this folder.
    pub(super) fn folder(&self) -> &Path {
        folder_of(&self.path)
    }

    pub(super) fn wants(&self, service: &str) -> bool {
        self.services.is_empty() || self.services.iter().any(|name| name == service)
    }
}

pub trait HostEnv {
    fn variable(&self, name: &str) -> Option<String>;
    fn read(&self, path: &Path) -> Result<String>;
    fn exists(&self, path: &Path) -> bool;
    /// Returns what lies in a folder, or nothing if there is no such folder.
    fn list(&self, folder: &Path) -> Vec<PathBuf>;
}

/// Says whether production has the file `path`, for a `script` that starts in `folder`. Returns `None`
/// if this machine cannot tell, since the file would not come with the input.
pub fn has_own_file(
    host_env: &dyn HostEnv,
    folder: &Path,
    script: &str,
    path: &Path,
) -> Option<bool> {
    let script = resolve(folder, script);
    let is_beside = path.starts_with(folder_of(&script)) && host_env.read(&script).is_ok();
    if host_env.read(path).is_ok() {
        return (is_beside || path.starts_with(folder)).then_some(true);
    }
    // A whole folder that is missing, such as `.venv`, is one that production makes for itself.
    let others = host_env.list(folder_of(path));
    let is_absent =
        !others.is_empty() && others.iter().all(|it| it.file_name() != path.file_name());
    (is_beside && is_absent && is_known(&path.to_string_lossy())).then_some(false)
}

pub struct ThisMachine;

impl HostEnv for ThisMachine {
    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn read(&self, path: &Path) -> Result<String> {
        // A link to /dev/null is how a drop-in of systemd is switched off.
        if path.canonicalize().is_ok_and(|target| target == Path::new("/dev/null")) {
            return Ok(String::new());
        }
        // Opening a pipe would wait for ever.
        ensure!(path.is_file(), "there is no file {}", path.display());
        read_text(path, MAX_FILE_BYTES)
    }

    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    }
}
