//! The text to import, and the variables and files that it refers to.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use model::support::files::folder_of;
use model::support::text::read_text;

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
