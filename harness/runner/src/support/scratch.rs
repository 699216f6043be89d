//! Temporary folders that `warmcheck clean` finds if their owner was killed.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::cleanup::Cleanup;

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

/// Removes this user's scratch folders that no running warmcheck holds.
pub fn sweep() -> Result<Cleanup> {
    let mut cleanup = Cleanup::default();
    let user = nix::unistd::geteuid().as_raw();
    for entry in std::env::temp_dir().read_dir().into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user);
        if !is_ours {
            continue;
        }
        let name = entry.path().display().to_string();
        match File::open(entry.path()) {
            Ok(folder) if folder.try_lock().is_ok() => {
                std::fs::remove_dir_all(entry.path())
                    .with_context(|| format!("cannot remove {name}"))?;
                cleanup.removed.push(name);
            }
            Ok(_) => {}
            Err(error) => cleanup.unreadable.push((name, error.to_string())),
        }
    }
    Ok(cleanup)
}
