//! warmcheck's cache: entries keyed by content, built under a lock, and never used half built.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail};
use model::support::files::write_atomically;
use model::support::{hash, places};
use model::{Activity, Progress, pattern};
use regex::Regex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::pins::Pins;
use super::usage::UsageRecords;
use crate::support::lock::FileLock;
use crate::support::process;

/// This file is written last. An environment cannot be moved, so it is built in place rather than renamed.
const COMPLETE: &str = ".complete";
pub const ENTRY_KINDS: [&str; 4] = ["tools", "downloads", "wheels", "environments"];
/// The kind of an engine's compile cache, in a folder or in a Docker volume.
pub const COMPILE: &str = "compile";
/// The kind of an image that warmcheck built.
pub const IMAGE: &str = "image";

#[derive(Debug, Clone)]
pub struct Cache {
    pub root: PathBuf,
    /// True if nothing may be downloaded.
    pub offline: bool,
    /// The processes of one nextest run share this id, and so do the jobs of one Slurm run.
    pub run: String,
    pub pins: Arc<Pins>,
    pub usage: UsageRecords,
}

/// Removes an entry's folder when it is dropped, unless the entry was completed.
struct RemoveIfIncomplete<'a>(&'a Path);

impl Drop for RemoveIfIncomplete<'_> {
    fn drop(&mut self) {
        if !Cache::is_complete(self.0) {
            // Whatever stays is removed by the next attempt.
            let _ = remove(self.0);
        }
    }
}

impl Cache {
    /// A process belongs to the run that this variable names.
    pub const RUN_VARIABLE: &str = "WARMCHECK_RUN_ID";

    pub fn open(offline: bool) -> Self {
        let run = std::env::var(Self::RUN_VARIABLE).or_else(|_| std::env::var("NEXTEST_RUN_ID"));
        let run = run.unwrap_or_else(|_| process::unique_name());
        let root = places::cache();
        Self { usage: UsageRecords::new(&root), root, offline, run, pins: Arc::default() }
    }

    pub fn is_complete(entry: &Path) -> bool {
        entry.join(COMPLETE).exists()
    }

    pub fn compile_folder(&self, engine_key: &str) -> PathBuf {
        self.root.join(COMPILE).join(engine_key)
    }

    fn lock_path(&self, name: &str) -> PathBuf {
        self.root.join("locks").join(name)
    }

    pub async fn lock(&self, name: &str, what: &str, progress: &Progress) -> Result<FileLock> {
        FileLock::take(&self.lock_path(name), || progress(Activity::Waiting(what.to_owned()))).await
    }

    /// Returns the folder of the entry `kind/key`, which holds `what`. If the entry is missing, or
    /// lacks the file `essential`, `build` first fills its empty folder.
    pub async fn get_or_build<Build: Future<Output = Result<()>>>(
        &self,
        (kind, key): (&str, &str),
        what: &str,
        essential: Option<&str>,
        progress: &Progress,
        build: impl FnOnce(PathBuf) -> Build,
    ) -> Result<PathBuf> {
        assert!(ENTRY_KINDS.contains(&kind));
        self.usage.hold(kind, key).await;
        let folder = self.root.join(kind).join(key);
        let is_ready =
            || Self::is_complete(&folder) && essential.is_none_or(|it| folder.join(it).exists());
        if is_ready() {
            return Ok(folder);
        }
        let _lock = self.lock(&format!("{kind}-{key}"), what, progress).await?;
        if !is_ready() {
            remove(&folder)?;
            std::fs::create_dir_all(&folder)
                .with_context(|| format!("cannot make {}", folder.display()))?;
            let _cleanup = RemoveIfIncomplete(&folder);
            // Unboxed, these futures overflow a thread's stack in a debug build.
            Box::pin(build(folder.clone())).await?;
            write_atomically(&folder.join(COMPLETE), "")?;
        }
        Ok(folder)
    }

    /// Fails under `--offline`, saying that `what` would have to be fetched.
    pub fn require_network(&self, what: &str) -> Result<()> {
        if self.offline {
            bail!("{what} is not here yet; run `warmcheck prepare` before using --offline");
        }
        Ok(())
    }

    /// Awaits `ask` the first time in a run, and returns the same answer after that.
    pub async fn once_per_run<T: Serialize + DeserializeOwned>(
        &self,
        question: &str,
        ask: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let key = hash::key([question]);
        let _lock = FileLock::take(&self.lock_path(&format!("answer-{key}")), || ()).await?;
        let mut answers = self.answers(question);
        if let Some(at) = answers.iter().position(|(run, _)| *run == self.run) {
            return Ok(answers.swap_remove(at).1);
        }
        // Several answers are kept, since runs may overlap and each must keep its own.
        answers.insert(0, (self.run.clone(), ask.await?));
        answers.truncate(16);
        write_atomically(&self.root.join("answers").join(key), serde_json::to_vec(&answers)?)?;
        Ok(answers.swap_remove(0).1)
    }

    /// Awaits `work` once in a run on each machine. Machines may share the cache, but each has its
    /// own Docker and its own Pythons.
    pub async fn once_per_machine<T: Serialize + DeserializeOwned>(
        &self,
        task: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.once_per_run(&format!("{task} on {}", places::host_name()), work).await
    }

    /// Returns what the floating `name` stands for in this run. Offline, that is its last answer.
    pub async fn resolve(
        &self,
        name: &str,
        question: &str,
        ask: impl Future<Output = Result<String>>,
    ) -> Result<String> {
        if self.offline
            && let Some((_, last)) = self.answers(question).into_iter().next()
        {
            return Ok(last);
        }
        self.require_network(name)?;
        self.once_per_run(question, ask).await
    }

    /// Returns each run's id with its answer, newest first. An unreadable file only means asking again.
    fn answers<T: DeserializeOwned>(&self, question: &str) -> Vec<(String, T)> {
        let stored = std::fs::read(self.root.join("answers").join(hash::key([question])));
        stored.ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    /// Returns the key and the folder of each part of one kind. The cache may lie in a folder that
    /// holds other things, so only names that warmcheck makes are listed.
    pub fn list(&self, kind: &str) -> Vec<(String, PathBuf)> {
        static KEY: LazyLock<Regex> = pattern!(r"^((\d.*-)?[0-9a-f]{16}|uv-[\d.]+)$");
        let Ok(entries) = self.root.join(kind).read_dir() else { return Vec::new() };
        let mut parts = Vec::new();
        for entry in entries.flatten() {
            let key = entry.file_name().to_string_lossy().into_owned();
            if KEY.is_match(&key) && entry.path().is_dir() {
                parts.push((key, entry.path()));
            }
        }
        parts
    }

    /// Locks an entry against being built, or returns `None` if it is being built.
    pub fn try_lock_entry(&self, kind: &str, key: &str) -> Result<Option<FileLock>> {
        FileLock::try_take(&self.lock_path(&format!("{kind}-{key}")))
    }

    /// Removes the entries that a killed run left half built, and returns their folders.
    pub fn sweep(&self) -> Result<Vec<PathBuf>> {
        let mut removed = Vec::new();
        for kind in ENTRY_KINDS {
            for (key, folder) in self.list(kind) {
                let Some(_lock) = self.try_lock_entry(kind, &key)? else { continue };
                if !Self::is_complete(&folder) {
                    remove(&folder)?;
                    removed.push(folder);
                }
            }
        }
        Ok(removed)
    }
}

/// Removes a folder of the cache if it is there.
pub fn remove(folder: &Path) -> Result<()> {
    // The mark goes first, so that a removal cut short does not look whole.
    if !folder.is_symlink() {
        let _ = std::fs::remove_file(folder.join(COMPLETE));
    }
    match std::fs::remove_dir_all(folder) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove {}", folder.display()))
        }
        _ => Ok(()),
    }
}
