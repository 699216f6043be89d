//! `warmcheck clean`.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use model::support::secrets::Secrets;
use model::support::text::sanitize;
use model::{Exit, MachineFault};
use runner::backend::kubernetes;
use runner::engine::{self, Cache, Eviction, docker};
use runner::support::cleanup::Cleanup;
use runner::support::scratch;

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
    printer.folders(&scratch::sweep()?);
    printer.folders(&cache.sweep()?);
    printer.cleanup(engine::evict(&cache, &eviction)?);
    if let Some(cutoff) = eviction.unused_since.filter(|_| args.runs) {
        printer.cleanup(store::prune_runs(&RunFolder::default_runs(), cutoff)?);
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
    if !printer.has_removed {
        out("nothing to remove");
    }
    Ok(Exit::Green)
}

#[derive(Default)]
struct Printer {
    has_removed: bool,
}

impl Printer {
    fn removed(&mut self, names: impl IntoIterator<Item = String>) {
        for name in names {
            self.has_removed = true;
            out(sanitize(&format!("removed {name}")));
        }
    }

    fn folders(&mut self, folders: &[std::path::PathBuf]) {
        self.removed(folders.iter().map(|folder| folder.display().to_string()));
    }

    fn cleanup(&mut self, cleanup: Cleanup) {
        self.removed(cleanup.removed);
        for name in cleanup.in_use {
            out(sanitize(&format!("kept {name}, which is in use")));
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
