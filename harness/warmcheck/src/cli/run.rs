//! `warmcheck run`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use model::support::text::is_url;
use model::{Exit, FailOn};
use runner::plan::Shard;
use suite::{Selection, WHICH_CASES};

use super::options::{HOW_TO_TEST, RESULTS, SiteOptions, is_ci};
use super::plan::{select, verify_reachable};
use super::runtime::with_executor;
use super::source::SourceOptions;
use crate::output::err;
use crate::report::Terminal;
use crate::store::RunFolder;
use crate::store::snapshots::SuiteSnapshots;
use crate::workflow::{Batch, EarlierRuns, Mode, Side, run_batch};

#[derive(Debug, clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    source: SourceOptions,
    /// Run on this engine instead: an engine's or a variant's name, a version, a URL, image:REFERENCE or wheel:REQUIREMENT
    #[arg(long, value_name = "ENGINE", help_heading = HOW_TO_TEST)]
    engine: Option<String>,
    /// Where results go [default: a new folder under .warmcheck/runs]
    #[arg(long, value_name = "DIR", env = "WARMCHECK_OUT", help_heading = RESULTS)]
    out: Option<PathBuf>,
    /// A missing snapshot is a change, and the suite is not written to [default when CI is set]
    #[arg(long, overrides_with = "no_locked", help_heading = RESULTS)]
    locked: bool,
    /// Undo --locked
    #[arg(long, help_heading = RESULTS)]
    no_locked: bool,
    /// The mildest status that exits 1: changed or failed
    #[arg(long, value_name = "STATUS", default_value = "changed", hide_possible_values = true, env = "WARMCHECK_FAIL_ON", help_heading = RESULTS)]
    fail_on: FailOn,
    /// Try a failed case again, up to N times; a pass is then shown as flaky
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = HOW_TO_TEST)]
    retries: usize,
    /// Only the cases that were not green in this run folder
    #[arg(long, value_name = "RUN_DIR", help_heading = WHICH_CASES)]
    rerun_failed: Option<PathBuf>,
    /// Boot a server for each case, even where cases could share one
    #[arg(long, help_heading = HOW_TO_TEST)]
    isolate: bool,
    /// Only the Kth of N even parts of the selected cases
    #[arg(long, value_name = "K/N", help_heading = WHICH_CASES)]
    shard: Option<Shard>,
    /// Leave the server of a red case up, with its GPUs, until Ctrl-C
    #[arg(long, conflicts_with_all = ["retries", "slurm"], help_heading = HOW_TO_TEST)]
    keep: bool,
    #[command(flatten)]
    site: SiteOptions,
}

pub fn run(args: RunArgs, suite: &Path) -> Result<Exit> {
    let workspace = args.source.open(suite, args.engine.as_deref().as_slice(), &args.site)?;
    let mut plan = select(&workspace, &args.selection, args.shard)?;
    let (mut settings, mut rerun_of) = (args.site.settings(&workspace)?, Vec::new());
    if let Some(folder) = &args.rerun_failed {
        let earlier = EarlierRuns::read(folder)?;
        if let (Some(engine), None) = (&earlier.engine, &args.engine) {
            bail!(
                "{} ran with --engine {engine}; give --engine again, or a pass would be another build's",
                folder.display()
            );
        }
        settings.cold |= earlier.needs_cold_boot;
        plan.retain(|planned| earlier.needs_rerun(planned.name()));
        if plan.is_empty() {
            err(format_args!("nothing to run again: no case is red in {}", folder.display()));
        }
        rerun_of.extend(earlier.ids);
    }
    let cases = args.site.on_engine(&workspace, plan, args.engine.as_deref())?;
    // A suite's own server that is down fails its case, and must not stop the others.
    if args.engine.as_deref().is_some_and(is_url) {
        verify_reachable(&cases)?;
    }
    settings.keeps_failed = args.keep;
    let locked = args.locked || (is_ci() && !args.no_locked);
    let snapshots = SuiteSnapshots {
        suite: suite.to_owned(),
        locked,
        other_engine: args.engine.is_some(),
        is_transient: workspace.texts.is_some(),
        tolerances: workspace.suite.tolerances,
        last_read: Default::default(),
    };
    snapshots.verify(&cases)?;
    let mode = Mode::Run { snapshots, retries: args.retries, isolate: args.isolate || args.keep };
    let batch = Batch {
        fail_on: args.fail_on,
        shard: args.shard,
        rerun_of,
        named_gpus: workspace.named_gpus(),
        ..args.site.batch(&workspace, mode)?
    };
    let terminal = Arc::new(Terminal::with_forecast(batch.expected_seconds(&cases)));
    with_executor(&workspace, settings, &terminal, async |executor| {
        let folder = RunFolder::open(args.out)?;
        let side = Side { cases, engine: args.engine, folder: folder.clone() };
        let [report] = run_batch(&executor, &batch, [side]).await?;
        terminal.finish(&report, &folder.path);
        Ok(report.exit())
    })
}
