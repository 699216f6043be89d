//! Removes old run folders.

use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use runner::support::cleanup::Cleanup;
use walkdir::WalkDir;

use super::files;
use super::load::is_report;

/// Removes each run folder in `runs` in which nothing has changed since `cutoff`.
pub fn prune_runs(runs: &Path, cutoff: SystemTime) -> Result<Cleanup> {
    let mut cleanup = Cleanup::default();
    // A link leads to a folder that the user keeps elsewhere, so it is not followed.
    let entries = WalkDir::new(runs).min_depth(1).max_depth(1).sort_by_file_name();
    for entry in entries.into_iter().flatten().filter(|entry| entry.file_type().is_dir()) {
        let folder = entry.path();
        let name = folder.display().to_string();
        if has_changed_since(folder, cutoff) {
            continue;
        }
        if !holds_run(folder) {
            cleanup.unreadable.push((name, "it has no readable report of warmcheck's".to_owned()));
            continue;
        }
        let Some(_locks) = lock_unused(folder) else {
            cleanup.in_use.push(name);
            continue;
        };
        std::fs::remove_dir_all(folder).with_context(|| format!("cannot remove {name}"))?;
        cleanup.removed.push(name);
    }
    Ok(cleanup)
}

/// Under nextest, a run's folder holds a run folder for each case.
fn with_subfolders(folder: &Path) -> impl Iterator<Item = walkdir::DirEntry> {
    WalkDir::new(folder).max_depth(1).into_iter().flatten().filter(|it| it.file_type().is_dir())
}

fn holds_run(folder: &Path) -> bool {
    with_subfolders(folder).any(|it| {
        is_report(&it.path().join(files::JSON)) || is_report(&it.path().join(files::STARTED))
    })
}

/// A file that cannot be read counts as changed, so that its folder is kept.
fn has_changed_since(folder: &Path, cutoff: SystemTime) -> bool {
    let changed = |entry: Result<walkdir::DirEntry, walkdir::Error>| {
        entry.ok()?.metadata().ok()?.modified().ok()
    };
    WalkDir::new(folder).into_iter().any(|entry| changed(entry).is_none_or(|time| time >= cutoff))
}

fn lock_unused(folder: &Path) -> Option<Vec<File>> {
    let mut locks = Vec::new();
    for entry in with_subfolders(folder) {
        let lock = File::open(entry.path()).ok()?;
        // NFS cannot lock a folder this way. There its age alone decides.
        if matches!(lock.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            return None;
        }
        locks.push(lock);
    }
    Some(locks)
}
