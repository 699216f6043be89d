//! Writing files so that a crash leaves the old content or the new, never half of it.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// Replaces `path` in one step, making its folder if needed.
pub fn write_atomically(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    write(path, content.as_ref(), 0o666, |file| replace(file, path))
}

/// Replaces `path` in one step and syncs it to the disk, for content that cannot be made again.
pub fn write_durably(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    write(path, content.as_ref(), 0o666, |file| {
        file.as_file().sync_data()?;
        replace(file, path)
    })
}

/// Replaces `path` in one step with an executable file.
pub fn write_executable(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    write(path, content.as_ref(), 0o777, |file| replace(file, path))
}

/// Writes `path` unless it exists, and says whether it did.
pub fn write_new(path: &Path, content: impl AsRef<[u8]>) -> Result<bool> {
    if path.symlink_metadata().is_ok() {
        return Ok(false);
    }
    write(path, content.as_ref(), 0o666, |file| match file.persist_noclobber(path) {
        Ok(_) => Ok(true),
        Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(failure) => Err(failure.error),
    })
}

/// Writes a file beside `path`, which `put_in_place` then moves there.
fn write<T>(
    path: &Path,
    content: &[u8],
    mode: u32,
    put_in_place: impl FnOnce(NamedTempFile) -> io::Result<T>,
) -> Result<T> {
    let attempt = || {
        let folder = folder_of(path);
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new()
            .prefix(".warmcheck-")
            .permissions(std::fs::Permissions::from_mode(mode))
            .tempfile_in(folder)?;
        file.as_file_mut().write_all(content)?;
        put_in_place(file)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

fn replace(file: NamedTempFile, path: &Path) -> io::Result<()> {
    Ok(file.persist(path).map(drop)?)
}

/// Returns true if `path` is relative and leads to no parent.
pub fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Returns the folder that holds `path`, which is `.` for a bare file name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
