//! `warmcheck compare`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use model::{Comparison, Exit, FailOn};
use runner::plan::Shard;
use suite::{Selection, WHICH_CASES};

use super::options::{RESULTS, SiteOptions};
use super::plan::{select, verify_reachable};
use super::runtime::with_executor;
use super::source::SourceOptions;
use crate::report::{self, Terminal};
use crate::store::RunFolder;
use crate::workflow::{self, Batch, Mode, Standards};

#[derive(Debug, clap::Args)]
pub struct CompareArgs {
    /// The baseline: an engine's or a variant's name, a version, a URL, image:REFERENCE, wheel:REQUIREMENT, or a run folder
    old: String,
    /// The candidate, in the same forms
    new: String,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    source: SourceOptions,
    /// Where results go [default: a new folder under .warmcheck/runs]
    #[arg(long, value_name = "DIR", env = "WARMCHECK_OUT", help_heading = RESULTS)]
    out: Option<PathBuf>,
    /// With `failed`, REVIEW exits 0
    #[arg(long, value_name = "STATUS", default_value = "changed", hide_possible_values = true, help_heading = RESULTS)]
    fail_on: FailOn,
    /// Only the Kth of N even parts of the selected cases
    #[arg(long, value_name = "K/N", help_heading = WHICH_CASES)]
    shard: Option<Shard>,
    #[command(flatten)]
    site: SiteOptions,
}

pub fn run(args: CompareArgs, suite: &Path) -> Result<Exit> {
    let (comparison, folder) = match [&args.old, &args.new]
        .map(|side| workflow::stored_run(Path::new(side)))
    {
        [Some(_), Some(_)] if args.shard.is_some() || args.site.is_cluster() => {
            bail!(
                "stored runs boot nothing, so --shard, --slurm and --kubernetes do not apply; leave them out"
            )
        }
        [Some(old), Some(new)] => {
            workflow::compare_stored([old, new], &args.selection, suite, args.fail_on, args.out)?
        }
        stored => boot(args, stored, suite)?,
    };
    let approve = report::approve_command(&[&folder.path], suite);
    report::print_comparison(&comparison, &approve, &folder.path);
    Ok(comparison.exit())
}

/// Boots the sides that are not `stored`.
fn boot(
    args: CompareArgs,
    stored: [Option<PathBuf>; 2],
    suite: &Path,
) -> Result<(Comparison, RunFolder)> {
    let named = [&args.old, &args.new].into_iter().zip(&stored);
    let engines: Vec<&str> =
        named.filter(|(_, run)| run.is_none()).map(|(name, _)| name.as_str()).collect();
    let workspace = args.source.open(suite, &engines, &args.site)?;
    let plan = select(&workspace, &args.selection, args.shard)?;
    let mut sides = Vec::new();
    for engine in engines {
        let cases = args.site.on_engine(&workspace, plan.clone(), Some(engine))?;
        sides.push((engine.to_owned(), cases));
    }
    sides.iter().try_for_each(|(_, cases)| verify_reachable(cases))?;
    let standards = Standards::of(&workspace.suite, suite, args.fail_on)?;
    let batch = Batch {
        fail_on: args.fail_on,
        shard: args.shard,
        named_gpus: workspace.named_gpus(),
        ..args.site.batch(&workspace, Mode::compare(standards.tolerances))?
    };
    let on_all_sides =
        |(case, seconds): (String, Option<f64>)| (case, seconds.map(|it| it * sides.len() as f64));
    let expected = batch.expected_seconds(&sides[0].1).into_iter().map(on_all_sides);
    let (terminal, out) = (Arc::new(Terminal::with_forecast(expected.collect())), args.out.clone());
    with_executor(&workspace, args.site.settings(&workspace)?, &terminal, async |executor| {
        let (booted, stored) = match &stored {
            [Some(old), _] => (sides.remove(0), (old.as_path(), false)),
            [_, Some(new)] => (sides.remove(0), (new.as_path(), true)),
            [None, None] => {
                let sides = [sides.remove(0), sides.remove(0)];
                let folder = RunFolder::open(out)?;
                let compared =
                    workflow::compare_engines(&executor, batch, sides, &standards, &folder);
                return Ok((compared.await?, folder));
            }
        };
        let named = workspace.suite.engines.get(&booted.0);
        let is_own = plan.iter().all(|planned| named == Some(&planned.case.engine));
        workflow::compare_with_stored(&executor, batch, booted, stored, is_own, &standards, out)
            .await
    })
}
