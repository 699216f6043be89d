//! The variables and files that an input refers to.

use std::path::Path;

use anyhow::{Result, ensure};
use model::support::text::read_text;

pub const MAX_FILE_BYTES: u64 = 1 << 20;

pub trait HostEnv {
    fn variable(&self, name: &str) -> Option<String>;
    fn read(&self, path: &Path) -> Result<String>;
    fn exists(&self, path: &Path) -> bool;
}

pub struct ThisMachine;

impl HostEnv for ThisMachine {
    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn read(&self, path: &Path) -> Result<String> {
        // Opening a pipe would wait for ever.
        ensure!(path.is_file(), "there is no file {}", path.display());
        read_text(path, MAX_FILE_BYTES)
    }

    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }
}
