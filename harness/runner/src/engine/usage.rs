//! Records which parts of the cache are in use, and when each was last used.
//!
//! Each part has an empty file. Its users share a lock on that file, and set its time.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::support::lock::FileLock;

#[derive(Debug, Clone)]
pub struct UsageRecords {
    folder: PathBuf,
    held: Arc<Mutex<HashMap<PathBuf, FileLock>>>,
}

impl UsageRecords {
    pub fn new(cache: &Path) -> Self {
        Self { folder: cache.join("used"), held: Arc::default() }
    }

    fn path(&self, kind: &str, key: &str) -> PathBuf {
        self.folder.join(format!("{kind}-{key}"))
    }

    /// Keeps a part from being removed until this command ends. It waits out a removal that has begun.
    pub async fn hold(&self, kind: &str, key: &str) {
        let path = self.path(kind, key);
        loop {
            match FileLock::try_share(&path) {
                Ok(Some(lock)) => {
                    lock.touch();
                    self.held.lock().unwrap_or_else(PoisonError::into_inner).insert(path, lock);
                    return;
                }
                Ok(None) => tokio::time::sleep(Duration::from_millis(25)).await,
                // A cache that cannot be written can still be read.
                Err(_) => return,
            }
        }
    }

    /// Returns `None` for a part that only an earlier warmcheck has used.
    pub fn last_used(&self, kind: &str, key: &str) -> Option<SystemTime> {
        self.path(kind, key).metadata().and_then(|file| file.modified()).ok()
    }

    /// Locks a part for its removal, or returns `None` if it is in use.
    pub fn lock_unused(&self, kind: &str, key: &str) -> Result<Option<FileLock>> {
        FileLock::try_take(&self.path(kind, key))
    }
}
