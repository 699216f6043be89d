//! Temporary folders that `warmcheck clean` finds if their owner was killed.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

const PREFIX: &str = "warmcheck-scratch-";

/// A temporary folder that is locked while it is in use, and removed when this value is dropped.
#[derive(Debug)]
pub struct Scratch {
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let make = || -> std::io::Result<Self> {
            let folder = tempfile::Builder::new().prefix(PREFIX).tempdir()?;
            let lock = File::open(folder.path())?;
            lock.lock()?;
            Ok(Self { folder, _lock: lock })
        };
        let parent = std::env::temp_dir();
        make().with_context(|| {
            format!("cannot make a folder in {}; set TMPDIR to another", parent.display())
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Removes this user's scratch folders that no running warmcheck holds, and returns their paths.
pub fn sweep() -> Result<Vec<PathBuf>> {
    // Where the temporary folder cannot be listed, nothing can have been left in it.
    let Ok(entries) = std::env::temp_dir().read_dir() else { return Ok(Vec::new()) };
    let user = nix::unistd::geteuid().as_raw();
    let mut removed = Vec::new();
    for entry in entries.flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user);
        let path = entry.path();
        if is_ours && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok()) {
            std::fs::remove_dir_all(&path)
                .with_context(|| format!("cannot remove {}", path.display()))?;
            removed.push(path);
        }
    }
    Ok(removed)
}
