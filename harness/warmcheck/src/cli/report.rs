//! `warmcheck report`: runners and nights on one page, one sign-off, or a bug report.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use judge::compare::merge_comparisons;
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
    folders: Vec<PathBuf>,

    /// Fail unless each of these GPUs has its cases, on the last night and all on the same build
    #[arg(long, value_name = "GPU,...", value_delimiter = ',', value_parser = gpu_name)]
    require: Vec<String>,

    /// Print a bug report on this case for vLLM's tracker; with --out, write it there too
    #[arg(long, value_name = "CASE", conflicts_with = "require")]
    issue: Option<String>,

    /// Where to write the merged report [default: a new folder under .warmcheck/runs]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn gpu_name(typed: &str) -> Result<String, &'static str> {
    let name = typed.trim();
    if name.is_empty() { Err("expected names such as L40S,H200,5090") } else { Ok(name.to_owned()) }
}

pub fn run(args: ReportArgs) -> Result<Exit> {
    if let Some(case) = &args.issue {
        return write_issue(case, &args);
    }
    let found = store::find_runs(&args.folders);
    if let Some(out) = args.out.as_deref().filter(|out| holds_results(out)) {
        bail!(
            "--out {} is a run folder, whose reports would be lost; name a new folder",
            out.display()
        );
    }
    if found.runs.is_empty() && !found.comparisons.is_empty() {
        return sign_off(found, args);
    }
    let FoundRuns { runs, comparisons, damaged, empty, .. } = found;
    // With --require, a folder that never arrived is the very thing to report.
    if args.require.is_empty() {
        if let Some(missing) = empty.iter().find(|path| !path.exists()) {
            bail!("{} does not exist", missing.display());
        }
        if runs.is_empty() {
            bail!(
                damaged
                    .first()
                    .cloned()
                    .or(empty.first().map(|path| holds_no_run(path)))
                    .unwrap_or_default()
            );
        }
    }
    for path in empty.iter().filter(|_| args.require.is_empty()) {
        err(format_args!("note: {}", holds_no_run(path)));
    }
    let out = RunFolder::open(args.out)?.path;

    let (mut merged, sources) = report::merge(&runs, &args.require);
    merged.latest.problems.extend(damaged);
    if !args.require.is_empty() {
        // It may be last night's folder, and then an earlier night would pass for the last.
        merged.unmet.extend(empty.iter().map(|path| holds_no_run(path)));
    }
    let merged = report::write_merged(merged, &sources, &out)?;
    report::print_merged(&merged, &out);
    if let Some(worst) = comparisons.iter().min_by_key(|it| it.comparison.worst_conclusion()) {
        err(format_args!(
            "note: this is no sign-off, and leaves out {}, such as {} ({}); name only comparisons to merge them",
            count(comparisons.len(), "comparison"),
            sanitize(&worst.folder.display().to_string()),
            worst.comparison.worst_conclusion().label()
        ));
    }
    Ok(merged.exit())
}

fn sign_off(found: FoundRuns, args: ReportArgs) -> Result<Exit> {
    let FoundRuns { comparisons, damaged: mut problems, empty, .. } = found;
    // A runner whose folder was named and never arrived may have had the regression.
    let absent =
        empty.iter().filter(|path| !comparisons.iter().any(|it| is_within(&it.folder, path)));
    problems
        .extend(absent.map(|path| sanitize(&format!("{} holds no comparison", path.display()))));
    let parts: Vec<_> = comparisons.iter().map(|stored| &stored.comparison).collect();
    let (merged, sources) = merge_comparisons(&parts, &args.require, problems);
    let sources: Vec<_> =
        sources.iter().map(|at| at.map(|at| comparisons[at].folder.as_path())).collect();
    let folder = RunFolder::open(args.out)?.path;
    let merged = report::write_sign_off(merged, &sources, &folder)?;
    report::print_comparison(&merged);
    out(format_args!(
        "\nticket: {}\nreport: {}",
        folder.join(files::SUMMARY).display(),
        folder.join(files::PAGE).display()
    ));
    Ok(merged.exit())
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
        bail!(found.damaged.first().cloned().unwrap_or_else(|| holds_no_run(&folders[0])));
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
