//! Removes what the cache no longer needs: by age, or least recently used first.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use walkdir::WalkDir;
use walkdir::os::unix::MetadataExt;

use super::cache::{self, COMPILE, Cache, ENTRY_KINDS};
use crate::support::cleanup::Cleanup;

/// Says what has to go. The default keeps everything.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Eviction {
    pub everything: bool,
    pub unused_since: Option<SystemTime>,
    pub limit_bytes: Option<u64>,
}

impl Eviction {
    /// Returns true if a part that was last used at this time has to go, whatever its size.
    pub fn has_expired(&self, last_used: SystemTime) -> bool {
        self.everything || self.unused_since.is_some_and(|cutoff| last_used < cutoff)
    }
}

struct Part {
    kind: &'static str,
    key: String,
    folder: PathBuf,
    last_used: SystemTime,
}

/// Removes environments, wheels, downloads and compile caches, but none that is in use.
pub fn evict(cache: &Cache, eviction: &Eviction) -> Result<Cleanup> {
    if *eviction == Eviction::default() {
        return Ok(Cleanup::default());
    }
    let mut parts = list_parts(cache);
    parts.sort_by_key(|part| std::cmp::Reverse(part.last_used));
    let mut cleanup = Cleanup::default();
    let mut kept = DiskUse::default();
    let mut unused = Vec::new();
    // What is in use stays however old it is, so it is counted first.
    for part in parts {
        if is_in_use(cache, &part)? {
            if kept.add_and_is_over_limit(&part.folder, eviction)
                || eviction.has_expired(part.last_used)
            {
                cleanup.in_use.push(part.folder.display().to_string());
            }
        } else {
            unused.push(part);
        }
    }
    for part in unused {
        // An expired part goes anyway, so it is not counted.
        if eviction.has_expired(part.last_used)
            || kept.add_and_is_over_limit(&part.folder, eviction)
        {
            cleanup.add(part.folder.display().to_string(), remove_unused(cache, &part)?);
        }
    }
    Ok(cleanup)
}

fn list_parts(cache: &Cache) -> Vec<Part> {
    let mut parts = Vec::new();
    for kind in ENTRY_KINDS.into_iter().chain([COMPILE]) {
        for (key, folder) in cache.list(kind) {
            let changed = || folder.metadata().and_then(|found| found.modified()).ok();
            let last_used = cache.usage.last_used(kind, &key).or_else(changed);
            let last_used = last_used.unwrap_or_else(SystemTime::now);
            parts.push(Part { kind, key, folder, last_used });
        }
    }
    parts
}

fn is_in_use(cache: &Cache, part: &Part) -> Result<bool> {
    // Locking would make the missing record, and so make the part look new.
    let is_recorded = cache.usage.last_used(part.kind, &part.key).is_some();
    Ok(is_recorded && cache.usage.lock_unused(part.kind, &part.key)?.is_none())
}

/// Returns false if a run has taken the part since it was listed.
fn remove_unused(cache: &Cache, part: &Part) -> Result<bool> {
    let Some(_unused) = cache.usage.lock_unused(part.kind, &part.key)? else { return Ok(false) };
    let Some(_not_building) = cache.try_lock_entry(part.kind, &part.key)? else { return Ok(false) };
    cache::remove(&part.folder)?;
    Ok(true)
}

/// Adds up folders as `du` does. Environments share files through hard links, which count once.
#[derive(Default)]
struct DiskUse {
    bytes: u64,
    seen: HashSet<(u64, u64)>,
}

impl DiskUse {
    /// Adds `folder`, and returns true if the total is now over the limit.
    fn add_and_is_over_limit(&mut self, folder: &Path, eviction: &Eviction) -> bool {
        let Some(limit) = eviction.limit_bytes else { return false };
        for entry in WalkDir::new(folder).into_iter().flatten() {
            if self.bytes > limit {
                break;
            }
            let Ok(file) = entry.metadata() else { continue };
            if file.nlink() == 1 || self.seen.insert((file.dev(), file.ino())) {
                self.bytes += file.blocks() * 512;
            }
        }
        self.bytes > limit
    }
}
