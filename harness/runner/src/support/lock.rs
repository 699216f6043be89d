//! Locks between processes, released when their holder ends in any way.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use model::support::files::folder_of;

/// The lock is held until this is dropped.
#[derive(Debug)]
pub struct FileLock {
    file: File,
}

impl FileLock {
    /// Takes the lock, or returns `None` if another holds it.
    pub fn try_take(path: &Path) -> Result<Option<Self>> {
        Self::attempt(path, open_for_writing(path), File::try_lock)
    }

    /// Takes the lock along with others who share it, or returns `None` if one holds it alone.
    pub fn try_share(path: &Path) -> Result<Option<Self>> {
        // Sharing a lock needs only the right to read its file.
        let file = open_for_writing(path).or_else(|_| File::open(path));
        Self::attempt(path, file, File::try_lock_shared)
    }

    /// Sets the lock file's time to now, if it can.
    pub fn touch(&self) {
        // Unlike setting the time, this needs no ownership of the file.
        let _ = self.file.set_len(0);
    }

    fn attempt(
        path: &Path,
        file: io::Result<File>,
        lock: fn(&File) -> Result<(), TryLockError>,
    ) -> Result<Option<Self>> {
        let cannot_lock = || format!("cannot lock {}", path.display());
        let file = file.with_context(cannot_lock)?;
        match lock(&file) {
            Ok(()) => Ok(Some(Self { file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(cannot_lock),
        }
    }

    /// Waits for the lock, and calls `on_wait` once if it is not free. It polls, since a blocking
    /// wait could not be interrupted.
    pub async fn take(path: &Path, on_wait: impl FnOnce()) -> Result<Self> {
        let mut on_wait = Some(on_wait);
        loop {
            if let Some(lock) = Self::try_take(path)? {
                return Ok(lock);
            }
            if let Some(notify) = on_wait.take() {
                notify();
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    }
}

fn open_for_writing(path: &Path) -> io::Result<File> {
    std::fs::create_dir_all(folder_of(path))?;
    // NFS shares a lock only on a file that is open for reading too.
    File::options().create(true).read(true).append(true).open(path)
}
