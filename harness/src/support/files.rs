//! Writing files so that a crash leaves the old content or the new, never half of it.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

/// Replaces `path` in one step, making its folder if needed.
pub fn write_atomically(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    staged(path, content.as_ref(), 0o666)
        .and_then(|file| Ok(file.persist(path).map(drop)?))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Like [`write_atomically`], and on the disk before it returns: for what cannot be made again.
pub fn write_durably(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    staged(path, content.as_ref(), 0o666)
        .and_then(|file| {
            file.as_file().sync_data()?;
            Ok(file.persist(path).map(drop)?)
        })
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Like [`write_atomically`], for a script.
pub fn write_executable(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    staged(path, content.as_ref(), 0o777)
        .and_then(|file| Ok(file.persist(path).map(drop)?))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Writes `path` unless it exists, and says whether it did.
pub fn write_new(path: &Path, content: impl AsRef<[u8]>) -> Result<bool> {
    if path.symlink_metadata().is_ok() {
        return Ok(false);
    }
    staged(path, content.as_ref(), 0o666)
        .and_then(|file| match file.persist_noclobber(path) {
            Ok(_) => Ok(true),
            Err(failure) if failure.error.kind() == std::io::ErrorKind::AlreadyExists => Ok(false),
            Err(failure) => Err(failure.error),
        })
        .with_context(|| format!("cannot write {}", path.display()))
}

fn staged(path: &Path, content: &[u8], mode: u32) -> std::io::Result<tempfile::NamedTempFile> {
    let folder = folder_of(path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new()
        .prefix(".warmcheck-")
        .permissions(std::fs::Permissions::from_mode(mode))
        .tempfile_in(folder)?;
    file.as_file_mut().write_all(content)?;
    Ok(file)
}

/// The folder that holds `path`: `.` for a bare file name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
