//! `warmcheck report`: runners and nights on one page, one sign-off, or a bug report.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use jiff::Timestamp;
use judge::compare::approvals;
use judge::fleet::{Fleet, FleetRun, FleetVerdict};
use model::Exit;
use model::support::files::{folder_of, write_atomically};
use model::support::places::absolute;
use model::support::text::{count, sanitize};

use crate::output::{err, out};
use crate::store::{self, FoundRuns, RunFolder, files, holds_no_run};
use crate::{report, workflow};

#[derive(Debug, clap::Args)]
pub struct ReportArgs {
    /// Runs or comparisons, or folders that hold them at any depth, such as downloaded artifacts
    #[arg(value_name = "RUN_DIR", required_unless_present_any = ["require", "issue"])]
    pub folders: Vec<PathBuf>,

    /// Fail unless each of these GPUs has its cases, all on the same build, from a night of the last two days
    #[arg(long, value_name = "GPU,...", value_delimiter = ',', value_parser = gpu_name)]
    pub require: Vec<String>,

    /// Print a bug report on this case for vLLM's tracker; with --out, write it there too
    #[arg(long, value_name = "CASE", conflicts_with = "require")]
    pub issue: Option<String>,

    /// Where to write the merged report [default: a new folder under .warmcheck/runs]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

fn gpu_name(typed: &str) -> Result<String, &'static str> {
    let name = typed.trim();
    if name.is_empty() { Err("expected names such as L40S,H200,5090") } else { Ok(name.to_owned()) }
}

pub fn run(args: ReportArgs, suite: &Path) -> Result<Exit> {
    if let Some(case) = &args.issue {
        return write_issue(case, &args);
    }
    let mut found = store::find_runs(&args.folders);
    let approvals =
        if found.comparisons.is_empty() { None } else { store::approvals::load(suite)? };
    // Without a suite, each comparison keeps the approvals that its runner found.
    if let Some(approvals) = &approvals {
        for stored in &mut found.comparisons {
            stored.comparison = approvals::apply(std::mem::take(&mut stored.comparison), approvals);
        }
    }
    verify_out(args.out.as_deref())?;
    // With --require, a folder that never arrived is the very thing to report.
    if args.require.is_empty() && (found.comparisons.is_empty() || !found.runs.is_empty()) {
        if let Some(missing) = found.empty.iter().find(|path| !path.exists()) {
            bail!("{} does not exist", missing.display());
        }
        if found.runs.is_empty() {
            bail!(why_nothing_was_found(&found, &args.folders));
        }
    }
    let verdict = fleet(&found, &args.require).judge();
    let (exit, folder) = (verdict.exit(), RunFolder::open(args.out)?.path);
    match verdict {
        FleetVerdict::Nightly(merged, sources) => {
            let sources: Vec<_> = sources.iter().map(|&at| &found.runs[at]).collect();
            report::print_merged(&report::write_merged(merged, &sources, &folder)?, &folder);
            note_left_out(found.comparisons.len(), "comparison");
        }
        FleetVerdict::SignOff(mut merged, sources) => {
            let folder_at = |at: usize| found.comparisons[at].folder.as_path();
            let sources: Vec<_> = sources.iter().map(|at| at.map(folder_at)).collect();
            let cases = found.comparisons.iter().flat_map(|stored| &stored.comparison.cases);
            merged.unused_approvals = approvals::unused(cases, &approvals.unwrap_or_default());
            let approve = report::approve_command(&args.folders, suite);
            let merged = report::write_sign_off(merged, &approve, &sources, &folder)?;
            report::print_comparison(&merged, &approve, &folder);
            note_left_out(found.runs.len(), "run");
        }
    }
    Ok(exit)
}

pub fn verify_out(out: Option<&Path>) -> Result<()> {
    if let Some(out) = out.filter(|out| holds_results(out)) {
        bail!(
            "--out {} is a run folder, whose reports would be lost; name a new folder",
            out.display()
        );
    }
    Ok(())
}

fn fleet<'a>(found: &'a FoundRuns, required: &'a [String]) -> Fleet<'a> {
    let FoundRuns { runs, comparisons, damaged, empty } = found;
    let holds_nothing = |path: &&PathBuf| !comparisons.iter().any(|it| is_within(&it.folder, path));
    let describe_empty = |path: &PathBuf| {
        if comparisons.is_empty() {
            holds_no_run(path)
        } else {
            sanitize(&format!("{} holds no comparison", path.display()))
        }
    };
    Fleet {
        runs: runs
            .iter()
            .map(|run| FleetRun { folder: &run.folder, report: &run.report })
            .collect(),
        comparisons: comparisons.iter().map(|stored| &stored.comparison).collect(),
        damaged: damaged.clone(),
        empty: empty.iter().filter(holds_nothing).map(describe_empty).collect(),
        required,
        now: Timestamp::now(),
        describe_build: report::describe_build,
    }
}

fn note_left_out(number: usize, kind: &str) {
    if number > 0 {
        err(format_args!(
            "note: this report leaves out {}, whose verdict is no worse; name only runs, or only comparisons, to choose",
            count(number, kind)
        ));
    }
}

fn why_nothing_was_found(found: &FoundRuns, folders: &[PathBuf]) -> String {
    found.damaged.first().cloned().unwrap_or_else(|| holds_no_run(&folders[0]))
}

/// Returns true if `named` leads to `folder`, as a folder above it or as its report.
fn is_within(folder: &Path, named: &Path) -> bool {
    absolute(folder).starts_with(absolute(if named.is_file() { folder_of(named) } else { named }))
}

fn write_issue(case: &str, args: &ReportArgs) -> Result<Exit> {
    let folders = if args.folders.is_empty() {
        vec![RunFolder::default_runs()]
    } else {
        args.folders.clone()
    };
    let found = store::find_runs(&folders);
    if found.runs.is_empty() && found.comparisons.is_empty() {
        bail!(why_nothing_was_found(&found, &folders));
    }
    let text = workflow::bug_report(&found, case)?;
    if let Some(folder) = &args.out {
        write_atomically(&folder.join(files::ISSUE), &text)?;
    }
    out(text.trim_end());
    Ok(Exit::Green)
}

fn holds_results(path: &Path) -> bool {
    let FoundRuns { runs, comparisons, .. } = store::find_runs(&[path.to_owned()]);
    runs.iter().any(|run| run.folder == path) || comparisons.iter().any(|it| it.folder == path)
}
