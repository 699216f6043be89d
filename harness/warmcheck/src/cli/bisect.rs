//! `warmcheck bisect`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use model::support::hash;
use model::support::text::{one_line, read_text};
use model::{Exit, MachineFault};
use pep440_rs::Version;
use runner::engine::pypi;
use runner::plan::PlannedCase;
use suite::Selection;

use super::options::{HOW_TO_TEST, RESULTS, SiteOptions};
use super::runtime::with_executor;
use super::source::SourceOptions;
use crate::output::{err, out};
use crate::report::{self, Terminal};
use crate::store::{RunFolder, files};
use crate::workflow::{Bisect, BisectOutcome, Mode, Workspace};

#[derive(Debug, clap::Args)]
pub struct BisectArgs {
    /// A build on which the case is good: a version, or any engine with --engines
    good: String,
    /// A later build on which it is worse
    bad: String,
    /// The case's name, unless there is only one
    case: Option<String>,
    #[command(flatten)]
    source: SourceOptions,
    /// The builds to search, oldest first: a list separated by commas, or a file with one a line
    /// [default: vLLM's published releases]
    #[arg(long, value_name = "LIST|FILE", num_args = 1.., help_heading = HOW_TO_TEST)]
    engines: Vec<String>,
    /// Where results go; an interrupted search resumes from it [default: under .warmcheck/bisect]
    #[arg(long, value_name = "DIR", env = "WARMCHECK_OUT", help_heading = RESULTS)]
    out: Option<PathBuf>,
    #[command(flatten)]
    site: SiteOptions,
}

pub fn run(args: BisectArgs, suite: &Path) -> Result<Exit> {
    let workspace = args.source.open(suite, &[&args.good, &args.bad], &args.site)?;
    let planned = one_case(&workspace, args.case.as_deref())?;
    // A variant can change whether the case runs here.
    let at_start = if workspace.suite.variants.contains_key(&args.good) {
        workspace.on_engine(vec![planned.clone()], Some(&args.good))?.remove(0)
    } else {
        planned.clone()
    };
    if !args.site.is_cluster()
        && let Some(reason) = &at_start.skip_reason
    {
        out(one_line(&format!("skipped {}: {reason}", planned.name()), 500));
        return Ok(Exit::NothingRan);
    }
    let tolerances = workspace.suite.tolerances;
    let batch = args.site.batch(&workspace, Mode::compare(tolerances))?;
    let terminal = Arc::new(Terminal::new(1));
    with_executor(&workspace, args.site.settings(&workspace)?, &terminal, async |executor| {
        let Ok(names) = executor.unless_interrupted(build_names(&args)).await else {
            return Ok(Exit::Interrupted);
        };
        let mut builds = Vec::new();
        for name in names? {
            let on_build = args.site.on_engine(&workspace, vec![planned.clone()], Some(&name))?;
            builds.extend(on_build.into_iter().map(|planned| (name.clone(), planned)));
        }
        let name = format!("bisect/{}", hash::key([planned.name(), &args.good, &args.bad]));
        let folder = args.out.clone().map_or_else(|| RunFolder::default_path(&name), Ok)?;
        let bisect = Bisect {
            executor: &executor,
            batch: &batch,
            tolerances: &tolerances,
            builds,
            folder: &folder,
        };
        Ok(print_outcome(bisect.run().await?))
    })
}

fn print_outcome(outcome: BisectOutcome) -> Exit {
    match outcome {
        BisectOutcome::Found { suspects, last_good, cause, packages, bad_run } => {
            out(match &suspects[..] {
                [only] => format!("first bad build: {only}"),
                several => format!(
                    "the first bad build is one of {}; all but the last were skipped",
                    several.join(", ")
                ),
            });
            out(format_args!("cause: {cause}\nlast good build: {last_good}"));
            out(report::package_diff_text(&packages).trim_end());
            out(format_args!("report: {}", bad_run.join(files::PAGE).display()));
            if suspects.len() == 1 { Exit::Green } else { Exit::MachineFault }
        }
        BisectOutcome::NotWorse { good, bad, compared } => {
            let (verdict, reason) = (compared.verdict.label(), &compared.reason);
            out(format_args!(
                "cannot bisect: {bad} is not worse than {good} ({verdict}: {reason})"
            ));
            Exit::Usage
        }
        BisectOutcome::EndNotJudged { build, reason } => {
            out(format_args!("cannot bisect: {build} could not be judged: {reason}"));
            Exit::MachineFault
        }
        BisectOutcome::Interrupted => {
            err("interrupted; the same command resumes the search");
            Exit::Interrupted
        }
    }
}

fn one_case(workspace: &Workspace, typed: Option<&str>) -> Result<PlannedCase> {
    let selection =
        Selection { filters: Vec::from_iter(typed.map(str::to_owned)), ..Selection::default() };
    selection.verify(&workspace.suite.cases)?;
    let mut plan = workspace.plan(|case| selection.admits(case));
    if let Some(exact) = plan.iter().position(|planned| Some(planned.name()) == typed) {
        return Ok(plan.swap_remove(exact));
    }
    let names: Vec<&str> = plan.iter().map(PlannedCase::name).collect();
    let subject = typed.map_or("the suite has".to_owned(), |typed| format!("`{typed}` fits"));
    ensure!(names.len() == 1, "{subject} several cases; name one of {}", names.join(", "));
    Ok(plan.remove(0))
}

/// Returns the builds to search, from GOOD to BAD.
async fn build_names(args: &BisectArgs) -> Result<Vec<String>> {
    let mut between = if args.engines.is_empty() {
        let range = release_range(args)?;
        let releases = pypi::releases().await.map_err(MachineFault::of)?;
        releases.iter().filter(|it| range.contains(it)).map(Version::to_string).collect()
    } else {
        listed_builds(args)?
    };
    between.retain(|name| !is_same_build(name, &args.good) && !is_same_build(name, &args.bad));
    Ok([vec![args.good.clone()], between, vec![args.bad.clone()]].concat())
}

/// Returns true for two names of one build, such as `v0.9.2` and `0.9.2`.
fn is_same_build(a: &str, b: &str) -> bool {
    a == b || a.parse::<Version>().is_ok_and(|a| b.parse::<Version>().is_ok_and(|b| a == b))
}

fn release_range(args: &BisectArgs) -> Result<std::ops::Range<Version>> {
    let version = |text: &String| {
        text.parse::<Version>().ok().with_context(|| {
            format!("`{text}` is not a version; list the builds between with --engines")
        })
    };
    let range = version(&args.good)?..version(&args.bad)?;
    ensure!(!range.is_empty(), "GOOD must be older than BAD");
    Ok(range)
}

/// Returns the builds of `--engines` from GOOD to BAD, where it lists those.
fn listed_builds(args: &BisectArgs) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for given in &args.engines {
        let text = if Path::new(given).is_file() {
            read_text(Path::new(given), 1 << 20)?
        } else {
            given.replace(',', "\n")
        };
        let lines =
            text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        names.extend(lines.map(str::to_owned));
    }
    let first = names.iter().position(|name| is_same_build(name, &args.good)).unwrap_or(0);
    let last = names.iter().position(|name| is_same_build(name, &args.bad)).unwrap_or(names.len());
    ensure!(first <= last, "--engines lists BAD before GOOD; put the oldest build first");
    Ok(names[first..last].to_vec())
}
