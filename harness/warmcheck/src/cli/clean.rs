//! `warmcheck clean`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use model::support::files::{folder_of, remove_abandoned_writes};
use model::support::litter::is_litter;
use model::support::secrets::Secrets;
use model::support::text::sanitize;
use model::{Exit, MachineFault};
use runner::backend::kubernetes;
use runner::engine::{self, Cache, Eviction, docker};
use runner::support::cleanup::Cleanup;
use runner::support::scratch;
use walkdir::WalkDir;

use super::options::CacheLimit;
use super::runtime::runtime;
use crate::output::{err, out};
use crate::store::{self, RunFolder};

#[derive(Debug, clap::Args)]
pub struct CleanArgs {
    /// Also empty the cache: environments, wheels, derived images and compile caches
    #[arg(long)]
    cache: bool,
    /// Remove from the cache only what no run has used for this long, such as 30d
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    older_than: Option<Duration>,
    /// With --older-than, also remove the run folders of that age in .warmcheck/runs
    #[arg(long, requires = "older_than")]
    runs: bool,
    #[command(flatten)]
    limit: CacheLimit,
}

/// Whoever meant days or months would lose everything if `30` were read as seconds, or `6m` as minutes.
fn parse_age(text: &str) -> Result<Duration, String> {
    if let Some(number) =
        text.trim().strip_suffix('m').filter(|it| it.trim().parse::<f64>().is_ok())
    {
        return Err(format!("write {number}min or {number}months"));
    }
    let age = humantime::parse_duration(text);
    age.or_else(|_| humantime::parse_duration(&text.to_lowercase()))
        .map_err(|_| "write an age with its unit, such as 12h, 30d or 6months".to_owned())
}

pub fn run(args: CleanArgs, suite: &Path) -> Result<Exit> {
    let cutoff = |age| SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH);
    let eviction = Eviction {
        everything: args.cache && args.older_than.is_none(),
        unused_since: args.older_than.map(cutoff),
        limit_bytes: args.limit.bytes(),
    };
    let cache = Cache::open(false);
    let mut printer = Printer::default();
    let runs = RunFolder::default_runs();
    // Only a size limit needs every file of the cache to be readable.
    let cache_depth = if eviction.limit_bytes.is_some() { usize::MAX } else { 2 };
    let folders = [
        (suite, usize::MAX),
        (folder_of(&runs), usize::MAX),
        (&cache.root, cache_depth),
        (&std::env::temp_dir(), 0),
        // `list --write-pins` and `init` write to these.
        (Path::new("."), 0),
        (Path::new(".github/workflows"), 0),
        (Path::new(".config"), 0),
    ];
    for (root, depth) in folders {
        printer.sweep_folders(root, depth);
    }
    printer.cleanup(scratch::sweep()?);
    printer.removed_paths(cache.sweep()?);
    printer.cleanup(engine::evict(&cache, &eviction)?);
    if args.runs
        && let Some(cutoff) = eviction.unused_since
    {
        printer.cleanup(store::prune_runs(&runs, cutoff)?);
    }
    let runtime = runtime()?;
    let in_docker = runtime.block_on(clean_docker(&cache, &eviction, &mut printer));
    match runtime.block_on(kubernetes::clean(suite)) {
        Ok(pods) => printer.removed(pods),
        Err(error) => {
            err(sanitize(&Secrets::from_env().mask(&format!("note: Pods may be left: {error:#}"))))
        }
    }
    in_docker.map_err(MachineFault::of)?;
    if !printer.has_removed && !printer.has_met_unreadable {
        out("nothing to remove");
    }
    Ok(Exit::Green)
}

#[derive(Default)]
struct Printer {
    has_removed: bool,
    has_met_unreadable: bool,
}

impl Printer {
    fn removed(&mut self, names: impl IntoIterator<Item = String>) {
        for name in names {
            self.has_removed = true;
            out(sanitize(&format!("removed {name}")));
        }
    }

    fn removed_paths(&mut self, paths: Vec<PathBuf>) {
        self.removed(paths.iter().map(|path| path.display().to_string()));
    }

    fn unreadable(&mut self, name: &str, why: &str) {
        self.has_met_unreadable = true;
        out(sanitize(&format!("kept {name}, which cannot be read: {why}; check it by hand")));
    }

    /// Removes abandoned writes from `root` and `depth` levels below it. It also names what cannot be
    /// read there, since the other steps pass over that.
    fn sweep_folders(&mut self, root: &Path, depth: usize) {
        // The walk goes one level deeper, or it would not notice that the deepest folders are unreadable.
        let entries = WalkDir::new(root).max_depth(depth.saturating_add(1)).into_iter();
        for entry in entries.filter_entry(|it| it.depth() == 0 || !is_litter(it.file_name())) {
            match entry.and_then(|entry| entry.metadata().map(|_| entry)) {
                Ok(entry) if entry.depth() <= depth && entry.path().is_dir() => {
                    self.removed_paths(remove_abandoned_writes(entry.path()));
                }
                Err(error) if error.depth() <= depth => {
                    if let Some(cause) =
                        error.io_error().filter(|it| it.kind() != ErrorKind::NotFound)
                    {
                        let path = error.path().unwrap_or(root);
                        self.unreadable(&path.display().to_string(), &cause.to_string());
                    }
                }
                _ => {}
            }
        }
    }

    fn cleanup(&mut self, cleanup: Cleanup) {
        self.removed(cleanup.removed);
        for name in cleanup.in_use {
            out(sanitize(&format!("kept {name}, which is in use")));
        }
        for (name, why) in cleanup.unreadable {
            self.unreadable(&name, &why);
        }
    }
}

async fn clean_docker(cache: &Cache, eviction: &Eviction, printer: &mut Printer) -> Result<()> {
    if let Err(absent) = docker::examine().await {
        err(format_args!(
            "note: Docker's containers, images and volumes were not cleaned: {absent:#}"
        ));
        return Ok(());
    }
    printer.removed(docker::sweep().await?);
    printer.cleanup(docker::evict(cache, eviction).await?);
    Ok(())
}
