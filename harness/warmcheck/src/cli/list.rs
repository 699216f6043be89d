//! `warmcheck list`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use console::style;
use model::support::text::{count, sanitize};
use model::{Exit, PROBES, ProbeInfo, SCHEMA};
use runner::engine::{Cache, Pins};
use runner::gpu::Inventory;
use runner::plan::{self, PlannedCase, Shard};
use serde_json::{Value, json};
use suite::{Selection, WHICH_CASES};

use super::plan::select;
use super::runtime::runtime;
use crate::output::{err, out};
use crate::store::snapshots;
use crate::workflow::{Workspace, pin_all};

#[derive(Debug, clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    selection: Selection,
    /// Show the cases on this engine instead
    #[arg(long, value_name = "ENGINE", help_heading = WHICH_CASES)]
    engine: Option<String>,
    /// Consider only these GPUs: indices or UUIDs, separated by commas
    #[arg(long, value_name = "LIST", env = "WARMCHECK_GPUS", help_heading = WHICH_CASES)]
    gpus: Option<String>,
    /// Print JSON
    #[arg(long, help_heading = "What to print")]
    json: bool,
    /// Only the Kth of N even parts of the selected cases
    #[arg(long, value_name = "K/N", help_heading = WHICH_CASES)]
    shard: Option<Shard>,
    /// Print a GitHub Actions matrix: a runner for each GPU that the cases name, or for each of these
    #[arg(long, value_name = "GPU,...", num_args = 0..=1, require_equals = true, default_missing_value = "", conflicts_with = "json", help_heading = "What to print")]
    matrix: Option<String>,
    /// Print a table of cases by GPU: a column for each that the cases name, or for each of these
    #[arg(long, value_name = "GPU,...", num_args = 0..=1, require_equals = true, default_missing_value = "", conflicts_with_all = ["json", "matrix"], help_heading = "What to print")]
    by_gpu: Option<String>,
    /// Record in FILE what each floating image and requirement stands for now, for --pins
    #[arg(long, value_name = "FILE", help_heading = "What to print")]
    write_pins: Option<PathBuf>,
    /// Say what each built-in probe asks, and when it applies. This needs no suite
    #[arg(long, conflicts_with = "filters", help_heading = "What to print")]
    probes: bool,
}

pub fn run(args: ListArgs, suite: &Path) -> Result<Exit> {
    if args.probes {
        out(probe_list(args.json));
        return Ok(Exit::Green);
    }
    let workspace = Workspace::open(suite, args.gpus.as_deref())?;
    args.selection.verify(&workspace.suite.cases)?;
    let plan = select(&workspace, &args.selection, args.shard)?;
    if let Some(file) = &args.write_pins {
        let plan = workspace.on_any_machine(plan.clone(), args.engine.as_deref())?;
        write_pins(&workspace, &plan, file)?;
    }
    if let Some(named) = &args.matrix {
        ensure!(!plan.is_empty(), "no case is selected, so there is no runner to ask for");
        out(plan::matrix(&plan, named));
        return Ok(Exit::Green);
    }
    if let Some(named) = &args.by_gpu {
        let plan = workspace.on_any_machine(plan, args.engine.as_deref())?;
        out(sanitize(&aligned(&plan::cases_by_gpu(&plan, named))).trim_end());
        return Ok(Exit::Green);
    }
    let plan = workspace.on_engine(plan, args.engine.as_deref())?;
    let mask = |text: String| workspace.secrets.mask(&text);
    if args.json {
        let cases: Vec<Value> = plan.iter().map(|planned| as_json(planned, mask)).collect();
        out(format_args!("{:#}", json!({ "schema": SCHEMA, "cases": cases })));
        return Ok(Exit::Green);
    }
    let width = plan.iter().map(|planned| planned.case.name.chars().count()).max().unwrap_or(0);
    let line = |planned: &PlannedCase| {
        let (word, detail) = match &planned.skip_reason {
            Some(reason) => (style("skipped").yellow(), reason.to_owned()),
            None => (style("runs   ").green(), mask(summary(planned, &workspace.inventory))),
        };
        format!("{word}  {:width$}  {}\n", sanitize(&planned.case.name), sanitize(&detail))
    };
    let runnable = plan.iter().filter(|planned| planned.runs_here()).count();
    let lines: String = plan.iter().map(line).collect();
    out(format_args!(
        "{lines}{runnable} of {} can run here ({})",
        count(plan.len(), "case"),
        workspace.inventory.describe()
    ));
    let names: HashSet<&str> =
        workspace.suite.cases.iter().map(|case| case.name.as_str()).collect();
    for path in snapshots::stored_in(suite) {
        if !snapshots::case_of(&path).is_some_and(|case| names.contains(case)) {
            err(sanitize(&format!("note: {} belongs to no case", suite.join(path).display())));
        }
    }
    Ok(Exit::Green)
}

fn probe_list(as_json: bool) -> String {
    if as_json {
        return format!("{:#}", json!({ "schema": SCHEMA, "probes": PROBES[..] }));
    }
    let entry = |probe: ProbeInfo| {
        let risk =
            if probe.is_gentle { "" } else { " A running server gets it only with --probes." };
        format!(
            "{:12} {}\n{:12} Applies: {}.{risk}",
            style(probe.name).bold(),
            probe.asks,
            "",
            probe.applies
        )
    };
    PROBES.map(entry).join("\n")
}

fn aligned(table: &[Vec<String>]) -> String {
    let width =
        |column: usize| table.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..table[0].len()).map(width).collect();
    let line = |cells: &Vec<String>| {
        let padded: Vec<String> =
            cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("{}\n", padded.join("  ").trim_end())
    };
    table.iter().map(line).collect()
}

/// Other engines' pins stay, so that both sides of a comparison fit in one file.
fn write_pins(workspace: &Workspace, plan: &[PlannedCase], file: &Path) -> Result<()> {
    let mut pins = if file.exists() { Pins::load(file)? } else { Pins::default() };
    let unpinned =
        runtime()?.block_on(pin_all(&mut pins, &Cache::open(false), &Vec::from_iter(plan)));
    for why in unpinned {
        err(sanitize(&workspace.secrets.mask(&format!("note: {why}"))));
    }
    pins.save(file)
}

fn summary(planned: &PlannedCase, inventory: &Inventory) -> String {
    let case = &planned.case;
    let options = plan::gpu_options(case, None, inventory).unwrap_or_default();
    let hardware =
        options.first().map(|option| format!("{} x {}", option.count, option.gpus[0].name));
    let checks = count(planned.checks.len(), "check");
    let parts = [case.model.clone(), Some(case.engine.describe()), hardware, Some(checks)];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn as_json(planned: &PlannedCase, mask: impl Fn(String) -> String) -> Value {
    let case = &planned.case;
    json!({
        "name": case.name,
        "file": case.span.path().to_string_lossy(),
        "model": case.model.clone().map(&mask),
        "engine": mask(case.engine.describe()),
        "tags": case.tags,
        "gpu": case.gpu.as_ref().map(|need| json!({ "models": need.models, "count": case.gpu_count() })),
        "checks": planned.checks.iter().map(|check| check.name()).collect::<Vec<_>>(),
        "runs_here": planned.runs_here(),
        "reason": planned.skip_reason,
    })
}
